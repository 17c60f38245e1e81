"""A generated device's CI workflow runs, and its results go the whole way to asv's graphs."""

import json
import re
from pathlib import Path

import pytest

from support.environments import clean_environment
from support.requirements import need_module, need_program

pytestmark = pytest.mark.slow

# The workflow's own commands run. These options after them only make them quick and sure.
NARROWED = """
plugrad() {
    case "$1 $2" in
        "bench run") set -- "$@" --bench '[.]Exp.time_forward_small_float32' --rounds 1 ;;
        "bench check") set -- "$@" --bench '[.]Exp.time_forward_small_float32' --fail-above 3 ;;
        check*) set -- "$@" --op Exp --case '*/values/float32/*' ;;
    esac
    command plugrad "$@"
}
asv() { python -m asv "$@"; }
git() { command git -c user.name=Test -c user.email=test@example.org "$@"; }
export GITHUB_STEP_SUMMARY=reports/summary PYTEST_ADDOPTS="-k gradient_is"
export PLUGRAD_DISABLE=opencl,cuda
"""
COMMIT = "git init -q; git add -A; git commit -qm Change; git rev-parse HEAD"
SLOWED = """
import time
kernel("Exp", lambda x: time.sleep(0.03) or np.exp(x))
"""


def test_the_workflow_catches_a_slowdown_and_asv_graphs_it(tmp_path_factory):
    need_program("git")
    environment = clean_environment(tmp_path_factory)
    # After its own packages it sees those of the tests, and so has pip and asv.
    (environment.site / "tools.pth").write_text(str(Path(need_module("asv").__path__[0]).parent))
    environment.run("plugrad", "new", "device", "my-chip")
    root = environment.work = environment.work / "my-chip"

    def shell(script, **options):
        return environment.run("bash", "-ec", NARROWED + script, **options).stdout.strip()

    workflow = need_module("yaml").safe_load((root / ".github/workflows/ci.yml").read_text())
    *steps, benchmark, compare = (s["run"] for s in workflow["jobs"]["ci"]["steps"] if "run" in s)
    first = shell(COMMIT)
    for step in (*steps, benchmark):
        shell(step)
    assert "<testcase" in (root / "reports/check.xml").read_text()
    assert shell("git status --porcelain") == ""

    with (root / "src/my_chip/__init__.py").open("a") as source:
        source.write(SLOWED)
    second = shell(COMMIT)
    assert f"filed under commit {second[:8]} of my-chip" in shell(benchmark)
    shell(compare, status=1, BASE="0" * 40)  # As for a new branch.
    summary = (root / "reports/summary").read_text()
    assert summary.startswith("## Failed: 1 of 1 case") and "Exp forward small" in summary
    assert f"{second[:8]} against {first[:8]}" in (root / "reports/bench.html").read_text()

    instructions = (root / "benchmarks/__init__.py").read_text()
    shell("\n".join(re.findall(r"plugrad bench merge .*|asv publish", instructions)))
    (graph,) = (root / ".asv/html/graphs").rglob("machine-ci/**/*Exp.time_*")
    (_, before), (_, after) = json.loads(graph.read_text())
    assert after > 0.03 > before > 0

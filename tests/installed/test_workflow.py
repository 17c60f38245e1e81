"""A generated plugin's CI workflow runs, and its results go the whole way to asv's graphs."""

import json
import re
from pathlib import Path

import pytest

from support.environments import clean_environment
from support.requirements import need_module, need_program

pytestmark = pytest.mark.slow

# The workflow's own commands run. These options after them only make them quick.
NARROWED = """
plugrad() {{
    case "$1 $2" in
        "bench run") set -- "$@" --bench '{bench}' --rounds 1 ;;
        "bench check") set -- "$@" --bench '{bench}' --fail-above 3 ;;
        check*) set -- "$@" --op {op} --case '*/values/float32/*' ;;
    esac
    command plugrad "$@"
}}
asv() {{ python -m asv "$@"; }}
"""
SLOWED = """
import time
kernel("Exp", lambda x: time.sleep(0.03) or np.exp(x))
"""


class Repository:
    """What `plugrad new` writes, with one commit."""

    def __init__(self, tmp_path_factory, kind, name, op, device):
        need_program("git")
        self.environment = clean_environment(tmp_path_factory)
        # After its own packages it sees those of the tests, and so has pip and asv.
        tools = Path(need_module("asv").__path__[0]).parent
        (self.environment.site / "tools.pth").write_text(f"{tools}\n")
        self.environment.run("plugrad", "new", kind, name)
        self.root = self.environment.work = self.environment.work / name
        text = (self.root / ".github" / "workflows" / "ci.yml").read_text()
        (job,) = need_module("yaml").safe_load(text)["jobs"].values()
        self.steps = {step["name"]: step["run"] for step in job["steps"] if "run" in step}
        self._narrowed = NARROWED.format(
            op=op, bench=f"{device}.*[.]{op}[.]time_forward_small_float32"
        )
        self.shell("git init -q")
        self.first = self.commit()

    def shell(self, script, status=0, **variables):
        """As GitHub runs a step."""
        variables |= {
            "GITHUB_STEP_SUMMARY": "reports/summary",
            "PYTEST_ADDOPTS": "-k 'gradient_is or values_are'",
        }
        variables |= {"PLUGRAD_DISABLE": "opencl,cuda"}
        script = self._narrowed + script
        return self.environment.run("bash", "-ec", script, status=status, **variables).stdout

    def commit(self):
        git = "git -c user.name=Test -c user.email=test@example.org"
        return self.shell(f"git add -A; {git} commit -qm Change; git rev-parse HEAD").strip()

    def read(self, name):
        return (self.root / name).read_text()


def test_a_devices_workflow_catches_a_slowdown_and_asv_graphs_it(tmp_path_factory):
    repository = Repository(tmp_path_factory, "device", "my-chip", "Exp", "chip")
    *steps, benchmark, compare = repository.steps.values()
    for step in (*steps, benchmark):
        repository.shell(step)
    assert "<testcase" in repository.read("reports/check.xml")
    assert repository.shell("git status --porcelain") == ""

    with (repository.root / "src" / "my_chip" / "__init__.py").open("a") as source:
        source.write(SLOWED)
    second = repository.commit()
    assert f"filed under commit {second[:8]} of my-chip" in repository.shell(benchmark)
    repository.shell(compare, status=1, BASE=repository.first)
    summary = repository.read("reports/summary")
    assert summary.startswith("## Failed: 1 of 1 case") and "Exp forward small" in summary
    assert f"{second[:8]} against {repository.first[:8]}" in repository.read("reports/bench.html")

    for command in re.findall(
        r"^ +(plugrad bench merge .*|asv publish)", repository.read("benchmarks/__init__.py"), re.M
    ):
        repository.shell(command)
    (graph,) = (repository.root / ".asv/html/graphs").rglob("machine-ci/**/*Exp.time_*")
    (_, before), (_, after) = json.loads(graph.read_text())
    assert after > 0.03 > before > 0


def test_an_ops_workflow_passes_on_its_first_commit(tmp_path_factory):
    repository = Repository(tmp_path_factory, "op", "soft_ramp", "SoftRamp", "cpu")
    for step in repository.steps.values():
        repository.shell(step, BASE="0" * 40)
    assert json.loads(repository.read("reports/bench.json"))["verdict"].startswith("Passed")

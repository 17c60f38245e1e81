"""The scripts behind `make bench-check` and `make bench-peers`. No time is judged narrowly."""

import importlib
import math
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from support.requirements import need_module, need_program

ROOT = Path(__file__).parents[1]


@pytest.fixture
def peers(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("peers")


def test_plugrad_gives_the_same_gradients_with_and_without_function(peers):
    assert peers.peer_steps.load("plugrad")[1] == ["plugrad", "plugrad.function"]
    for key in [("chain", "small"), ("mlp", "small"), *peers.FORMULAS]:
        eager, traced = (peers.peer_steps.evaluate(n, key) for n in ("plugrad", "plugrad.function"))
        assert peers.disagreement(traced, eager) < 1e-4


@pytest.mark.parametrize("second", [[1.0, 2.1], [1.0, math.nan], [1.0]])
def test_gradients_that_differ_do_not_agree(second, peers):
    wanted = [np.array(3.0), np.array([1.0, 2.0])]
    assert not peers.disagreement([wanted[0], np.array(second)], wanted) < 1e-3


def test_the_table_replaces_only_the_old_one_and_the_chart_is_to_scale(peers):
    report = peers.peer_report
    times = {
        "plugrad": dict.fromkeys(report.TITLES, 2e-3),
        "A&B": dict.fromkeys(report.TITLES, 8e-3),
    }
    table = report.table(times, {"plugrad": "1"}, 3)
    assert "| A&B | 8.00 (4.00) |" in table
    page = (ROOT / "docs" / "performance.md").read_text("utf-8")
    assert report.with_table(report.with_table(page, "old"), table) == report.with_table(
        page, table
    )
    assert report.with_table(page, table).startswith(page.partition(report.BEGIN)[0])
    bars = ElementTree.fromstring(report.chart(times)).findall("{*}rect")
    assert float(bars[1].get("width")) == pytest.approx(4 * float(bars[0].get("width")), 0.01)


@pytest.mark.slow
def test_bench_check_names_a_slowed_kernel_and_a_lost_op(tmp_path):
    need_module("asv")
    for name in ("benchmarks", "core", "devices", "ops", "plugrad"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("README.md", "pyproject.toml", ".gitignore"):
        shutil.copy(ROOT / name, tmp_path)
    source = tmp_path / "ops" / "plugrad_ops" / "__init__.py"
    plain = source.read_text("utf-8")
    add = "\nplugin.numpy_op({!r}, family='elementwise')(lambda x: {})\n".format
    source.write_text(plain + add("Quick", "x") + add("Lost", "x"), "utf-8")
    git = [need_program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *command], cwd=tmp_path, check=True)
    source.write_text(plain + add("Quick", "__import__('time').sleep(0.002) or x"), "utf-8")
    choice = ["--device", "cpu", "--bench", "(Quick|Lost).*small", "--limit", "5"]
    done = subprocess.run(
        [sys.executable, tmp_path / "benchmarks" / "check.py", *choice],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1, done.stdout + done.stderr
    assert "SLOWER Quick forward small float32 on cpu" in done.stdout
    assert "MISSING Lost forward small float32 on cpu" in done.stdout

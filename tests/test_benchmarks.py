"""The scripts in benchmarks/. No time is judged narrowly."""

import importlib
import math
import shutil
import sys
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from plugrad._bench.suite import blocks

ROOT = Path(__file__).parents[1]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "targets")
    return importlib.import_module


@pytest.fixture
def times(script):
    """plugrad takes 2 ms, its peers 8, and only eager plugrad's LSTM is slower than theirs."""
    peers = script("peers")
    made = {
        name: dict.fromkeys(peers.WORKLOADS, 2e-3 if name.startswith("plugrad") else 8e-3)
        for name in peers.STEPS
    }
    made["plugrad"]["lstm"] = 16e-3
    return made


SHRUNK = {
    "transformer": lambda blocks: blocks.transformer(2, 4, 8, 2),
    "convolutions": lambda blocks: blocks.convolutions(
        (2, 6, 6, 4), blocks.Conv(3, 4, groups=4), blocks.Conv(3, 6, stride=2)
    ),
    "lstm": lambda blocks: blocks.lstm(3, 2, 4),
    "layer_norm": lambda blocks: blocks.layer_norm(4, 8),
    "wave": lambda blocks: blocks.wave(4, 3),
}


@pytest.mark.parametrize("block", SHRUNK)
def test_a_block_has_the_same_gradients_with_and_without_function(block, script):
    steps, build = script("peer_steps"), partial(SHRUNK[block], blocks)
    eager, traced = (steps.prepare(kind, build) for kind in ("plugrad", "plugrad.function"))
    assert len(eager) == 1 + len(build().parameters)
    assert steps.disagreement(traced, eager) < 1e-4


@pytest.mark.parametrize("second", [[1.0, 2.1], [1.0, math.nan], [1.0]])
def test_gradients_that_differ_do_not_agree(second, script):
    wanted = [np.array(3.0), np.array([1.0, 2.0])]
    assert not script("peer_steps").disagreement([wanted[0], np.array(second)], wanted) < 5e-3


def test_contestants_are_timed_only_if_they_agree(script):
    steps, chain = script("peer_steps"), script("peers").WORKLOADS["chain"]
    with steps.Contestant("plugrad") as one, steps.Contestant("plugrad") as other:
        assert min(steps.time_in_turns("chain", {one: chain, other: chain}, 1)) > 0
        with pytest.raises(SystemExit, match="disagree on chain"):
            steps.time_in_turns("chain", {one: chain, other: partial(chain, 3)}, 1)


def test_a_miss_is_bold_and_only_a_whole_group_has_a_target_for_its_mean(script, times):
    tables = partial(script("peer_report").tables, groups=script("peers").GROUPS)
    assert "| 0.25 (1.5) | **2.00** (1.3) | 0.25 (1) | 0.25 (1.5) | 0.35 (1.25) |" in tables(times)
    part = tables({name: {"lstm": times[name]["lstm"]} for name in ("plugrad", "torch")})
    assert part.endswith("| plugrad, eager, over PyTorch | **2.00** (1.3) | 2.00 |")


def test_publishing_replaces_only_the_figures_and_the_chart_is_to_scale(script, times, tmp_path):
    (tmp_path / "docs").mkdir()
    pages = ("README.md", "docs/performance.md")
    for name in pages:
        shutil.copy(ROOT / name, tmp_path / name)
    for tables in ("first tables", "second tables"):
        script("peers").publish(times, tables, tmp_path)
    readme, performance = ((tmp_path / name).read_text("utf-8") for name in pages)
    assert readme.count("| 0.25 | **2.00** | 0.25 |") == 1
    before, _, rest = (ROOT / pages[1]).read_text("utf-8").partition("bench-peers: begin -->")
    assert performance.startswith(before) and performance.endswith(rest.partition("<!--")[2])
    assert "second tables" in performance and "first tables" not in performance
    bars = ElementTree.parse(tmp_path / "docs" / "peers.svg").findall("{*}rect")
    assert float(bars[1].get("width")) == pytest.approx(4 * float(bars[0].get("width")), 0.01)


@pytest.mark.parametrize(("value", "fails"), [(1.0, False), (1.1, True), (math.nan, True)])
def test_the_compilers_targets_fail_on_a_miss(value, fails, script, monkeypatch, capsys):
    def chosen(rounds):
        yield compiler.Figure("case", value, 1.0)

    compiler = script("compiler")
    monkeypatch.setattr(compiler, "MEASURES", {compiler.first_call: 1, chosen: 1})
    monkeypatch.setattr(sys, "argv", ["compiler.py", "chosen"])
    assert compiler.main() == fails
    assert capsys.readouterr().out.split()[:3] == ["chosen", "case", f"{value:.3g}"]

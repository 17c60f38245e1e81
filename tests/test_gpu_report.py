"""`make gpu-report`, on other devices than a GPU."""

import os
import subprocess
import sys
import sysconfig
import textwrap
import time
import venv
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from support.requirements import need_module, need_program

ROOT = Path(__file__).parents[1]
FAULTY = """
    import pathlib, time
    from plugrad.extend import Plugin
    plugin = Plugin()
    plugin.kernel("Abs", "cpu")(lambda x: x)
    plugin.kernel("Neg", "cpu")(lambda x: pathlib.Path("hangs").touch() or time.sleep(600))
"""


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return __import__("gpu_report")


def make(out, python=sys.executable, environment=(), **variables):
    settings = [f"{key}={value}" for key, value in {"PYTHON": python, **variables}.items()]
    done = subprocess.run(
        [need_program("make"), "-C", ROOT, "gpu-report", f"OUT={out}", "JOBS=1", *settings],
        env={**os.environ, **dict(environment)},
        capture_output=True,
        check=False,
    )
    return done.returncode, out.read_text("utf-8")


@pytest.mark.slow
def test_it_checks_and_times_a_checkout_that_is_not_installed(tmp_path):
    need_module("torch")
    venv.create(tmp_path / "bare", symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "bare"}))
    for each in Path(np.__file__).parents[1].iterdir():
        if "plugrad" not in each.name and each.suffix != ".pth":
            (site / each.name).symlink_to(each)
    python = tmp_path / "bare" / "bin" / "python"
    status, text = make(tmp_path / "report.md", python, DEVICE="cpu", OP="Neg", BLOCK="chain")
    assert status == 0, text
    assert f"numpy {np.__version__}" in text and "cpu is " in text
    assert text.count(" passed, 0 failed") == 2 and "Cases: 0 passed" not in text
    assert "| Block | PyTorch on cpu | plugrad, eager | `pg.function` |" in text
    (row,) = [line for line in text.splitlines() if line.startswith("| chain |")]
    assert [float(cell) > 0 for cell in row.split("|")[2:-1]] == [True] * 3


def test_a_device_that_does_not_open_is_reported_with_the_reason(tmp_path):
    status, text = make(tmp_path / "report.md", environment={"CUDA_VISIBLE_DEVICES": ""})
    assert status and "**cuda does not open**" in text and "nvidia-smi" in text
    assert "Quick check" not in text


def test_a_steps_progress_is_in_the_file_while_it_runs(script, tmp_path):
    report = script.Report(tmp_path / "report.md", 600, tmp_path)
    code = "import sys; print('half way', file=sys.stderr); print(open('report.md').read())"
    assert report.run("Step", 1, "-c", code).output.split() == ["##", "Step", "half", "way"]


def test_a_check_that_runs_out_of_time_says_what_failed_and_what_was_left(
    script, tmp_path, monkeypatch
):
    def out_of_time(process, limit=None):
        """The limit comes when the kernel hangs, however long that takes."""
        monkeypatch.undo()
        while not (tmp_path / "hangs").exists() and process.poll() is None:
            time.sleep(0.05)
        raise subprocess.TimeoutExpired(process.args, limit)

    (record := tmp_path / "faulty-0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: faulty\nVersion: 0\n")
    (record / "entry_points.txt").write_text("[plugrad]\nfaulty = faulty:plugin\n")
    (tmp_path / "faulty.py").write_text(textwrap.dedent(FAULTY))
    report = script.Report(tmp_path / "report.md", 600, tmp_path)
    monkeypatch.setattr(subprocess.Popen, "wait", out_of_time)
    options = ["--device=cpu", "--op=Abs", "--op=Neg", "--case=*/values/float32/plain"]
    assert not script.check(report, "Check", 0.5, options)
    text = (tmp_path / "report.md").read_text("utf-8")
    assert "**Did not finish:** it was stopped at its limit of 300 s." in text
    assert "**Failed:** Abs." in text and "Still running: `Neg/values/float32/plain`" in text


def test_a_block_that_fails_is_named_and_the_next_is_timed(script, monkeypatch, capsys):
    def timed(workload, entries, rounds):
        return sys.exit("a and b disagree") if workload == "lstm" else [0.001, 0.002, 0.003]

    blocks = __import__("peer_device")
    monkeypatch.setattr(blocks, "time_in_turns", timed)
    monkeypatch.setattr(blocks, "find_spec", lambda name: None)
    monkeypatch.setattr(blocks, "Contestant", nullcontext)
    monkeypatch.setattr(sys, "argv", ["peer_device.py", "cuda:0", "lstm", "wave"])
    assert blocks.main()
    *_, failed, measured = capsys.readouterr().out.splitlines()
    assert failed == "| lstm | FAILED: SystemExit: a and b disagree |"
    assert [*map(float, measured.split("|")[2:-1])] == [1, 2, 3]

"""Made-up results, and the command line."""

import json
import statistics
import subprocess

import pytest

from plugrad._cli import main
from support.requirements import need_program


@pytest.fixture
def bench(capsys, tmp_path, monkeypatch):
    """`bench(*arguments)` runs `plugrad bench` in an empty folder: its status and its output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(["bench", *map(str, arguments)])
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def commit():
    """`commit(folder)` commits all that is there, in a new repository if need be: the hash."""
    git = [need_program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.org"]

    def run(folder):
        for step in ("init -q", "add -A", "commit -q --allow-empty -m Change", "rev-parse HEAD"):
            done = subprocess.run(
                [*git, *step.split()], cwd=folder, check=True, capture_output=True
            )
        return done.stdout.decode().strip()

    return run


@pytest.fixture
def store(tmp_path):
    """`store(folder, {"cpu.Tanh": rounds})` writes a run, and returns its results file.

    In place of the rounds, a number gives two steady ones, None fails and NaN is skipped.
    `more` has further notes on some of the cases.
    """

    def write(
        folder, cases, machine="box", commit="a", started=1, version="v", host=(), more=(), **notes
    ):
        rows, about = {}, {}
        for key, rounds in cases.items():
            name = key.replace(":", "@")
            name += ".time_forward_large_float32" * (name.count(".") == 1)
            if rounds is None or rounds != rounds:
                rows[name] = [rounds and [rounds], [], version, started]
                about[name] = {"rounds": [], "reason": "the reason"}
                continue
            rounds = rounds if isinstance(rounds, list) else [[rounds, 1.01 * rounds]] * 2
            samples = [sample for each in rounds for sample in each]
            low, median, high = statistics.quantiles(samples, method="inclusive")
            rows[name] = [[median], [], version, started, [low], [high], [samples]]
            about[name] = {"rounds": [*map(len, rounds)], "reason": "", **dict(more).get(key, {})}
        commit = commit * (40 // len(commit))
        path = tmp_path / folder / machine / f"{commit[:8]}-{started}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        columns = "result params version started_at stats_q_25 stats_q_75 samples"
        data = {
            "commit_hash": commit,
            "date": int(commit[0], 16),
            "params": {"machine": machine, "python": "3.11", **dict(host)},
            "python": "3.11",
            "env_name": str(started),
            "requirements": {},
            "result_columns": columns.split(),
            "results": rows,
            "version": 2,
        }
        path.write_text(json.dumps(data))
        path.with_suffix(".plugrad").write_text(json.dumps({"format": 1, "cases": about, **notes}))
        return path

    return write

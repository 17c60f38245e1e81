"""Reads and writes folders of results: asv's own files, and beside each result file its notes.

    benchmarks.json                 asv's list of benchmarks
    MACHINE/machine.json            asv's description of the machine
    MACHINE/COMMIT-RUN.json         asv's results
    MACHINE/COMMIT-RUN.plugrad      notes: devices, drivers, plugins, rounds, and why a case failed

The notes are JSON under another suffix, since asv takes every JSON file there for results.
Reading needs no asv, so that stored results open whatever becomes of its API.
"""

import json
import math
import os
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from plugrad._bench.suite.cases import Case, parse
from plugrad_core.errors import InvalidArgumentError

NOTES_FORMAT = 1
NOTES_SUFFIX = ".plugrad"
ASV_FORMAT = 2
NO_COMMIT = "0" * 40


@dataclass(frozen=True)
class Outcome:
    """One case's result. `median` and `quartiles` are asv's; `rounds` has each round's samples."""

    status: Literal["measured", "skipped", "failed"]
    version: str | None = None
    median: float = math.nan
    quartiles: tuple[float, float] | None = None
    rounds: tuple[tuple[float, ...], ...] = ()
    reason: str = ""


@dataclass
class Run:
    """The results of one commit on one machine. `unfinished` is set if a run was interrupted."""

    label: str
    machine: dict[str, str]
    commit: str = NO_COMMIT
    date: float = 0
    devices: dict[str, dict[str, str]] = field(default_factory=dict)
    plugins: dict[str, str] = field(default_factory=dict)
    outcomes: dict[Case, Outcome] = field(default_factory=dict)
    modified: bool = False
    unfinished: bool = False
    started: float = 0


def read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_text("utf-8"))
    except OSError as error:
        raise InvalidArgumentError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"{path} is truncated, or is not JSON: {error}.") from error
    if not isinstance(data, dict):
        raise InvalidArgumentError(f"{path} is not a file of asv's or plugrad's.")
    return data


def write_json(path: Path, data: Mapping[str, Any]) -> None:
    """Whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        draft.write_text(json.dumps(data), "utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_benchmarks(folder: Path) -> dict[str, Any]:
    """The entries of asv's list in `folder`, if it has one."""
    path = folder / "benchmarks.json"
    if not path.exists():
        return {}
    listed = read_json(path)
    if listed.pop("version", None) != ASV_FORMAT or not all(
        isinstance(entry, dict) and entry.get("name") == name and "params" in entry
        for name, entry in listed.items()
    ):
        raise InvalidArgumentError(f"{path} is not asv's list of benchmarks, in format 2.")
    return listed


def write_benchmarks(folder: Path, entries: Mapping[str, Any]) -> None:
    write_json(folder / "benchmarks.json", {**dict(sorted(entries.items())), "version": ASV_FORMAT})


def result_files(path: Path) -> list[Path]:
    """The file itself, or those in a machine's folder, or in a folder of machines."""
    if not path.exists():
        raise InvalidArgumentError(f"{path} does not exist.")
    if not path.is_dir():
        return [path]
    files = sorted([*path.glob("*.json"), *path.glob("*/*.json")])
    files = [file for file in files if file.name not in ("benchmarks.json", "machine.json")]
    if not files:
        raise InvalidArgumentError(f"{path} holds no results. `plugrad bench run` makes some.")
    return files


def read_runs(path: Path, problems: list[str]) -> list[Run]:
    """The runs under `path`, oldest commit first. What cannot be read is added to `problems`."""
    parts = []
    try:
        for file in result_files(path):
            try:
                parts.append(read_file(file))
            except InvalidArgumentError as error:
                problems.append(str(error))
    except InvalidArgumentError as error:
        problems.append(str(error))
    runs: list[Run] = []
    for part in sorted(parts, key=lambda part: part.started):
        if run := next((run for run in runs if _same_conditions(run, part)), None):
            _update(run, part)
        else:
            runs.append(part)
    for run in runs:
        detail = f" ({run.machine['machine']}, {run.commit[:8]})" if len(runs) > 1 else ""
        run.label = f"{path}{detail}"
    return sorted(runs, key=lambda run: run.date)


def _same_conditions(a: Run, b: Run) -> bool:
    return (
        (a.machine, a.commit, a.modified) == (b.machine, b.commit, b.modified)
        and all(b.plugins.get(name, version) == version for name, version in a.plugins.items())
        and all(b.devices.get(name, device) == device for name, device in a.devices.items())
    )


def _update(run: Run, later: Run) -> None:
    """A later result replaces an earlier one, unless its run was cut short."""
    if not later.unfinished:
        again = {(case.device, case.work) for case in later.outcomes}
        run.outcomes = {c: o for c, o in run.outcomes.items() if (c.device, c.work) not in again}
    known = {(case.device, case.work) for case in run.outcomes}
    added = {c: o for c, o in later.outcomes.items() if (c.device, c.work) not in known}
    run.unfinished = (run.unfinished and bool(known)) or (later.unfinished and bool(added))
    run.outcomes.update(added)
    run.devices.update(later.devices)
    run.plugins.update(later.plugins)


def read_file(path: Path) -> Run:
    data, notes = read_json(path), _read_notes(path.with_suffix(NOTES_SUFFIX))
    if not {"results", "commit_hash", "version"} <= set(data):
        raise InvalidArgumentError(f"{path} is not a results file of asv's.")
    if data["version"] != ASV_FORMAT:
        raise InvalidArgumentError(
            f"{path} has asv's format {data['version']!r}, and plugrad reads format {ASV_FORMAT}."
        )
    try:
        run = Run(
            str(path),
            {**_texts(data.get("env_vars", {})), **_texts(data["params"])},
            _checked(data["commit_hash"], str),
            _checked(data["date"] or 0, int | float),
            {name: _texts(device) for name, device in notes.get("devices", {}).items()},
            _texts(notes.get("plugins", {})),
            modified=bool(notes.get("modified")),
            unfinished=not notes.get("finished", True),
        )
        _checked(data["params"]["machine"], str)
        for name, values in data["results"].items():
            if case := parse(name):
                row = dict(zip(data["result_columns"], _checked(values, list), strict=False))
                run.outcomes[case] = _outcome(name, row, notes.get("cases", {}).get(name, {}))
                run.started = max(run.started, row.get("started_at") or 0)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InvalidArgumentError(f"{path}, or its notes, is damaged: {cause}.") from error
    if not run.outcomes:
        raise InvalidArgumentError(f"{path} holds none of plugrad's benchmarks.")
    return run


def _read_notes(path: Path) -> dict[str, Any]:
    if not path.exists():  # Plain asv writes none.
        return {}
    notes = read_json(path)
    if notes.get("format") != NOTES_FORMAT:
        raise InvalidArgumentError(
            f"{path} has format {notes.get('format')!r}, and this plugrad reads format "
            f"{NOTES_FORMAT}. If a later plugrad wrote it, update this one."
        )
    return notes


def _outcome(name: str, row: Mapping[str, Any], note: Mapping[str, Any]) -> Outcome:
    (median,), (low,), (high,), (samples,) = (
        row.get(column) or [None] for column in ("result", "stats_q_25", "stats_q_75", "samples")
    )
    version, reason = _checked(row.get("version"), str | None), str(note.get("reason", ""))
    if median is None or median != median:
        return Outcome("failed" if median is None else "skipped", version, reason=reason)
    quartiles = None if low is None or high is None else (low, high)
    for value in (median, *(quartiles or ()), *(samples or ())):
        if not 1e-15 < _checked(value, int | float) < 1e18:
            raise ValueError(f"{name} has the value {value!r}")
    if samples and not math.isclose(median, statistics.median(samples), rel_tol=1e-3):
        raise ValueError(f"the result of {name} is not the median of its samples")
    if (row.get("stats_repeat") or [None])[0] == 1:
        quartiles = None
    rounds = tuple(_split(samples or [], note.get("rounds", [])))
    return Outcome("measured", version, median, quartiles, rounds)


def _split(samples: list[float], sizes: list[int]) -> Iterator[tuple[float, ...]]:
    """The notes are written first, so after an interruption they may be a round ahead."""
    start = 0
    for size in sizes:
        if part := samples[start : start + size]:
            yield tuple(part)
        start += size


def _texts(mapping: Mapping[str, Any]) -> dict[str, str]:
    return {key: str(value) for key, value in mapping.items()}


def _checked(value: Any, kind: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, kind):
        raise TypeError(f"{value!r:.40} is out of place")
    return value

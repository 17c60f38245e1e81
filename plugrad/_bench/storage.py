"""Reads and writes folders of results: asv's own files, and beside each result file its notes.

    benchmarks.json                 asv's list of benchmarks
    MACHINE/machine.json            asv's description of the machine
    MACHINE/COMMIT-RUN.json         asv's results
    MACHINE/COMMIT-RUN.plugrad      notes: devices, plugins, commits, rounds, and why a case failed

The notes are JSON under another suffix, since asv takes every JSON file there for results.
Reading needs no asv, so that stored results open whatever becomes of its API.
"""

import json
import math
import os
import re
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from plugrad._bench.facts import Facts, Peaks
from plugrad._bench.suite.cases import Case, parse
from plugrad_core.types.errors import InvalidArgumentError

NOTES_FORMAT = 2
"""In format 1, asv's result is the median of the samples. In format 2 it is the best of them."""
NOTES_SUFFIX = ".plugrad"
ASV_FORMAT = 2
NO_COMMIT = "0" * 40
_LISTS = ("benchmarks.json", "machine.json")


class Commit(NamedTuple):
    """`date` is in milliseconds, as asv has it. `modified` says that files differ from it."""

    hash: str
    date: float
    modified: bool = False

    def __str__(self) -> str:
        return "unknown" if self.hash == NO_COMMIT else self.hash[:8] + "+modified" * self.modified


@dataclass(frozen=True)
class Outcome:
    """One case's result. `median` and `quartiles` are asv's; `rounds` has each round's samples.

    `paces` says how slow the machine itself was in each round, or is empty if that is unknown.
    """

    status: Literal["measured", "skipped", "failed"]
    version: str | None = None
    median: float = math.nan
    quartiles: tuple[float, float] | None = None
    rounds: tuple[tuple[float, ...], ...] = ()
    reason: str = ""
    facts: Facts | None = None
    paces: tuple[float, ...] = ()


@dataclass
class Run:
    """The results of one commit on one machine. `unfinished` is set if a run was interrupted.

    They may come from several files. `uneven` has the plugins that only some of those had.
    `commit` is one of `repository`, and `commits` has that of every package that knew its own.
    `refusals` say what was asked for and has no case, such as a model that did not load.
    """

    label: str
    machine: dict[str, str]
    commit: Commit
    devices: dict[str, dict[str, str]] = field(default_factory=dict)
    plugins: dict[str, str] = field(default_factory=dict)
    outcomes: dict[Case, Outcome] = field(default_factory=dict)
    unfinished: bool = False
    started: float = 0
    uneven: list[str] = field(default_factory=list)
    peaks: dict[str, Peaks] = field(default_factory=dict)
    repository: str = ""
    commits: dict[str, Commit] = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)

    @property
    def machine_in_words(self) -> dict[str, str]:
        """asv finds the memory in bytes, but `asv machine` takes any text for it."""
        if re.fullmatch(r"[0-9]{9,18}", ram := self.machine.get("ram", "")):
            return {**self.machine, "ram": f"{int(ram) / 2**30:.1f} GiB"}
        return self.machine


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


def list_entry(case: Case, version: str | None, about: str = "") -> dict[str, Any]:
    """The case as asv's list of benchmarks has it."""
    return {
        "name": case.name,
        "pretty_name": str(case),
        "code": f"# {case}\n{about}",
        "params": [],
        "param_names": [],
        "type": "peakmemory" if case.measure == "peakmem" else "time",
        "unit": case.unit,
        "version": version,
    }


def write_benchmarks(folder: Path, entries: Mapping[str, Any]) -> None:
    write_json(folder / "benchmarks.json", {**dict(sorted(entries.items())), "version": ASV_FORMAT})


def result_files(path: Path, problems: list[str]) -> list[Path]:
    """The file itself, or those in a machine's folder, or in a folder of machines."""
    if not path.exists():
        problems.append(f"{path} does not exist.")
        return []
    if not path.is_dir():
        return [path]

    def find(suffix: str) -> list[Path]:
        return sorted([*path.glob(f"*{suffix}"), *path.glob(f"*/*{suffix}")])

    for notes in find(NOTES_SUFFIX):
        if notes.is_file() and not (lost := notes.with_suffix(".json")).exists():
            problems.append(f"{lost} has gone. Restore it, or delete its notes, {notes.name}.")
    files = [file for file in find(".json") if file.name not in _LISTS]
    if not files:
        problems.append(f"{path} holds no results. `plugrad bench run` makes some.")
    return files


def is_for_results(path: Path, folders: Collection[Path] = ()) -> bool:
    """Whether a file holds results, or would be taken for some: by asv, or in one of `folders`."""
    path = path.resolve()
    if path.is_file():
        with suppress(InvalidArgumentError):
            if {"results", "commit_hash"} <= set(read_json(path)):
                return True
    if path.suffix == ".json":
        above = {*path.parents[:2]}
        listed = any(path.with_name(name).exists() for name in _LISTS)
        return listed or any(folder.resolve() in above for folder in folders)
    return path.suffix == NOTES_SUFFIX


def read_runs(path: Path, problems: list[str]) -> list[Run]:
    """The runs under `path`, oldest commit first. What cannot be read is added to `problems`."""
    parts = []
    for file in result_files(path, problems):
        try:
            parts.append(read_file(file))
        except InvalidArgumentError as error:
            problems.append(str(error))
    groups: list[list[Run]] = []
    for part in sorted(parts, key=lambda part: part.started):
        alike = (g for g in groups if all(_same_conditions(part, other) for other in g))
        if group := next(alike, None):
            group.append(part)
        else:
            groups.append([part])
    runs = sorted(map(_unite, groups), key=lambda run: (run.commit.date, run.commit.modified))
    for run in runs:
        run.label = f"{path} ({_tell_apart(run, runs)})" if len(runs) > 1 else str(path)
    labels = [run.label for run in runs]
    for number, run in enumerate(runs, 1):
        run.label += f" #{number}" * (labels.count(run.label) > 1)
    return runs


def _same_conditions(a: Run, b: Run) -> bool:
    return (
        (a.machine, str(a.commit)) == (b.machine, str(b.commit))
        and all(str(b.commits.get(name, own)) == str(own) for name, own in a.commits.items())
        and all(b.plugins.get(name, version) == version for name, version in a.plugins.items())
        and all(b.devices.get(name, device) == device for name, device in a.devices.items())
    )


def _unite(parts: Sequence[Run]) -> Run:
    """Each case's newest result. Only the parts that still supply one describe the whole."""
    run = replace(parts[0], devices={}, plugins={}, outcomes={}, unfinished=False, peaks={})
    run.refusals, recorded = [], []
    for part in reversed(parts):
        known = {(case.device, case.work) for case in run.outcomes}
        if added := {c: o for c, o in part.outcomes.items() if (c.device, c.work) not in known}:
            run.outcomes = {**added, **run.outcomes}
            run.devices.update(part.devices)
            run.plugins.update(part.plugins)
            run.commits = {**part.commits, **run.commits}
            run.peaks = {**part.peaks, **run.peaks}
            run.unfinished |= part.unfinished
            run.refusals = [*dict.fromkeys(part.refusals + run.refusals)]
            recorded += [part.plugins] if part.plugins else []
    run.uneven = sorted(name for name in run.plugins if any(name not in p for p in recorded))
    return run


def _tell_apart(run: Run, runs: Sequence[Run]) -> str:
    """Its machine and commit, and for each run that shares both, the first thing that differs."""

    def facts(run: Run) -> dict[str, str]:
        devices = {f"{name} {k}": v for name, d in run.devices.items() for k, v in d.items()}
        commits = {f"{name} commit": str(commit) for name, commit in run.commits.items()}
        return {"cpu": "", **run.machine_in_words, **devices, **run.plugins, **commits}

    name, mine = run.machine["machine"], facts(run)
    words = [name, "commit unknown" if run.commit.hash == NO_COMMIT else str(run.commit)]
    for other in runs:
        if (other.machine["machine"], str(other.commit)) == (name, str(run.commit)):
            theirs = facts(other)
            words += [f"{k} {v}" for k, v in mine.items() if v and theirs.get(k, v) != v][:1]
    return ", ".join(dict.fromkeys(words))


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
            _commit(data["commit_hash"], data["date"], notes.get("modified")),
            {name: _texts(device) for name, device in notes.get("devices", {}).items()},
            _texts(notes.get("plugins", {})),
            repository=str(notes.get("repository", "")),
            commits={name: _commit(**each) for name, each in notes.get("commits", {}).items()},
            unfinished=not notes.get("finished", True),
            refusals=[_checked(each, str) for each in _checked(notes.get("refusals", []), list)],
            peaks={name: Peaks.from_json(each) for name, each in notes.get("peaks", {}).items()},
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


def _commit(hash: Any, date: Any, modified: Any) -> Commit:
    if not 0 <= _checked(date or 0, int | float) < 1e18:
        raise ValueError(f"{date!r:.40} is no date")
    return Commit(_checked(hash, str), date or 0, bool(modified))


def _read_notes(path: Path) -> dict[str, Any]:
    if not path.exists():  # Plain asv writes none.
        return {}
    notes = read_json(path)
    if notes.get("format") not in (1, NOTES_FORMAT):
        raise InvalidArgumentError(
            f"{path} has format {notes.get('format')!r}, and this plugrad reads formats 1 "
            f"and {NOTES_FORMAT}. If a later plugrad wrote it, update this one."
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
    paces = tuple(note.get("paces", ()))
    for value in (median, *(quartiles or ()), *(samples or ()), *paces):
        if not 1e-15 < _checked(value, int | float) < 1e18:
            raise ValueError(f"{name} has the value {value!r}")
    if samples:
        result, median = median, statistics.median(samples)
        if not any(math.isclose(result, each, rel_tol=1e-3) for each in (median, min(samples))):
            raise ValueError(f"the result of {name} is not the median or the best of its samples")
    if (row.get("stats_repeat") or [None])[0] == 1:
        quartiles = None
    rounds = tuple(_split(samples or [], note.get("rounds", [])))
    facts = Facts.from_json(note["facts"]) if note.get("facts") else None
    paces = paces[: len(rounds)] if len(paces) >= len(rounds) else ()
    return Outcome("measured", version, median, quartiles, rounds, facts=facts, paces=paces)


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

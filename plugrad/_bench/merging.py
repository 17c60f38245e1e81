"""Unites folders of results, so that `asv publish` makes one site of them all."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

from plugrad._bench import storage
from plugrad._bench.commits import Commit
from plugrad._bench.suite.cases import Case
from plugrad_core.types.errors import InvalidArgumentError


@dataclass
class Merged:
    """How many files were new, what could not be read, and what the site will not show."""

    added: int = 0
    problems: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def merge(sources: Sequence[Path], out: Path, commit: Commit | None) -> Merged:
    """Copy results into `out`, replacing none. Those of no known commit are given `commit`.

    If `out` has such a result already, it is moved to that commit.
    """
    merged, listed = Merged(), storage.read_benchmarks(out)
    for source in sources:
        files = storage.result_files(source, merged.problems)
        for folder in {file.resolve().parents[1] for file in files}:
            try:
                listed = {**storage.read_benchmarks(folder), **listed}
            except InvalidArgumentError as error:
                merged.problems.append(str(error))
        for file in files:
            try:
                merged.added += _copy(file, out, commit)
            except InvalidArgumentError as error:
                merged.problems.append(str(error))
    if any(out.glob("*/*.json")):
        _list_everything(out, listed, merged)
    return merged


def _copy(file: Path, out: Path, commit: Commit | None) -> bool:
    run, data = storage.read_file(file), storage.read_json(file)
    machine = data["params"]["machine"]
    if not re.fullmatch(r"[^./\\:\0][^/\\:\0]{0,200}", machine):
        raise InvalidArgumentError(f"{file}: the machine's name {machine!r} cannot name a folder.")
    if not re.fullmatch(r"[0-9a-f]{8,64}", data["commit_hash"]):
        raise InvalidArgumentError(f"{file}: {data['commit_hash']!r} is no commit's hash.")
    name = file.stem.partition("-")[2] or file.stem
    if run.commit != storage.NO_COMMIT:
        return _write(file, run, data, out / machine, name)
    copies = dict(_copies(data, out / machine, name))
    if commit is None:
        return not copies and _write(file, run, data, out / machine, name)
    data.update(commit_hash=commit.hash, date=commit.date)
    unplaced = [path for path, found in copies.items() if found == storage.NO_COMMIT]
    noted = (path for path in (file, *unplaced) if path.with_suffix(storage.NOTES_SUFFIX).exists())
    added = _write(next(noted, file), run, data, out / machine, name)
    for path in unplaced:
        path.with_suffix(storage.NOTES_SUFFIX).unlink(missing_ok=True)
        path.unlink()
    return added


def _copies(data: dict[str, Any], folder: Path, name: str) -> Iterator[tuple[Path, Any]]:
    """The files that hold these very results, each with the commit that it gives them."""
    place = {"commit_hash": None, "date": None}
    for path in folder.glob("*.json"):
        if name in path.stem:
            with suppress(InvalidArgumentError):  # It is named when the whole folder is read.
                found = storage.read_json(path)
                if json.dumps({**found, **place}) == json.dumps({**data, **place}):
                    yield path, found.get("commit_hash")


def _write(file: Path, run: storage.Run, data: dict[str, Any], folder: Path, name: str) -> bool:
    """Store `data` with the notes of `file`, unless it is there already."""
    stem = f"{data['commit_hash'][:8]}-{name}"
    target, number = folder / f"{stem}.json", 1
    same = [json.dumps(data).encode()]
    if data["commit_hash"] == run.commit:
        same.append(file.read_bytes())
    while target.exists():
        if target.read_bytes() in same:
            return False
        number += 1
        target = target.with_name(f"{stem}-{number}.json")
    if not (description := target.with_name("machine.json")).exists():
        fields = ("machine", "os", "arch", "cpu", "num_cpu", "ram")
        about = {key: run.machine[key] for key in fields if key in run.machine}
        storage.write_json(description, {**about, "version": 1})
    if (notes := file.with_suffix(storage.NOTES_SUFFIX)).exists():
        storage.write_json(target.with_suffix(storage.NOTES_SUFFIX), storage.read_json(notes))
    storage.write_json(target, data)
    return True


def _list_everything(out: Path, listed: dict[str, Any], merged: Merged) -> None:
    """asv publishes only what its list has, at the version there: the newest commit's, here."""
    runs = storage.read_runs(out, merged.problems)
    versions: dict[Case, list[str | None]] = {}
    for run in runs:
        for case, outcome in run.outcomes.items():
            versions.setdefault(case, []).append(outcome.version)
        if run.commit == storage.NO_COMMIT:
            merged.remarks.append(
                f"The results of {run.machine['machine']} name no commit, so asv cannot publish "
                "them. Merge them with --commit REV."
            )
    for a, b in combinations(runs, 2):
        if a.machine["machine"] == b.machine["machine"] and (differences := _other_hardware(a, b)):
            merged.remarks.append(
                f"Different machines are called {a.machine['machine']} ({differences}), and the "
                "site may mix their results. Give each its own name with "
                "`plugrad bench run --machine NAME`."
            )
    for case, found in versions.items():
        listed[case.name] = {**listed.get(case.name, _entry(case)), "version": found[-1]}
        if len(set(found)) > 1:
            merged.remarks.append(f"The arguments of {case} changed. The site shows the newest.")
    storage.write_benchmarks(out, listed)


def _other_hardware(a: storage.Run, b: storage.Run) -> str:
    """How two runs' hardware differs, if it does. Software changes on one machine too."""

    def hardware(run: storage.Run) -> dict[str, str | None]:
        about = {key: run.machine_in_words.get(key) for key in ("cpu", "arch", "num_cpu", "ram")}
        return {name: device.get("hardware") for name, device in run.devices.items()} | about

    mine, theirs = hardware(a), hardware(b)
    return "; ".join(
        f"{key}: {' and '.join(sorted((value, other)))}"
        for key, value in mine.items()
        if value and (other := theirs.get(key)) and value != other
    )


def _entry(case: Case) -> dict[str, Any]:
    """For a result whose entry a later `asv run`, with another selection, has dropped."""
    return {
        "name": case.name,
        "pretty_name": str(case),
        "code": f"# {case}",
        "params": [],
        "param_names": [],
        "type": "peakmemory" if case.measure == "peakmem" else "time",
        "unit": case.unit,
    }

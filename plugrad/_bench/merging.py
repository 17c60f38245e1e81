"""Unites folders of results, so that `asv publish` makes one site of them all."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import combinations
from pathlib import Path
from typing import Any

from plugrad._bench import commits, storage
from plugrad._bench.storage import NO_COMMIT, Commit
from plugrad._bench.suite.cases import Case
from plugrad_core.types.errors import InvalidArgumentError

_Find = Callable[[str], Commit | None]


@dataclass
class Merged:
    """How many files were new, what could not be read, and what the site will not show."""

    added: int = 0
    problems: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def merge(sources: Sequence[Path], out: Path, commit: Commit | None, folder: Path) -> Merged:
    """Copy results into `out`, replacing none, each under its commit of `folder`'s repository.

    `commit` is for results that do not know theirs. If `out` has them under another already, they
    are moved.
    """
    merged, listed = Merged(), storage.read_benchmarks(out)
    find = cache(partial(commits.find_commit, folder))
    for source in sources:
        files = storage.result_files(source, merged.problems)
        for parent in {file.resolve().parents[1] for file in files}:
            try:
                listed = {**storage.read_benchmarks(parent), **listed}
            except InvalidArgumentError as error:
                merged.problems.append(str(error))
        for file in files:
            try:
                merged.added += _copy(file, out, commit, find)
            except InvalidArgumentError as error:
                merged.problems.append(str(error))
    if any(out.glob("*/*.json")):
        runs = storage.read_runs(out, merged.problems)
        _list_everything(out, runs, listed, merged)
        _check_commits(runs, find, (folder / "asv.conf.json").exists(), merged)
        merged.remarks += _repeats(out)
    return merged


def _place(run: storage.Run, given: Commit | None, find: _Find) -> Commit:
    """The commit to file a run under: that which it measured of this repository, or `given`."""
    known = (c for c in (run.commit, *run.commits.values()) if _is_hash(c.hash) and find(c.hash))
    own = next(known, None)
    if own is None:
        return given or run.commit
    if given is None or given.hash == own.hash:
        return own
    if own.modified:  # Its changes have been committed since.
        return given
    raise InvalidArgumentError(
        f"{run.label} was measured at commit {own} of this repository, and cannot be filed under "
        f"{given}. Merge it without --commit."
    )


def _is_hash(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{8,64}", text))


def _copy(file: Path, out: Path, given: Commit | None, find: _Find) -> bool:
    run, data = storage.read_file(file), storage.read_json(file)
    machine = data["params"]["machine"]
    if not re.fullmatch(r"[^./\\:\0][^/\\:\0]{0,200}", machine):
        raise InvalidArgumentError(f"{file}: the machine's name {machine!r} cannot name a folder.")
    if not _is_hash(run.commit.hash):
        raise InvalidArgumentError(f"{file}: {run.commit.hash!r} is no commit's hash.")
    name = file.stem.partition("-")[2] or file.stem
    commit, copies = _place(run, given, find), dict(_copies(data, out / machine, name))
    if commit.hash in copies.values():
        return False
    if given is None and copies and (commit == run.commit or any(map(find, copies.values()))):
        return False  # An earlier merge has placed it.
    noted = (path.with_suffix(storage.NOTES_SUFFIX) for path in (file, *copies))
    notes = next((storage.read_json(path) for path in noted if path.exists()), None)
    if commit.hash != run.commit.hash:
        data.update(commit_hash=commit.hash, date=commit.date)
        notes = notes and {**notes, **_moved(run, commit, find)}
    _write(run, data, notes, out / machine, name)
    for path in copies:
        path.with_suffix(storage.NOTES_SUFFIX).unlink(missing_ok=True)
        path.unlink()
    return True


def _moved(run: storage.Run, commit: Commit, find: _Find) -> dict[str, Any]:
    """What changes in the notes of a run that is filed under another commit."""
    packages = dict(run.commits)
    if not packages and run.commit.hash != NO_COMMIT and not find(run.commit.hash):
        packages["plugrad"] = run.commit  # Runs that list no commits were filed under plugrad's.
    name = next(
        (name for name, own in packages.items() if _is_hash(own.hash) and find(own.hash)), ""
    )
    packages.update({name: commit} if name else {})
    listed = {name: own._asdict() for name, own in packages.items()}
    return {"modified": commit.modified, "repository": name, "commits": listed}


def _copies(data: dict[str, Any], folder: Path, name: str) -> Iterator[tuple[Path, str]]:
    """The files that hold these very results, each with the commit that it gives them."""
    place = {"commit_hash": None, "date": None}
    for path in folder.glob("*.json"):
        if name in path.stem:
            with suppress(InvalidArgumentError):  # It is named when the whole folder is read.
                found = storage.read_json(path)
                if json.dumps({**found, **place}) == json.dumps({**data, **place}):
                    yield path, storage.read_file(path).commit.hash


def _write(
    run: storage.Run, data: dict[str, Any], notes: dict[str, Any] | None, folder: Path, name: str
) -> None:
    stem = f"{data['commit_hash'][:8]}-{name}"
    target, number = folder / f"{stem}.json", 1
    while target.exists():
        number += 1
        target = target.with_name(f"{stem}-{number}.json")
    if not (description := target.with_name("machine.json")).exists():
        fields = ("machine", "os", "arch", "cpu", "num_cpu", "ram")
        about = {key: run.machine[key] for key in fields if key in run.machine}
        storage.write_json(description, {**about, "version": 1})
    if notes:
        storage.write_json(target.with_suffix(storage.NOTES_SUFFIX), notes)
    storage.write_json(target, data)


def _check_commits(
    runs: Sequence[storage.Run], find: _Find, publishes: bool, merged: Merged
) -> None:
    """asv draws only commits of the repository that it `publishes` from, and exits with 0."""
    for run in runs:
        whose = f"The results of {run.machine['machine']}"
        if run.commit.hash == NO_COMMIT:
            trouble = f"{whose} name no commit"
        elif publishes and not (_is_hash(run.commit.hash) and find(run.commit.hash)):
            trouble = f"{whose} are of commit {run.commit}, which this repository lacks"
        else:
            if run.commit.modified:
                merged.remarks.append(
                    f"{whose} at {run.commit.hash[:8]} include changes that were not committed, "
                    "and the site shows them as that commit's."
                )
            continue
        (merged.problems if publishes else merged.remarks).append(
            f"{trouble}, so asv cannot publish them. Merge them with --commit REV."
        )


def _repeats(out: Path) -> Iterator[str]:
    """asv draws the mean of a case's results at one commit on one machine."""
    files: dict[tuple[Any, ...], list[Path]] = defaultdict(list)
    for file in storage.result_files(out, []):
        with suppress(InvalidArgumentError):  # It is named when the whole folder is read.
            run = storage.read_file(file)
            place = run.machine["machine"], run.commit.hash, frozenset(run.machine.items())
            for case, outcome in run.outcomes.items():
                if outcome.status == "measured" and run.commit.hash != NO_COMMIT:
                    files[*place, case, outcome.version].append(file)
    repeated: dict[tuple[str, str], set[Path]] = defaultdict(set)
    for (machine, commit, *_), paths in files.items():
        if len(paths) > 1:
            repeated[machine, commit].update(paths)
    for (machine, commit), found in repeated.items():
        yield (
            f"{len(found)} runs of {machine} at {commit[:8]} have cases in common. The site shows "
            "their mean, whereas `plugrad bench compare` takes the newest. To show one run, move "
            f"the others away, each with its {storage.NOTES_SUFFIX} file: "
            f"{', '.join(map(str, sorted(found)))}."
        )


def _list_everything(
    out: Path, runs: Sequence[storage.Run], listed: dict[str, Any], merged: Merged
) -> None:
    """asv publishes only what its list has, at the version there: the newest commit's, here."""
    versions: dict[Case, list[str | None]] = {}
    for run in runs:
        for case, outcome in run.outcomes.items():
            versions.setdefault(case, []).append(outcome.version)
    for a, b in combinations(runs, 2):
        if a.machine["machine"] == b.machine["machine"] and (differences := _other_hardware(a, b)):
            merged.remarks.append(
                f"Different machines are called {a.machine['machine']} ({differences}), and the "
                "site may mix their results. Give each its own name with "
                "`plugrad bench run --machine NAME`."
            )
    for case, found in versions.items():
        # A later `asv run`, with another selection, may have dropped its entry.
        entry = listed.get(case.name) or storage.list_entry(case, found[-1])
        listed[case.name] = {**entry, "version": found[-1]}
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

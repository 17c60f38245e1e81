"""Measure this repository's work tree and a base commit in turns, and fail if a case is slower.

It builds the repository's plugins, or plugrad itself, for both sides. The rest is as installed.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from plugrad._cli.bench import reporting, selection
from plugrad._cli.bench.messages import complain
from plugrad_core.types.errors import InvalidArgumentError, NotFoundError

if TYPE_CHECKING:
    from plugrad._bench.comparison import Comparison
    from plugrad._bench.session import Session
    from plugrad._bench.storage import Commit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--base", default="HEAD", metavar="REV", help="the commit to compare with (HEAD)")
    selection.add_arguments(parser)
    add("--out", type=Path, metavar="DIR", help="gets the folders base and work (.asv/check/TIME)")
    reporting.add_arguments(parser, limit=1.2)


def run(args: argparse.Namespace) -> int:
    results = [args.out, args.out / "base", args.out / "work"] if args.out else []
    with reporting.guard_files(args, results):
        return _run(args)


def _run(args: argparse.Namespace) -> int:
    from plugrad._bench import builds, commits
    from plugrad._bench.report import Report
    from plugrad._bench.session import Session

    selection.refuse_idle_options(args)
    if (root := commits.find_root(Path())) is None:
        raise NotFoundError("This folder is in no git repository, so there is no base to build.")
    if (commit := commits.find_commit(root, args.base)) is None:
        raise NotFoundError(f"--base {args.base!r} is no commit of {root}.")
    out = args.out or root / ".asv" / "check" / time.strftime("%Y%m%d-%H%M%S")
    if out.exists() and not out.is_dir():
        raise InvalidArgumentError(f"--out {out} is no folder.")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="plugrad-check-")))
        installed = commits.find_origin(root).packages

        def build(source: Path, side: str, what: str, at: Commit) -> Session:
            print(f"Building {what}", file=sys.stderr, flush=True)
            names = builds.install(source, scratch / side, what)
            own = min(names, key=lambda name: (name != "plugrad", name))
            origin = commits.Origin(at, own, installed | dict.fromkeys(names, at))
            session = Session(out / side, origin, args.machine, scratch / side)
            return stack.enter_context(closing(session))

        work = build(root, "work", "the work tree", commits.work_tree_commit(root))
        source = builds.check_out(root, commit, scratch / "source")
        base = build(source, "base", f"the base, {commit}", commit)

        words = builds.words_changed(root, commit)
        lacking = selection.discover(base, args, words)  # It may well lack a new op or device.
        problems = selection.discover(work, args, words)
        # Whatever the base has is asked of the work tree too, so that what has gone is noticed.
        work.adopt(base.records)
        if not work.records:
            return reporting.deliver(Report([], problems, args.fail_above), args)
        complain(problems)
        comparison = _measure(base, work, args.fail_above)
    comparison.uncompared += [f"in the base: {each}" for each in lacking if each not in problems]
    if not (comparison.sections or comparison.missing or comparison.failed):
        problems.append("No case was measured in both the base and the work tree.")
    print(f"The results are in {out}.\n")
    return reporting.deliver(Report([comparison], problems, args.fail_above), args)


def _measure(base: Session, work: Session, limit: float) -> Comparison:
    from plugrad._bench import storage
    from plugrad._bench.comparison import compare
    from plugrad._bench.judge import Ratio
    from plugrad._bench.report import best
    from plugrad._bench.suite.cases import Case
    from plugrad._bench.turns import take_turns

    def key(case: Case) -> Case:
        return replace(case, on_host=False)

    sides = {False: (base, "base"), True: (work, "work tree")}
    records = {(is_new, key(r.case)): r for is_new, (s, _) in sides.items() for r in s.records}

    def measure(cases: Sequence[Case], is_new: bool) -> None:
        session, label = sides[is_new]
        # A case that the base lacks is new, and has only to work.
        for record in (records[is_new, case] for case in cases if (is_new, case) in records):
            progress = f"[round {len(record.rounds) + 1}, {label}] {record.case} "
            print(progress, end="", file=sys.stderr, flush=True)
            session.measure(record)
            is_measured = record.status == "measured"
            latest = best(record.case, record.rounds[-1:]) if is_measured else record.status
            print(latest, file=sys.stderr)
        session.close()  # Some devices serve one process at a time.

    def stored(is_new: bool, finished: bool) -> storage.Run:
        session, label = sides[is_new]
        if not session.records:
            return replace(
                stored(True, finished), label=label, outcomes={}, commit=session.origin.commit
            )
        session.save(finished=finished)
        return replace(storage.read_file(session.path), label=label)

    def compared(finished: bool) -> Comparison:
        return compare(stored(False, finished), stored(True, finished), in_turns=True)

    def ratios() -> dict[Case, Ratio]:
        return {key(row.case): row.ratio for row in compared(finished=False).judged}

    take_turns([key(record.case) for record in work.records], measure, ratios, limit)
    failures = work.measure_peaks()
    comparison = compared(finished=True)
    comparison.remarks += failures
    return comparison

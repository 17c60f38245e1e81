"""Measure what is installed, and store the results in asv's format."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from plugrad._cli._output import print_table
from plugrad._cli.bench import selection
from plugrad._cli.bench.messages import complain

if TYPE_CHECKING:
    from plugrad._bench.session import Record, Session


_LEAST_ROUNDS, _MOST_ROUNDS, _SPARE_SECONDS = 2, 10, 150


def add_arguments(parser: argparse.ArgumentParser) -> None:
    selection.add_arguments(parser)
    add = parser.add_argument
    usual = f"{_LEAST_ROUNDS}, and up to {_MOST_ROUNDS} if they fit in {_SPARE_SECONDS} s"
    add("--rounds", type=_count, metavar="N", help=f"rounds, each in a new process ({usual})")
    add("--out", type=Path, default="plugrad-results", metavar="DIR", help="(%(default)s)")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def run(args: argparse.Namespace) -> int:
    selection.refuse_idle_options(args)
    from plugrad._bench.commits import UNKNOWN
    from plugrad._bench.session import Session

    with closing(Session(args.out, UNKNOWN, args.machine)) as session:
        return _run(session, args)


def _run(session: Session, args: argparse.Namespace) -> int:
    from plugrad._bench.commits import find_origin

    problems = selection.discover(session, args)
    models = [Path(file) for each in args.model or () for file in (each, each.rpartition(":")[0])]
    files = [path.resolve() for path in models if os.path.isfile(path)]
    session.file_under(find_origin(Path(), session.suppliers, files))
    records = session.records
    complain(problems)
    if not records:
        if any(args.out.glob("*/*.json")):
            complain([f"Nothing was measured. The results in {args.out} are of earlier runs."])
        return 2
    session.path.parent.mkdir(parents=True, exist_ok=True)
    try:
        failures = _measure(session, args.rounds)
    except KeyboardInterrupt:
        print(file=sys.stderr)
        if any(record.status != "waiting" for record in records):
            session.save(finished=False)
        _explain(records)
        complain(problems)
        print(f"Interrupted. What had finished is in {args.out}.", file=sys.stderr)
        raise
    session.save(finished=True)
    _print_results(session)
    _explain(records)
    counts = Counter(record.status for record in records)
    print(f"\n{', '.join(f'{n} {status}' for status, n in counts.items())}: {session.path}")
    print(f"They are filed under {session.origin}.", *session.origin.remarks, sep="\nNote: ")
    complain(problems + failures)
    return 2 if problems else 1 if failures or counts["failed"] or not counts["measured"] else 0


def _measure(session: Session, rounds: int | None) -> list[str]:
    """Whole rounds in turn, so that a busy moment on the machine spoils only one of a case's.

    Two rounds tell little on a noisy machine, so a short selection gets more.
    """
    count, failures, start = len(session.records), [], time.monotonic()
    for done in range(rounds or _MOST_ROUNDS):
        spent = time.monotonic() - start
        if not rounds and done >= _LEAST_ROUNDS and spent / done * (done + 1) > _SPARE_SECONDS:
            break
        session.close()
        for number, record in enumerate(session.records, 1):
            if record.status in ("waiting", "measured"):
                # The name comes first, so that it is on the screen if the driver hangs.
                progress = f"[round {done + 1}, {number}/{count}] {record.case} "
                print(progress, end="", file=sys.stderr, flush=True)
                session.measure(record)
                print(_best(record, since=-1), file=sys.stderr)
        if done < _LEAST_ROUNDS:
            failures = session.measure_peaks()
    return failures


def _print_results(session: Session) -> None:
    from plugrad._bench.facts import Facts, rates
    from plugrad._bench.report import number, percentage, printable

    def giga(rate: float | None) -> str:
        return "" if rate is None else number(rate / 1e9)

    rows = []
    for record in session.records:
        case, facts = record.case, record.facts or Facts()
        row = {"case": case.title, "device": case.device, "best": _best(record)}
        if record.status == "measured":
            seconds = min(map(min, record.rounds))
            flops, moved, share = rates(facts, seconds, case.dtype, session.peaks.get(case.device))
            row |= {"GFLOP/s": giga(flops), "GB/s": giga(moved)}
            row |= {"roofline": percentage(share), "route": facts.route}
            row["calls"] = ", ".join(f"{n} in {model}" for model, n in facts.models.items())
            row["arguments"] = printable(facts.arguments)
        rows.append(row)
    headers = [each for each in max(rows, key=len) if any(row.get(each) for row in rows)]
    print_table(headers, ([row.get(each, "") for each in headers] for row in rows))
    for device, peaks in session.peaks.items():
        limits = [f"{giga(rate)} GFLOP/s in {dtype}" for dtype, rate in peaks.flops.items()]
        if peaks.bandwidths:
            limits.append(f"{giga(peaks.bandwidth())} GB/s from memory")
            limits.append(f"{giga(peaks.bandwidth(0))} GB/s at best from a cache")
        print(f"\nThe limits of {device}: {', '.join(limits) or 'unknown'}.")


def _explain(records: Iterable[Record]) -> None:
    """Cases with one reason, as a model's passes often are, stand together above it."""
    alike: dict[str, list[str]] = {}
    for record in records:
        if record.status in ("failed", "skipped"):
            alike.setdefault(record.reason, []).append(f"{record.status.upper()} {record.case}")
    for reason, cases in alike.items():
        print("", *cases, sep="\n", end=f": {reason}\n")


def _best(record: Record, since: int = 0) -> str:
    from plugrad._bench.report import best

    return (
        best(record.case, record.rounds[since:]) if record.status == "measured" else record.status
    )

"""Measure what is installed, and store the results in asv's format."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from plugrad._cli._output import print_table
from plugrad._cli.bench.messages import complain

if TYPE_CHECKING:
    from plugrad._bench.session import Record


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", action="append", metavar="NAME", help="only this device; may be repeated")
    add("--op", action="append", metavar="NAME", help="only this op; may be repeated")
    add("--bench", action="append", metavar="REGEX", help="only benchmarks with a matching name")
    add("--full", action="store_true", help="every op and workload, not the default selection")
    add("--rounds", type=_count, default=2, metavar="N", help="processes for each case (2)")
    add("--machine", metavar="NAME", help="the machine's name in the results (its host name)")
    add("--out", type=Path, default="plugrad-results", metavar="DIR", help="(%(default)s)")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def run(args: argparse.Namespace) -> int:
    from plugrad._bench.commits import installed_commit
    from plugrad._bench.session import Session

    session = Session(args.out, installed_commit(), args.machine)
    problems = session.discover(
        args.device or (), args.op or (), full=args.full, patterns=args.bench or ()
    )
    records = session.records
    if not (records or problems):
        problems.append("No benchmark matches. Without --full or --op, only common ops have any.")
    complain(problems)
    if not records:
        return 2
    session.path.parent.mkdir(parents=True, exist_ok=True)
    # Whole rounds in turn, so that a busy moment on the machine spoils only one of a case's.
    queue = records * args.rounds
    try:
        for number, record in enumerate(queue, 1):
            # The name comes first, so that it is on the screen if the driver hangs.
            print(f"[{number}/{len(queue)}] {record.case} ", end="", file=sys.stderr, flush=True)
            session.measure(record)
            print(_best(record), file=sys.stderr)
    except KeyboardInterrupt:
        print(file=sys.stderr)
        _explain(records)
        complain(problems)
        print(f"Interrupted. What had finished is in {args.out}.", file=sys.stderr)
        raise
    session.save(finished=True)
    print_table(
        ["case", "device", "best"], ([r.case.title, r.case.device, _best(r)] for r in records)
    )
    _explain(records)
    counts = Counter(record.status for record in records)
    print(f"\n{', '.join(f'{n} {status}' for status, n in counts.items())}: {session.path}")
    complain(problems)
    return 2 if problems else 1 if counts["failed"] or not counts["measured"] else 0


def _explain(records: Iterable[Record]) -> None:
    for record in records:
        if record.status in ("failed", "skipped"):
            print(f"\n{record.status.upper()} {record.case}: {record.reason}")


def _best(record: Record) -> str:
    from plugrad._bench.report import best

    return best(record.case, record.rounds) if record.status == "measured" else record.status

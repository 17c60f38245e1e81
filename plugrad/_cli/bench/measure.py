"""Measure what is installed, and store the results in asv's format."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from plugrad._cli._output import print_table
from plugrad._cli.bench.messages import complain
from plugrad_core.types.errors import InvalidArgumentError

if TYPE_CHECKING:
    from plugrad._bench.session import Record, Session


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", action="append", metavar="NAME", help="only this device; may be repeated")
    add("--op", action="append", metavar="NAME", help="only this op; may be repeated")
    add("--dtype", action="append", metavar="NAME", help="only in this dtype; may be repeated")
    add(
        "--shape",
        action="append",
        metavar="SHAPES",
        help="the inputs of --op or --model, as in 128x512,512x64; may be repeated",
    )
    add("--attr", action="append", metavar="NAME=VALUE", help="an attribute of --op, with --shape")
    add(
        "--model",
        action="append",
        metavar="MODEL",
        help="FILE.onnx, FILE.py:FUNCTION or MODULE:FUNCTION, and each op call in it",
    )
    add("--kernels", action="store_true", help="each of a device's kernels, in each of its dtypes")
    add("--bench", action="append", metavar="REGEX", help="only benchmarks with a matching name")
    add("--full", action="store_true", help="every case; with --op, in every dtype")
    add("--rounds", type=_count, default=2, metavar="N", help="rounds, each in a new process (2)")
    add("--machine", metavar="NAME", help="the machine's name in the results (its host name)")
    add("--out", type=Path, default="plugrad-results", metavar="DIR", help="(%(default)s)")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


_IGNORED = {
    "full": ("kernels", "model", "shape"),
    "kernels": ("op", "model", "shape"),
}


def _refuse_idle_options(args: argparse.Namespace) -> None:
    for option, others in _IGNORED.items():
        for other in others:
            if getattr(args, option) and getattr(args, other):
                raise InvalidArgumentError(f"--{option} would be ignored with --{other}. Drop one.")
    if args.full and args.op and args.dtype:
        raise InvalidArgumentError("--full would be ignored with --op and --dtype. Drop one.")
    if args.shape and bool(args.op) == bool(args.model):
        raise InvalidArgumentError("--shape gives the inputs of either --op or --model. Give one.")
    if args.attr and not (args.op and args.shape):
        raise InvalidArgumentError("--attr would be ignored without --op and --shape.")


def run(args: argparse.Namespace) -> int:
    _refuse_idle_options(args)
    from plugrad._bench.commits import installed_commit
    from plugrad._bench.session import Session

    with closing(Session(args.out, installed_commit(), args.machine)) as session:
        return _run(session, args)


def _run(session: Session, args: argparse.Namespace) -> int:
    problems = session.discover(
        args.device or (),
        args.op or (),
        full=args.full,
        kernels=args.kernels,
        patterns=args.bench or (),
        dtypes=args.dtype or (),
        shapes=args.shape or (),
        attrs=args.attr or (),
        models=args.model or (),
    )
    records = session.records
    if not (records or problems):
        problems.append("No benchmark matches. Without --full or --op, only common ops have any.")
    complain(problems)
    if not records:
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
    complain(problems + failures)
    return 2 if problems else 1 if failures or counts["failed"] or not counts["measured"] else 0


def _measure(session: Session, rounds: int) -> list[str]:
    """Whole rounds in turn, so that a busy moment on the machine spoils only one of a case's."""
    count, failures = len(session.records), []
    for done in range(0, rounds * count, count):
        session.close()
        for number, record in enumerate(session.records, done + 1):
            # The name comes first, so that it is on the screen if the driver hangs.
            print(
                f"[{number}/{rounds * count}] {record.case} ", end="", file=sys.stderr, flush=True
            )
            session.measure(record)
            print(_best(record), file=sys.stderr)
        failures = session.measure_peaks()
    return failures


def _print_results(session: Session) -> None:
    from plugrad._bench.facts import Facts, rates
    from plugrad._bench.report import number, printable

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
            row |= {"roofline": "" if share is None else f"{share:.0%}", "route": facts.route}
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
    for record in records:
        if record.status in ("failed", "skipped"):
            print(f"\n{record.status.upper()} {record.case}: {record.reason}")


def _best(record: Record) -> str:
    from plugrad._bench.report import best

    return best(record.case, record.rounds) if record.status == "measured" else record.status

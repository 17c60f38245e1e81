"""Benchmark the installed ops and devices with asv, and compare or merge results.

The exit status is 0 if all is well, 1 if a benchmark fails or a comparison does not pass, and 2 if
a device, an op, a plugin, a pattern or a file is not what it should be.
"""

from __future__ import annotations

import argparse
import math
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from plugrad._cli._output import print_table
from plugrad_core.types.errors import InvalidArgumentError, NotFoundError

if TYPE_CHECKING:
    from plugrad._bench.comparison import Comparison
    from plugrad._bench.session import Record


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    about = "measure what is installed, and store the results in asv's format"
    add = actions.add_parser("run", help=about, description=about).add_argument
    add("--device", action="append", metavar="NAME", help="only this device; may be repeated")
    add("--op", action="append", metavar="NAME", help="only this op; may be repeated")
    add("--bench", action="append", metavar="REGEX", help="only benchmarks with a matching name")
    add("--full", action="store_true", help="every op and workload, not the default selection")
    add("--rounds", type=_count, default=2, metavar="N", help="processes for each case (2)")
    add("--machine", metavar="NAME", help="the machine's name in the results (its host name)")
    add("--out", type=Path, default="plugrad-results", metavar="DIR", help="(%(default)s)")

    about = "set results of different commits, devices or machines beside the first"
    add = actions.add_parser("compare", help=about, description=about).add_argument
    add("results", nargs="+", type=Path, metavar="RESULTS", help="a folder or a file of results")
    add("--html", type=Path, metavar="FILE", help="also write a page with plots")
    add(
        "--fail-above",
        type=_ratio,
        metavar="RATIO",
        help="exit with 1 if a case is slower than this, beyond the noise, or is missing",
    )

    about = "unite results from several machines, for `asv publish`"
    add = actions.add_parser("merge", help=about, description=about).add_argument
    add("results", nargs="+", type=Path, metavar="RESULTS", help="a folder or a file of results")
    add("--out", type=Path, required=True, metavar="DIR", help="what it holds already is kept")
    add("--commit", metavar="REV", help="the commit, in this repository, of results that name none")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _ratio(text: str) -> float:
    try:
        if 1 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a ratio of 1 or more, such as 1.2")


def run(args: argparse.Namespace) -> int:
    try:
        return {"run": _measure, "compare": _compare, "merge": _merge}[args.action](args)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InvalidArgumentError(
            f"{error}. Check the path, and that it may be written."
        ) from error


def _complain(problems: Iterable[str]) -> None:
    from plugrad._bench.report import printable

    sys.stdout.flush()
    for problem in problems:
        print(f"plugrad bench: {printable(problem)}", file=sys.stderr)


def _measure(args: argparse.Namespace) -> int:
    from plugrad._bench.commits import installed_commit
    from plugrad._bench.session import Session

    session = Session(args.out, installed_commit(), args.machine)
    problems = session.discover(
        args.device or (), args.op or (), full=args.full, patterns=args.bench or ()
    )
    records = session.records
    if not (records or problems):
        problems.append("No benchmark matches. Without --full or --op, only common ops have any.")
    _complain(problems)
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
        _complain(problems)
        print(f"Interrupted. What had finished is in {args.out}.", file=sys.stderr)
        raise
    session.save(finished=True)
    print_table(
        ["case", "device", "best"], ([r.case.title, r.case.device, _best(r)] for r in records)
    )
    _explain(records)
    counts = Counter(record.status for record in records)
    print(f"\n{', '.join(f'{n} {status}' for status, n in counts.items())}: {session.path}")
    _complain(problems)
    return 2 if problems else 1 if counts["failed"] or not counts["measured"] else 0


def _explain(records: Iterable[Record]) -> None:
    for record in records:
        if record.status in ("failed", "skipped"):
            print(f"\n{record.status.upper()} {record.case}: {record.reason}")


def _best(record: Record) -> str:
    from plugrad._bench.report import best

    return best(record.case, record.rounds) if record.status == "measured" else record.status


def _compare(args: argparse.Namespace) -> int:
    from plugrad._bench import page, storage
    from plugrad._bench.comparison import compare

    if args.html and storage.is_for_results(args.html):
        raise InvalidArgumentError(
            f"--html {args.html} names a file for results, not a page. Give a name such as r.html."
        )
    problems: list[str] = []
    first, *others = args.results
    runs = storage.read_runs(first, problems)
    damaged = bool(problems)
    runs += [run for path in others for run in storage.read_runs(path, problems)]
    if damaged and runs and runs[0].label != str(first):
        problems.append(f"Since {first} cannot be read in full, the baseline is {runs[0].label}.")
    comparisons = [compare(runs[0], run) for run in runs[1:] or runs]
    for each in comparisons:
        if each.baseline is each.other and not each.sections:
            problems.append(
                f"There is nothing to compare {each.other.label} with. In one folder only a case's "
                "newest result counts, so give the runs before and after separate --out folders."
            )
        elif not each.sections:
            problems.append(
                f"{each.baseline.label} and {each.other.label} have nothing in common: no op, "
                "pass, size and dtype was measured in both."
            )
        _print(each, args.fail_above)
    _complain(problems)
    if args.html:
        args.html.parent.mkdir(parents=True, exist_ok=True)
        text = page.render(comparisons, problems, args.fail_above)
        args.html.write_text(text, "utf-8", "backslashreplace")
    failed = any(
        each.failed or (args.fail_above and (each.missing or each.slower_than(args.fail_above)))
        for each in comparisons
    )
    return 2 if problems else int(failed)


def _print(comparison: Comparison, limit: float | None) -> None:
    from plugrad._bench import report
    from plugrad._bench.report import printable

    def table(headers: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
        print_table([*map(printable, headers)], ([*map(printable, row)] for row in rows))
        print()

    if differences := [line for line in comparison.conditions() if line[1] != line[2]]:
        table(["differs", comparison.baseline.label, comparison.other.label], differences)
    for section in comparison.sections:
        print(printable(report.heading(comparison, section)))
        table(report.HEADERS, map(report.cells, section.rows))
    for kind, text in report.findings(comparison, limit):
        print(f"{kind}: {printable(text)}")


def _merge(args: argparse.Namespace) -> int:
    from plugrad._bench.commits import find_commit
    from plugrad._bench.comparison import counted
    from plugrad._bench.merging import merge
    from plugrad._bench.report import printable

    commit = None
    if args.commit is not None and (commit := find_commit(Path(), args.commit)) is None:
        raise NotFoundError(f"{args.commit!r} is no commit of a git repository in this folder.")
    merged = merge(args.results, args.out, commit)
    for remark in dict.fromkeys(merged.remarks):
        print(f"Note: {printable(remark)}")
    print(f"Added {counted(merged.added, 'results file')} to {args.out}.")
    _complain(dict.fromkeys(merged.problems))
    return 2 if merged.problems else 0

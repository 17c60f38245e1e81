"""Set results of different commits, devices or machines beside the first."""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from plugrad._cli._output import print_table
from plugrad._cli.bench.messages import complain
from plugrad_core.types.errors import InvalidArgumentError

if TYPE_CHECKING:
    from plugrad._bench.comparison import Comparison


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", nargs="+", type=Path, metavar="RESULTS", help="a folder or a file of results")
    add("--html", type=Path, metavar="FILE", help="also write a page with plots")
    add(
        "--fail-above",
        type=_ratio,
        metavar="RATIO",
        help="exit with 1 if a case is slower than this, beyond the noise, or is missing",
    )


def _ratio(text: str) -> float:
    try:
        if 1 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a ratio of 1 or more, such as 1.2")


def run(args: argparse.Namespace) -> int:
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
    complain(problems)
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

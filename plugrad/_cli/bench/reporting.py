"""What `compare` and `check` share: their options for reports, and printing and writing those."""

from __future__ import annotations

import argparse
import math
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from plugrad._cli._output import print_table
from plugrad._cli.bench.messages import complain
from plugrad_core.types.errors import InvalidArgumentError

if TYPE_CHECKING:
    from plugrad._bench.comparison import Comparison
    from plugrad._bench.report import Report

_FORMS = {
    "html": "also write a page with plots",
    "json": "also write the report for programs",
    "markdown": "also write the report for a CI job's summary",
}


def add_arguments(parser: argparse.ArgumentParser, limit: float | None = None) -> None:
    parser.add_argument(
        "--fail-above",
        type=_ratio,
        default=limit,
        metavar="RATIO",
        help="exit with 1 if a case is slower than this, beyond the noise, or is missing"
        + f" ({limit})" * bool(limit),
    )
    for form, about in _FORMS.items():
        parser.add_argument(f"--{form}", type=Path, metavar="FILE", help=about)


def _ratio(text: str) -> float:
    try:
        if 1 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a ratio of 1 or more, such as 1.2")


def _files(args: argparse.Namespace) -> dict[str, Path]:
    return {form: path for form in _FORMS if (path := getattr(args, form))}


def check_files(args: argparse.Namespace, results: Collection[Path]) -> None:
    """Refuse, before any work, a report that would replace or spoil another file that matters."""
    from plugrad._bench.storage import is_for_results

    taken: dict[Path, str] = {}
    for form, path in _files(args).items():
        if is_for_results(path, results) or (form != "json" and path.suffix.lower() == ".json"):
            what = "page" if form == "html" else "report"
            raise InvalidArgumentError(
                f"--{form} {path} names a file for results, not a {what}. Give another name, "
                "outside the folders of results."
            )
        if path.is_dir() or any(each.exists() and not each.is_dir() for each in path.parents):
            raise InvalidArgumentError(f"--{form} {path} cannot name a file.")
        if (other := taken.setdefault(path.resolve(), form)) != form:
            raise InvalidArgumentError(f"--{other} and --{form} both name {path}.")


def deliver(report: Report, args: argparse.Namespace) -> int:
    """Print the report, write the files that are asked for, and return the exit status."""
    from plugrad._bench import json_report, markdown, page

    renderers = {"html": page.render, "json": json_report.render, "markdown": markdown.render}
    try:  # A reader who has seen enough, as `head` has, does not cost the files.
        for comparison in report.comparisons:
            _print(report, comparison)
        print(report.verdict)
        complain(report.problems)
    finally:
        for form, path in _files(args).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(renderers[form](report), "utf-8", "backslashreplace")
    return report.exit_status


def _print(report: Report, comparison: Comparison) -> None:
    from plugrad._bench.report import cells, groups, overall, printable

    def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        rows = [*rows]
        kept = [at for at in range(len(headers)) if any(row[at] for row in rows)]
        head, *body = ([printable(row[at]) for at in kept] for row in (headers, *rows))
        print_table(head, body)
        print()

    if differences := [each for each in comparison.conditions() if each.differs]:
        table(["differs", *comparison.names()], differences)
    for section in comparison.sections:
        print(printable(overall(comparison, section)))
        lines = ((cells(row), calls) for _, group in groups(section) for row, calls in group)
        table(
            ["case", *comparison.names(section), "ratio", "within", "", "ran", "arguments"],
            (
                [f"  {calls} x " * bool(calls) + said.title, *said[3:8], said.route, said.arguments]
                for said, calls in lines
            ),
        )
    for kind, text in report.findings(comparison):
        print(f"{kind}: {printable(text)}")

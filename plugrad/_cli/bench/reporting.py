"""What `compare` and `check` share: their options for reports, and printing and writing those."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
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


@contextmanager
def guard_files(args: argparse.Namespace, results: Collection[Path]) -> Iterator[None]:
    """Refuse a bad name for a report before any work, and leave no older report after an error."""
    from plugrad._bench.report import Report

    files: dict[str, Path] = {}
    faults = []
    for form, path in _files(args).items():
        try:
            _check_file(form, path, _files(args), results)
            files[form] = path
        except InvalidArgumentError as error:
            faults.append(str(error))
        except (OSError, RuntimeError) as error:  # The second is for a loop of links.
            faults.append(f"--{form} {path} cannot be written: {error}.")
    try:
        if faults:
            raise InvalidArgumentError(" ".join(dict.fromkeys(faults)))
        yield
    except BrokenPipeError:
        raise
    except (Exception, KeyboardInterrupt) as error:
        _write(Report([], [str(error) or type(error).__name__], args.fail_above), files)
        raise


def _check_file(
    form: str, path: Path, files: Mapping[str, Path], results: Collection[Path]
) -> None:
    """A report must not replace or spoil another file that matters."""
    from plugrad._bench.storage import is_for_results

    if is_for_results(path, results) or (form != "json" and path.suffix.lower() == ".json"):
        what = "page" if form == "html" else "report"
        raise InvalidArgumentError(
            f"--{form} {path} names a file for results, not a {what}. Give another name, "
            "outside the folders of results."
        )
    if path.is_dir() or any(each.exists() and not each.is_dir() for each in path.parents):
        raise InvalidArgumentError(f"--{form} {path} cannot name a file.")
    for other, file in files.items():
        if other != form and os.path.realpath(file) == os.path.realpath(path):
            both = " and --".join(sorted((form, other)))
            raise InvalidArgumentError(f"--{both} both name {os.path.normpath(path)}.")


def deliver(report: Report, args: argparse.Namespace) -> int:
    """Write the files that are asked for, print the report, and return the exit status."""
    # First, so that a reader who has seen enough, as `head` has, does not cost the files.
    report = _write(report, _files(args))
    for comparison in report.comparisons:
        _print(report, comparison)
    print(report.verdict)
    complain(report.problems)
    return report.exit_status


def _write(report: Report, files: Mapping[str, Path]) -> Report:
    """A file that cannot be written becomes a problem of the report, in all the others too."""
    from plugrad._bench import json_report, markdown, page

    renderers = {"html": page.render, "json": json_report.render, "markdown": markdown.render}
    for form, path in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(renderers[form](report), "utf-8", "backslashreplace")
        except OSError as error:
            problem = f"--{form} {path} cannot be written: {error.strerror}."
            others = {each: file for each, file in files.items() if each != form}
            return _write(replace(report, problems=[*report.problems, problem]), others)
    return report


def _print(report: Report, comparison: Comparison) -> None:
    from plugrad._bench.report import outline, overall, printable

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
        table(
            ["case", *comparison.names(section), "ratio", "within", "", "ran", "arguments"],
            (
                [said.title, *said[3:8], said.route, said.arguments]
                for said in outline(section, "  ")
            ),
        )
    for kind, text in report.findings(comparison):
        print(f"{kind}: {printable(text)}")

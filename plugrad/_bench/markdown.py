"""A report as GitHub's Markdown, for a CI job's summary or a comment on a pull request."""

import re
from collections.abc import Iterable, Iterator, Sequence

from plugrad._bench.comparison import Comparison, Row
from plugrad._bench.report import Cells, Report, cells, heading, outline, overall, printable

# Besides markup, what starts a link, a mention or an emoji.
_SPECIAL = re.compile(r"[\\`*_\[\]<>&|~$#@]|:(?=//|[\w+-]+:)|(?<=www)\.", re.IGNORECASE)


def render(report: Report) -> str:
    blocks = [f"## {_text(report.verdict)}", _list(("PROBLEM", each) for each in report.problems)]
    for comparison in report.comparisons:
        blocks += _comparison(report, comparison)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _text(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", printable(" ".join(text.split())))


def _list(findings: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- **{kind}:** {_text(text)}" for kind, text in findings)


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]], figures: range = range(0)) -> str:
    """Columns that no row fills are left out."""
    rows = [*rows]
    kept = [at for at in range(len(headers)) if any(row[at] for row in rows)]
    lines = [[_text(row[at]) for at in kept] for row in (headers, *rows)]
    lines.insert(1, ["---:" if at in figures else "---" for at in kept])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _cases(names: tuple[str, str], rows: Iterable[Cells]) -> str:
    headers = ["case", "arguments", "ran", *names, "ratio", "within", "change"]
    headers += ["GFLOP/s", "GB/s", "roofline"]
    return _table(headers, rows, range(3, 11))


def _comparison(report: Report, comparison: Comparison) -> Iterator[str]:
    names, largest = comparison.names(), report.largest_changes(comparison)
    yield f"### {_text(heading(comparison))}"
    if largest:
        yield "The largest changes:"
        yield _cases(names, (_in_full(comparison, row) for row in largest))
    yield _list(report.findings(comparison, largest))
    yield _table(["differs", *names], (each for each in comparison.conditions() if each.differs))
    for section in comparison.sections:
        yield f"Overall, {_text(overall(comparison, section))}"
        yield "<details><summary>Every case</summary>"
        yield _cases(comparison.names(section), outline(section, "↳ "))
        yield "</details>"


def _in_full(comparison: Comparison, row: Row) -> Cells:
    device = f" on {row.case.device}" * (len(comparison.sections) > 1)
    models = f", in {' and '.join(row.facts.models)}" if row.facts.models else ""
    said = cells(row)
    return said._replace(title=f"{said.title}{device}{models}")

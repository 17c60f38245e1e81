"""Puts comparisons into words: the verdict, and what every form of the report shares."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Literal, NamedTuple

from plugrad._bench.comparison import Comparison, Row, Section, counted, describe, title
from plugrad._bench.judge import DEFAULT_LIMIT
from plugrad._bench.suite.cases import Case

_LARGEST_CHANGES = 10
_SCALES = {
    "seconds": ((1, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")),
    "bytes": ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")),
}
_WORDS = {
    "seconds": {"worse": "slower", "better": "faster", "": ""},
    "bytes": {"worse": "larger", "better": "smaller", "": ""},
}


def number(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def quantity(value: float, unit: str) -> str:
    scale, symbol = next((each for each in _SCALES[unit] if value >= each[0]), _SCALES[unit][-1])
    return f"{number(value / scale)} {symbol}"


def percentage(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}" if share >= 0.01 else "<1%"


def best(case: Case, rounds: Iterable[Iterable[float]]) -> str:
    return quantity(min(map(min, rounds)), case.unit) + " (on the host)" * case.on_host


class Cells(NamedTuple):
    """A row in words. `route`, and the rates, show both sides where they differ."""

    title: str
    arguments: str
    route: str
    before: str
    after: str
    ratio: str
    interval: str
    change: str
    gflops: str
    gbytes: str
    share: str


def cells(row: Row) -> Cells:
    old, new = row.before, row.after
    flops, moved, share = new.rates
    return Cells(
        title(row.case, row.facts),
        row.facts.arguments,
        " to ".join(dict.fromkeys(filter(None, (old.route, new.route)))),
        quantity(old.value, row.case.unit),
        quantity(new.value, row.case.unit),
        number(row.ratio.value),
        f"{number(row.ratio.low)} to {number(row.ratio.high)}",
        _WORDS[row.case.unit][row.ratio.change],
        number(flops / 1e9) if flops else "",
        number(moved / 1e9) if moved else "",
        percentage(share),
    )


def heading(comparison: Comparison, section: Section | None = None) -> str:
    before, after = comparison.names(section)
    device = f", on {section.after}" if section and section.before == section.after else ""
    return f"{after} against {before}{device}"


class Line(NamedTuple):
    """A row of a table. If it is a call of the model above it, `calls` says how many there are."""

    row: Row
    calls: int = 0


def groups(section: Section) -> Iterator[tuple[str, list[Line]]]:
    """Each model's name and lines, and last, with no name, all other cases, worst first.

    A model's own cases come first. Its calls follow, by the time that they add to it.
    """
    rest = section.rows
    for model in sorted({model for row in section.rows for model in row.facts.models}):
        whole = [row for row in section.rows if _is_whole_model(row, model)]
        calls = [Line(r, r.facts.models[model]) for r in section.rows if model in r.facts.models]
        calls.sort(key=_blame)
        yield model, [*map(Line, whole), *calls]
        rest = [row for row in rest if not row.facts.models and not _is_whole_model(row, model)]
    if rest:
        yield "", [*map(Line, sorted(rest, key=lambda row: -row.ratio.value))]


def outline(section: Section, indent: str) -> Iterator[Cells]:
    """`groups` as one table. A model that has no row of its own gets one with just its name."""
    for model, lines in groups(section):
        if lines[0].calls:
            yield Cells(f"The model {model}", *[""] * (len(Cells._fields) - 1))
        for row, calls in lines:
            said = cells(row)
            yield said._replace(title=f"{indent}{calls} x {said.title}") if calls else said


def _blame(line: Line) -> tuple[int, float]:
    """Calls that are surely slower, then those that are surely faster, then the longest."""
    ratio = line.row.ratio
    seconds = abs(ratio.new - ratio.old) if ratio.change else ratio.new
    return ("worse", "better", "").index(ratio.change), -line.calls * seconds


def _is_whole_model(row: Row, model: str) -> bool:
    """A model that was measured on several inputs has them in its name, as in `f(float32[8])`."""
    name, _, inputs = model.partition("(")
    if row.case.subject != name or row.facts.models or "~" not in row.case.size:
        return False
    shapes = [tuple(map(int, re.findall(r"\d{1,30}", s))) for s in re.findall(r"\[(.*?)\]", inputs)]
    has_dtype = "float" not in inputs or bool(re.search(rf"\b{row.case.dtype}\b", inputs))
    return not inputs or (has_dtype and shapes == [*row.facts.shapes])


Status = Literal["incomplete", "failed", "unclear", "passed", "compared"]


@dataclass(frozen=True)
class Report:
    """`problems` are faults of the input. With no `limit`, only a failed benchmark fails it."""

    comparisons: Sequence[Comparison]
    problems: Sequence[str] = ()
    limit: float | None = None

    def over_limit(self, comparison: Comparison) -> list[Row]:
        rows = [row for row in comparison.judged if self.limit and row.ratio.exceeds(self.limit)]
        return sorted(rows, key=lambda row: -row.ratio.value)

    def unclear(self, comparison: Comparison) -> list[Row]:
        limit = self.limit or DEFAULT_LIMIT
        rows = (row for row in comparison.judged if row.ratio.is_unclear(limit))
        return [row for row in rows if self.limit or not row.ratio.change]

    @property
    def status(self) -> Status:
        each = self.comparisons
        if self.problems or not each:
            return "incomplete"
        if any(c.failed or (self.limit and (c.missing or self.over_limit(c))) for c in each):
            return "failed"
        if self.limit is None:
            return "compared"
        return "unclear" if any(self.unclear(c) or c.uncompared for c in each) else "passed"

    @property
    def exit_status(self) -> int:
        return {"incomplete": 2, "failed": 1}.get(self.status, 0)

    @property
    def verdict(self) -> str:
        """The whole report in one line."""
        rows = [row for c in self.comparisons for s in c.sections for row in s.rows]
        judged = sum(len(c.judged) for c in self.comparisons)
        changes = [_WORDS[row.case.unit][row.ratio.change] for row in rows]
        if self.limit:
            over = sum(len(self.over_limit(c)) for c in self.comparisons)
            main = f"{over or 'none'} of {counted(judged, 'case')} over the limit of {self.limit:g}"
        else:
            words = [word for unit in _WORDS.values() for word in unit.values() if word]
            counts = [f"{changes.count(word)} {word}" for word in words if word in changes]
            main = ", ".join(counts) or "none differs beyond the noise"
        extras = {
            "failed": sum(len(c.failed) for c in self.comparisons),
            "missing": sum(len(c.missing) for c in self.comparisons),
            "not compared": sum(len(c.uncompared) for c in self.comparisons),
            "too noisy to judge": sum(len(self.unclear(c)) for c in self.comparisons),
        }
        parts = [main if rows else "nothing was compared"]
        parts += [f"{count} {what}" for what, count in extras.items() if count]
        opening = {"unclear": "Passed, with doubts"}.get(self.status, self.status.capitalize())
        opening += f" {counted(len(rows), 'case')}" * (self.status == "compared")
        return f"{opening}: {'; '.join(parts)}."

    def largest_changes(self, comparison: Comparison) -> list[Row]:
        """Those beyond the noise. What fails the report comes first."""
        over = self.over_limit(comparison)
        rows = [row for s in comparison.sections for row in s.rows if row.ratio.change]
        rows.sort(key=lambda row: (row not in over, -abs(math.log(row.ratio.value))))
        return rows[:_LARGEST_CHANGES]

    def findings(
        self, comparison: Comparison, shown: Sequence[Row] = ()
    ) -> Iterator[tuple[str, str]]:
        """What a reader must not miss, but for the rows that are `shown`, each with its kind.

        Kinds in capitals count against the run.
        """
        for row in self.over_limit(comparison):
            if row not in shown:
                yield cells(row).change.upper(), _in_words(row)
        yield from (("FAILED", each) for each in comparison.failed)
        yield from (("MISSING", each) for each in comparison.missing)
        yield from (("Too noisy to judge", _in_words(row)) for row in self.unclear(comparison))
        yield from (("Not compared", each) for each in comparison.uncompared)
        yield from (("Note", each) for each in comparison.remarks)


def _in_words(row: Row) -> str:
    said = cells(row)
    figures = f"{said.before} to {said.after}, a ratio of {said.ratio} ({said.interval})"
    return f"{describe(row.case, row.facts)}: {figures}"


def overall(comparison: Comparison, section: Section) -> str:
    """One figure for a section's times."""
    ratios = [row.ratio.value for row in section.rows if row.case.unit == "seconds"]
    if not ratios:
        return f"{heading(comparison, section)}."
    mean = f"{number(geometric_mean(ratios))} times as long"
    of = f", in the geometric mean of {len(ratios)} cases" * (len(ratios) > 1)
    return f"{heading(comparison, section)}: {mean}{of}."


def printable(text: str) -> str:
    """A results file may come from anyone, and must not send commands to the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)

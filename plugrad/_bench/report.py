"""Puts a comparison into words, for the terminal and for the page."""

from collections.abc import Iterable, Iterator

from plugrad._bench.comparison import Comparison, Row, Section
from plugrad._bench.suite.cases import Case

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


def best(case: Case, rounds: Iterable[Iterable[float]]) -> str:
    return _placed(case, min(map(min, rounds)))


def _placed(case: Case, value: float) -> str:
    return quantity(value, case.unit) + " (on the host)" * case.on_host


def heading(comparison: Comparison, section: Section) -> str:
    return (
        f"{section.after} in {comparison.other.label}, "
        f"over {section.before} in {comparison.baseline.label}"
    )


HEADERS = ("case", "before", "after", "ratio", "within", "")


def cells(row: Row) -> list[str]:
    low, high = row.interval
    return [
        row.after.title,
        _placed(row.before, row.old.value),
        _placed(row.after, row.new.value),
        number(row.ratio),
        f"{number(low)} to {number(high)}",
        _WORDS[row.after.unit][row.change],
    ]


def findings(comparison: Comparison, limit: float | None) -> Iterator[tuple[str, str]]:
    """What a reader must not miss, each with its kind. Kinds in capitals count against the run."""
    for row in comparison.slower_than(limit) if limit else ():
        _, old, new, ratio, interval, word = cells(row)
        yield word.upper(), f"{row.after}: {old} to {new}, a ratio of {ratio} ({interval})"
    yield from (("FAILED", each) for each in comparison.failed)
    yield from (("MISSING", each) for each in comparison.missing)
    yield from (("Note", each) for each in comparison.remarks)


def printable(text: str) -> str:
    """A results file may come from anyone, and must not send commands to the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)

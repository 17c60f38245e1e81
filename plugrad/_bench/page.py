"""Comparisons as one HTML page, with inline plots, no script and nothing to fetch."""

import math
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from plugrad._bench import report
from plugrad._bench.comparison import Comparison, Row, Section

_WIDTH, _MARGIN = 340, 22

_STYLE = """
:root { color-scheme: light dark; --rule: #8884; --worse: #d9480f; --better: #1c7ed6; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 72rem; margin: auto; padding: 1rem; }
h2, h3, li, .conditions td { overflow-wrap: anywhere; }
h2 { margin-top: 2.5rem; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0 .6rem; text-align: left; border-bottom: 1px solid var(--rule); }
.conditions td, .conditions th { padding-block: .15rem; }
.ratios td { white-space: nowrap; }
.ratios :is(td, th):nth-child(n+2):nth-child(-n+5) { text-align: right; }
.differs { font-weight: 600; background: #fab00526; }
svg { display: block; fill: #868e96; stroke: #868e96; }
svg text { fill: currentColor; stroke: none; font-size: 12px; text-anchor: middle; }
svg .one { stroke: #868e96; }
svg .grid { stroke: var(--rule); }
.worse svg { fill: var(--worse); stroke: var(--worse); }
.better svg { fill: var(--better); stroke: var(--better); }
.worse td:nth-child(6), .alarm { color: var(--worse); }
.better td:nth-child(6) { color: var(--better); }
"""


def render(comparisons: Sequence[Comparison], problems: Sequence[str], limit: float | None) -> str:
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">',
        f"<title>plugrad benchmarks</title><style>{_STYLE}</style></head><body>",
        "<h1>plugrad benchmarks</h1>",
        "<p>A ratio above 1 is slower, or larger, than the baseline. A bar spans the ratio's "
        "uncertainty, and is grey if the noise can explain the difference.</p>",
        _list(("PROBLEM", problem) for problem in problems),
    ]
    for comparison in comparisons:
        labels = escape(comparison.baseline.label), escape(comparison.other.label)
        parts.append(f"<h2>{labels[1]} against {labels[0]}</h2>")
        parts.append(_list(report.findings(comparison, limit)))
        parts.append(
            '<table class="conditions"><tr><th></th><th>{}</th><th>{}</th>'.format(*labels)
        )
        for line in comparison.conditions():
            kind = "same" if line[1] == line[2] else "differs"
            parts.append(f'<tr class="{kind}">{_cells("td", line)}</tr>')
        parts.append("</table>")
        for section in comparison.sections:
            parts += _section(comparison, section)
    return "\n".join([*parts, "</body></html>\n"])


def _cells(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _list(findings: Iterable[tuple[str, str]]) -> str:
    items = "".join(
        f'<li><b class="{"alarm" if kind.isupper() else "note"}">{kind}</b> {escape(text)}</li>'
        for kind, text in findings
    )
    return f"<ul>{items}</ul>" if items else ""


class _Axis:
    """A logarithmic scale that has room for 1 and for every row's interval."""

    def __init__(self, rows: Sequence[Row]) -> None:
        powers = [math.log2(end) for row in rows for end in row.interval]
        low, high = min(-1, math.floor(min(powers))), max(1, math.ceil(max(powers)))
        step = math.ceil((high - low) / 7)
        self._low, self._high = low, high
        self.ticks = [2.0**power for power in range(low, high + 1) if power % step == 0]

    def x(self, ratio: float) -> str:
        share = (math.log2(ratio) - self._low) / (self._high - self._low)
        return f"{_MARGIN + share * (_WIDTH - 2 * _MARGIN):.1f}"


def _section(comparison: Comparison, section: Section) -> Iterator[str]:
    axis = _Axis(section.rows)
    labels = "".join(
        f'<text x="{axis.x(tick)}" y="17">{f"{tick:g}" if tick >= 1 else f"1/{1 / tick:g}"}</text>'
        for tick in axis.ticks
    )
    grid = "".join(
        f'<path class="{"one" if tick == 1 else "grid"}" d="M{axis.x(tick)} 0v26"/>'
        for tick in axis.ticks
    )
    yield f"<h3>{escape(report.heading(comparison, section))}</h3>"
    yield '<div class="wide"><table class="ratios">'
    yield f"<tr>{_cells('th', report.HEADERS)}<th>{_svg(labels)}</th></tr>"
    for row in sorted(section.rows, key=lambda row: -row.ratio):
        low, high = map(axis.x, row.interval)
        bar = f'<path d="M{low} 13H{high}" stroke-width="3"/>'
        dot = f'<circle cx="{axis.x(row.ratio)}" cy="13" r="3.5"/>'
        plot = f"<td>{_svg(grid + bar + dot)}</td>"
        yield f'<tr class="{row.change}">{_cells("td", report.cells(row))}{plot}</tr>'
    yield "</table></div>"


def _svg(content: str) -> str:
    return f'<svg width="{_WIDTH}" height="26" aria-hidden="true">{content}</svg>'

"""The page's plots, as inline SVG: a ratio with its interval, and a device's roofline."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from plugrad._bench.comparison import Row, Side, describe
from plugrad._bench.facts import Peaks
from plugrad._bench.report import number

_BAR_WIDTH, _BAR_MARGIN = 200, 16
_WIDTH, _HEIGHT = 440, 310
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 424, 12, 266
_MOST_LABELS = 6


class _Scale(NamedTuple):
    """A logarithmic axis, from `base ** low` at `start` to `base ** high` at `end`."""

    base: float
    low: int
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        share = (math.log(value, self.base) - self.low) / (self.high - self.low)
        return round(self.start + min(max(share, 0), 1) * (self.end - self.start), 1)

    def ticks(self, most: int) -> list[float]:
        step = math.ceil((self.high - self.low) / most)
        powers = range(self.low, math.floor(self.high) + 1)
        return [self.base**power for power in powers if power % step == 0]


def _scale(base: float, values: Sequence[float], start: float, end: float) -> _Scale:
    powers = [math.log(value, base) for value in values]
    low = math.floor(min(powers))
    return _Scale(base, low, max(math.ceil(max(powers)), low + 1), start, end)


class RatioBars:
    """One axis for a table's ratios. An interval that is too long for it is cut off."""

    def __init__(self, rows: Sequence[Row]) -> None:
        ratios = [0.5, 2, *(row.ratio.value for row in rows)]
        self._x = _scale(2.0, ratios, _BAR_MARGIN, _BAR_WIDTH - _BAR_MARGIN)

    def axis(self) -> str:
        names = {t: f"{t:g}" if t >= 1 else f"1/{1 / t:g}" for t in self._x.ticks(4)}
        return self._svg([f'<text x="{self._x(t)}" y="17">{n}</text>' for t, n in names.items()])

    def bar(self, row: Row) -> str:
        x, ratio = self._x, row.ratio
        parts = [
            f'<path class="{"one" if t == 1 else "grid"}" d="M{x(t)} 0v24"/>' for t in x.ticks(4)
        ]
        parts.append(f'<path d="M{x(ratio.low)} 12H{x(ratio.high)}" stroke-width="3"/>')
        return self._svg([*parts, f'<circle cx="{x(ratio.value)}" cy="12" r="3.5"/>'])

    @staticmethod
    def _svg(parts: Sequence[str]) -> str:
        return f'<svg width="{_BAR_WIDTH}" height="24" aria-hidden="true">{"".join(parts)}</svg>'


def point(side: Side) -> tuple[float, float] | None:
    """Operations a byte and GFLOP/s, if the work has both and was done on the device."""
    flops, moved, _ = side.rates
    return (flops / moved, flops / 1e9) if flops and moved and side.route != "host" else None


def roofline(rows: Sequence[Row], dtype: str, before: Peaks | None, after: Peaks) -> str:
    """`rows` have a `point` after. The roof is that of `after`, and of `before` if it is given."""
    roofs = [(kind, p) for kind, p in (("old", before), ("new", after)) if p and has_roof(p, dtype)]
    points = [found for row in rows for side in (row.before, row.after) if (found := point(side))]
    ridges = [peaks.flops[dtype] / peaks.bandwidths[-1][1] for _, peaks in roofs]
    tops = [2 * peaks.flops[dtype] / 1e9 for _, peaks in roofs]
    across = [*(each / 3 for each in ridges), *(2 * each for each in ridges)]
    x = _scale(
        10.0, across + [a * margin for a, _ in points for margin in (0.9, 1.1)], _LEFT, _RIGHT
    )
    y = _scale(10.0, tops + [b * margin for _, b in points for margin in (0.8, 1.2)], _BOTTOM, _TOP)
    highest = max(tops + [1.3 * rate for _, rate in points])
    y = y._replace(high=max(math.log10(highest), y.low + 1))  # No empty decade above the roof.
    parts = [*_axes(x, y)]
    for kind, peaks in roofs:
        memory, cache = peaks.bandwidth(), peaks.bandwidth(0)
        parts.append(_roof(x, y, peaks.flops[dtype], memory or 1, f"roof {kind}"))
        if kind == "new" and cache != memory:
            parts.append(_roof(x, y, peaks.flops[dtype], cache or 1, "roof new cache"))
    for row in sorted(rows, key=lambda row: bool(row.ratio.change)):
        parts.append(_marks(row, x, y))
    parts += _labels(rows, x, y)
    size = f'viewBox="0 0 {_WIDTH} {_HEIGHT}"'
    about = f'role="img" aria-label="The roofline in {escape(dtype)}"'
    return f'<svg class="roofline" {size} {about}>{"".join(parts)}</svg>'


def has_roof(peaks: Peaks, dtype: str) -> bool:
    return dtype in peaks.flops and bool(peaks.bandwidths)


def _axes(x: _Scale, y: _Scale) -> Iterator[str]:
    for tick in x.ticks(6):
        yield f'<path class="grid" d="M{x(tick)} {_TOP}V{_BOTTOM}"/>'
        yield f'<text x="{x(tick)}" y="{_BOTTOM + 17}">{tick:g}</text>'
    for tick in y.ticks(6):
        yield f'<path class="grid" d="M{_LEFT} {y(tick)}H{_RIGHT}"/>'
        yield f'<text class="end" x="{_LEFT - 6}" y="{y(tick) + 4}">{tick:g}</text>'
    yield f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 6}">operations per byte</text>'
    yield f'<text transform="translate(12 {(_TOP + _BOTTOM) / 2}) rotate(-90)">GFLOP/s</text>'


def _roof(x: _Scale, y: _Scale, flops: float, bandwidth: float, kind: str) -> str:
    """It starts where the slope enters the plot: at its left edge, or at its foot."""
    start = max(x.base**x.low, y.base**y.low * 1e9 / bandwidth)
    corners = sorted({start, max(start, flops / bandwidth), x.base**x.high})
    line = " ".join(f"{x(each)},{y(min(flops, each * bandwidth) / 1e9)}" for each in corners)
    return f'<polyline class="{kind}" points="{line}"/>'


def _marks(row: Row, x: _Scale, y: _Scale) -> str:
    """A ring for the baseline, joined to a dot for the other side."""
    old, new = (p and (x(p[0]), y(p[1])) for p in (point(row.before), point(row.after)))
    assert new
    rates = " to ".join(number(p[1]) for side in (row.before, row.after) if (p := point(side)))
    parts = [f"<title>{escape(describe(row.case, row.facts))}: {rates} GFLOP/s</title>"]
    if old:
        parts.append(f'<path d="M{old[0]} {old[1]}L{new[0]} {new[1]}"/>')
        parts.append(f'<circle class="ring" cx="{old[0]}" cy="{old[1]}" r="3.5"/>')
    parts.append(f'<circle cx="{new[0]}" cy="{new[1]}" r="3.5"/>')
    return f'<g class="{row.ratio.change}">{"".join(parts)}</g>'


def _labels(rows: Sequence[Row], x: _Scale, y: _Scale) -> Iterator[str]:
    """Names for the largest changes and then the longest cases, where they cover nothing."""

    def rank(row: Row) -> tuple[float, float]:
        return -abs(math.log(row.ratio.value)) * bool(row.ratio.change), -row.after.value

    dots = [(row, x(p[0]), y(p[1])) for row in sorted(rows, key=rank) if (p := point(row.after))]
    taken = [(across - 3, across + 3, down) for _, across, down in dots]
    for row, across, down in dots:
        text = f"{row.case.subject[:24]} {row.case.phase.replace('_', ' ')[:24]}"
        width = 6.6 * len(text)
        for anchor, left in (("start", across + 8), ("end", across - 8 - width)):
            is_free = all(abs(down - d) > 10 or left > b or left + width < a for a, b, d in taken)
            if is_free and _LEFT < left < _WIDTH - width and len(taken) < len(dots) + _MOST_LABELS:
                taken.append((left, left + width, down))
                place = f'x="{left + width * (anchor == "end"):.0f}" y="{down + 4:.0f}"'
                yield f'<text class="label {anchor}" {place}>{escape(text)}</text>'
                break

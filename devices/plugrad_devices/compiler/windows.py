"""Convolution and pooling, with their gradients, over any number of spatial axes.

An image is (batch, places..., channels), and its windows are a view of a padded copy of it:
(batch, places..., taps..., channels). A gradient for the image slides over the output's gradient
instead, once for each phase of the stride, so that no zeros are multiplied.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from plugrad_core.extend import Call, dtypes
from plugrad_devices.compiler import formulas, values
from plugrad_devices.compiler.affine import Shape, row_major
from plugrad_devices.compiler.contraction import FEWEST, contract
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.compiler.formulas import apply, cast, reduce_window, widened
from plugrad_devices.compiler.values import Iota, Value, full, reshape

_MOST_TAPS = 256  # The edges of an image take about one product for each.


class _Slide(NamedTuple):
    """Along one axis, tap `t` of place `p` meets element `start + p * stride + t * dilation`."""

    start: int
    places: int
    stride: int
    taps: int
    dilation: int

    @property
    def reach(self) -> tuple[int, int]:
        """The first element that it meets, and the one after the last."""
        span = (self.taps - 1) * self.dilation
        last = self.start + (self.places - 1) * self.stride + max(span, 0)
        return self.start + min(span, 0), last + 1


def _slides(call: Call, output: Shape, taps: Shape) -> list[_Slide]:
    attrs, rank = call.attrs, len(output) - 2
    dilations = attrs.get("dilations", (1,) * rank)
    return [
        _Slide(-attrs["padding"][i][0], output[i + 1], attrs["strides"][i], taps[i], dilations[i])
        for i in range(rank)
    ]


def _padded(x: Value, reaches: Sequence[tuple[int, int]], number: float) -> tuple[Value, Shape]:
    """`x` with all that is reached, and where its own first element is."""
    widths = {
        axis: (max(-low, 0), max(high - x.shape[axis], 0))
        for axis, (low, high) in enumerate(reaches, 1)
    }
    return values.pad(x, widths, number), tuple([before for before, _ in widths.values()])


def _view(padded: Value, origin: Shape, slides: Sequence[_Slide]) -> Value:
    batch, *steps, channel = row_major(padded.shape)
    pairs = [*zip(slides, steps, strict=True)]
    shape = [
        padded.shape[0],
        *(s.places for s in slides),
        *(s.taps for s in slides),
        padded.shape[-1],
    ]
    strides = [
        batch,
        *(s.stride * n for s, n in pairs),
        *(s.dilation * n for s, n in pairs),
        channel,
    ]
    offset = sum((s.start + first) * n for (s, n), first in zip(pairs, origin, strict=True))
    return values.view(padded, shape, strides, offset)


def _windows(x: Value, slides: Sequence[_Slide], number: float = 0) -> Value:
    return _view(*_padded(x, [slide.reach for slide in slides], number), slides)


def _taps_axes(slides: Sequence[_Slide]) -> list[int]:
    return [*range(1 + len(slides), 1 + 2 * len(slides))]


def _by_group(windows: Value, groups: int) -> Value:
    """With (channels of a group, groups, 1) for its last axis."""
    *rest, channels = windows.shape
    split = reshape(windows, [*rest, groups, channels // groups, 1])
    return values.transpose(split, [*range(len(rest)), len(rest) + 1, len(rest), len(rest) + 2])


def _convolve(windows: Value, filter: Value, dialect: Dialect, window: bool = True) -> Value:
    """`filter` is (taps..., channels of a group, groups, outputs of a group)."""
    rank = len(filter.shape) - 3
    filter, axes = reshape(filter, (1,) * (1 + rank) + filter.shape), range(1 + rank, 2 + 2 * rank)
    y = contract(_by_group(windows, filter.shape[-2]), filter, axes, dialect, window)
    return reshape(y, [*windows.shape[: 1 + rank], math.prod(filter.shape[-2:])])


def _grouped_filter(filter: Value, channels: int) -> Value:
    groups = channels // filter.shape[-2]
    return reshape(widened(filter), [*filter.shape[:-1], groups, filter.shape[-1] // groups])


def convolution(call: Call, dialect: Dialect, x: Value, filter: Value) -> Value:
    windows = _windows(widened(x), _slides(call, call.outputs[0].shape, filter.shape))
    return cast(_convolve(windows, _grouped_filter(filter, x.shape[-1]), dialect), x.dtype)


def filter_gradient(call: Call, dialect: Dialect, x: Value, g: Value) -> Value:
    shape, dtype = call.outputs[0]
    slides, groups = _slides(call, g.shape, shape), x.shape[-1] // shape[-2]
    g = reshape(widened(g), [*g.shape[:-1], *[1] * (len(slides) + 1), groups, shape[-1] // groups])
    windows = _by_group(_windows(widened(x), slides), groups)
    return cast(reshape(contract(windows, g, range(1 + len(slides)), dialect), shape), dtype)


def _phases(slide: _Slide, size: int) -> list[tuple[range, _Slide]]:
    """For each remainder of an element's index by the stride: the taps that meet such elements,
    and the places from which they do."""
    common, found = math.gcd(slide.stride, slide.dilation), []
    for phase in range(min(slide.stride, size)):
        gaps = [phase - slide.start - tap * slide.dilation for tap in range(slide.taps)]
        first = next((tap for tap, gap in enumerate(gaps) if not gap % slide.stride), slide.taps)
        taps = range(first, slide.taps, slide.stride // common)
        start = gaps[first] // slide.stride if taps else 0
        back = _Slide(start, -(-size // slide.stride), 1, len(taps), -slide.dilation // common)
        found.append((taps, back))
    return found


def _runs(taps: range, back: _Slide, size: int) -> list[tuple[range, _Slide]]:
    """A phase cut into runs of places, each with only the taps that meet one of `size` elements."""
    starts = [back.start + tap * back.dilation for tap in range(back.taps)]
    cuts = {cut for start in starts for cut in (-start, size - start) if 0 < cut < back.places}
    found = []
    for low, high in pairwise([0, *sorted(cuts), back.places]):
        met = [tap for tap, start in enumerate(starts) if 0 <= start + low < size]
        first = met[0] if met else 0
        start = back.start + low + first * back.dilation
        own = back._replace(start=start, places=high - low, taps=len(met))
        found.append((taps[first : first + len(met)], own))
    return found


def _transposed(
    shape: Shape,
    slides: Sequence[_Slide],
    outputs: Sequence[Value],
    combine: Callable[..., Value],
    pads: bool = True,
) -> Value:
    """An image of `shape`, whose elements are `combine(taps by axis, *windows of outputs)`.

    Unless it `pads` the outputs with zeros, its edges have smaller windows of their own.
    """
    phases = [
        [[each] if pads else _runs(*each, slide.places) for each in _phases(slide, size)]
        for slide, size in zip(slides, shape[1:], strict=False)
    ]
    reaches = [
        [b.reach for runs in each for taps, b in runs if taps] or [(0, 0)] for each in phases
    ]
    widest = [(min(low for low, _ in each), max(high for _, high in each)) for each in reaches]
    padded = [_padded(each, widest, 0) for each in outputs]

    def part(*chosen: tuple[range, _Slide]) -> Value:
        if (axis := len(chosen) + 1) <= len(slides):
            each = [
                values.concat([part(*chosen, run) for run in runs], axis)
                for runs in phases[axis - 1]
            ]
            return values.sliced(values.interleave(each, axis), {axis: range(shape[axis])})
        taps, backs = zip(*chosen, strict=True)
        own = [shape[0], *(back.places for back in backs), shape[-1]]
        if not all(taps):
            return full(own, 0, outputs[0].dtype)
        return reshape(combine(dict(enumerate(taps)), *(_view(*p, backs) for p in padded)), own)

    return part()


def input_gradient(call: Call, dialect: Dialect, filter: Value, g: Value) -> Value:
    """No weight may meet a zero beyond the edge of `g`: an infinite one would give NaN there. So
    a product leaves such taps out, and where the channels are too few for one they are masked."""
    shape, dtype = call.outputs[0]
    slides = _slides(call, g.shape, filter.shape)
    rank, grouped = len(slides), _grouped_filter(filter, shape[-1])
    flipped = values.transpose(grouped, [*range(rank), rank + 2, rank + 1, rank])

    def product(taps: dict[int, range], windows: Value) -> Value:
        return _convolve(windows, values.sliced(flipped, taps), dialect, window=False)

    def masked(taps: dict[int, range], windows: Value, inside: Value) -> Value:
        factors = _by_group(windows, grouped.shape[-2]), values.sliced(flipped, taps)
        terms = apply("z ? x * y : (T)0", *factors, _by_group(inside, 1))
        return reduce_window("+", terms, range(1 + rank, 2 + 2 * rank), dialect)

    if filter.shape[-2] >= FEWEST and math.prod(filter.shape[:-2]) <= _MOST_TAPS:
        return cast(_transposed(shape, slides, [widened(g)], product, pads=False), dtype)
    ones = full((1, *g.shape[1:-1], 1), 1, dtypes.int32)
    return cast(_transposed(shape, slides, [widened(g), ones], masked), dtype)


def _inside(x: Value, slides: Sequence[_Slide]) -> Value:
    """Windows that are 1 where they meet `x`, and 0 in the padding."""
    return _windows(full((1, *x.shape[1:-1], 1), 1, dtypes.int32), slides)


def max_pool(call: Call, dialect: Dialect, x: Value) -> Value:
    shape = call.outputs[0].shape
    slides = _slides(call, shape, call.attrs["ksize"])
    windows = _windows(x, slides, formulas.lowest(x.dtype))
    return reshape(reduce_window("max", windows, _taps_axes(slides), dialect), shape)


def average_pool(call: Call, dialect: Dialect, x: Value) -> Value:
    shape = call.outputs[0].shape
    slides = _slides(call, shape, call.attrs["ksize"])
    total, count = (
        reduce_window("+", windows, _taps_axes(slides), dialect)
        for windows in (_windows(widened(x), slides), _inside(x, slides))
    )
    return reshape(apply("x / y", total, cast(count, total.dtype), dtype=x.dtype), shape)


def max_pool_gradient(call: Call, dialect: Dialect, x: Value, g: Value) -> Value:
    size = call.attrs["ksize"]
    slides = _slides(call, g.shape, size)
    axes, windows = _taps_axes(slides), _windows(x, slides, -math.inf)
    peak = reduce_window("max", windows, axes, dialect)
    wins = apply("(x == y || x != x) && z", windows, peak, _inside(x, slides), dtype=dtypes.int32)
    numbers = formulas.positions(windows.shape, axes, dtypes.int32)
    first = reduce_window("min", apply(f"x ? y : {2**31 - 1}", wins, numbers), axes, dialect)

    def combine(taps: dict[int, range], gradients: Value, winners: Value) -> Value:
        own = values.sliced(Iota(size, dtypes.int32), taps)
        terms = apply("y == z ? x : (T)0", gradients, winners, reshape(own, (*own.shape, 1)))
        return reduce_window("+", terms, axes, dialect)

    return cast(
        _transposed(x.shape, slides, [widened(g), reshape(first, g.shape)], combine), x.dtype
    )

"""Convolution and pooling, on (batch, channels, places...). plugrad's ops have channels last."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

import plugrad as pg
from plugrad import Tensor
from plugrad_onnx._importing.elementwise import widened
from plugrad_onnx._importing.shapes import Ints, move_axis, padded, sliced
from plugrad_onnx._importing.table import chosen, op, ops, require


class Slide(NamedTuple):
    """A window's way along one axis. It may end `overhang` places beyond the padding."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    overhang: int = 0

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def pair(self) -> tuple[int, int]:
        return self.before, self.after + self.overhang

    @property
    def steps(self) -> int:
        return (self.size + sum(self.pair) - self.reach) // self.stride + 1

    def parts(self) -> Iterator[slice]:
        """What each tap meets of the padded axis."""
        for start in range(0, self.reach, self.dilation):
            yield slice(start, start + self.steps * self.stride, self.stride)

    def places(self) -> Any:
        """By tap and step, in the axis without its padding."""
        taps, steps = np.ogrid[: self.taps, : self.steps]
        return taps * self.dilation + steps * self.stride - self.before


def _shared_out(total: int, auto_pad: str) -> tuple[int, int]:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


def _slides(
    sizes: Ints,
    kernel_shape: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Slide]:
    rank = len(sizes)
    same = {"NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}
    is_same = chosen("auto_pad", auto_pad or "NOTSET", same)
    pads = pads if pads and auto_pad != "VALID" else [0] * 2 * rank
    columns = kernel_shape, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:]
    require(
        all(len(each) == rank for each in columns) and min(map(min, columns[:3])) > 0,
        f"The window {kernel_shape}, its strides, dilations or pads do not fit the places {sizes}.",
    )
    slides = []
    for slide in map(Slide, sizes, *columns):
        if is_same:
            total = (-(-slide.size // slide.stride) - 1) * slide.stride + slide.reach - slide.size
            before, after = _shared_out(max(total, 0), auto_pad)
            slide = slide._replace(before=before, after=after)
        elif ceil_mode and slide.steps * slide.stride < slide.size + slide.before:
            rest = slide.size + sum(slide.pair) - slide.reach
            slide = slide._replace(overhang=-rest % slide.stride)
        slides.append(slide)
    return slides


def _filters(w: Tensor, x: Tensor, kernel_shape: Ints) -> Any:
    if not 3 <= x.ndim <= 5:
        raise pg.errors.UnimplementedError(
            f"Convolutions have 1 to 3 axes of places, unlike {x.shape}."
        )
    require(
        w.ndim == x.ndim and tuple(kernel_shape) in ((), w.shape[2:]),
        f"The filters {w.shape} do not fit the input {x.shape}, or the kernel_shape.",
    )
    return pg.transpose(w, [*range(2, w.ndim), 1, 0])


@op("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int,
    kernel_shape: Ints = (),
    **geometry: Any,
) -> Any:
    filters, slides = _filters(w, x, kernel_shape), _slides(x.shape[2:], w.shape[2:], **geometry)
    require(
        x.shape[1] == group * w.shape[1],
        f"{group} groups of the filters {w.shape} do not fit the channels of {x.shape}.",
    )
    y = pg.nn.convolution(
        move_axis(x, 1, -1),
        filters,
        [slide.stride for slide in slides],
        [slide.pair for slide in slides],
        dilations=[slide.dilation for slide in slides],
    )
    return move_axis(y if bias is None else y + bias, -1, 1)


@op("ConvTranspose")
def _conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int,
    auto_pad: str,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    **geometry: Any,
) -> Any:
    filters, slides = _filters(w, x, kernel_shape), _slides(x.shape[2:], w.shape[2:], **geometry)
    whole = [(slide.size - 1) * slide.stride + slide.reach for slide in slides]
    y = pg.nn.conv_transpose(
        move_axis(x, 1, -1),
        filters,
        [len(x), *whole, group * w.shape[1]],
        [slide.stride for slide in slides],
        "VALID",
        dilations=[slide.dilation for slide in slides],
    )
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = [slide.size * slide.stride for slide in slides]
    pairs = []
    for i, slide in enumerate(slides):
        extra, (before, after) = output_padding[i] if output_padding else 0, slide.pair
        if output_shape:
            total = whole[i] + extra - output_shape[i - len(slides)]
            before, after = _shared_out(total, auto_pad) if total > 0 else (0, total)
        pairs.append((-before, extra - after))
    y = padded(y, [(0, 0), *pairs, (0, 0)])
    return move_axis(y if bias is None else y + bias, -1, 1)


def _is_plain(slides: Sequence[Slide]) -> bool:
    """Whether plugrad's pooling ops take these."""
    return len(slides) <= 3 and all(s.dilation == 1 and max(s.pair) < s.taps for s in slides)


def _pool(pool: Callable[..., Any], x: Tensor, slides: Sequence[Slide]) -> Any:
    taps, strides, pairs = zip(*((s.taps, s.stride, s.pair) for s in slides), strict=True)
    return move_axis(pool(move_axis(x, 1, -1), taps, strides, pairs), -1, 1)


def _with_margins(x: Tensor, slides: Sequence[Slide], value: Any = None) -> Any:
    require(all(s.steps > 0 for s in slides), f"The window does not fit in {x.shape}.")
    return padded(x, [(0, 0), (0, 0), *(slide.pair for slide in slides)], value)


def _folded(
    combine: Callable[..., Any], x: Tensor, slides: Sequence[Slide], value: Any = None
) -> Any:
    """The elements of each window, combined one axis at a time."""
    x = _with_margins(x, slides, value)
    for axis, slide in enumerate(slides, 2):
        x = reduce(combine, [sliced(x, axis, part) for part in slide.parts()])
    return x


@op("AveragePool")
def _average_pool(x: Tensor, *, count_include_pad: int, **geometry: Any) -> Any:
    slides = _slides(x.shape[2:], **geometry)
    if _is_plain(slides) and not (count_include_pad and any(s.before or s.after for s in slides)):
        return _pool(pg.nn.avg_pool, x, slides)
    if count_include_pad and any(s.overhang and s.dilation > 1 for s in slides):
        raise pg.errors.UnimplementedError(
            "AveragePool with dilations, ceil_mode and count_include_pad is ambiguous: "
            "onnxruntime and the standard's tests divide the last window by different counts."
        )
    counts = np.ones(())
    for s in slides:
        low, high = (-s.before, s.size + s.after) if count_include_pad else (0, s.size)
        counts = counts[..., None] * ((s.places() >= low) & (s.places() < high)).sum(0)
    total = _folded(pg.add, widened(x), slides)
    return pg.cast(total / pg.constant(counts, total.dtype), x.dtype)


@op("LpPool")
def _lp_pool(x: Tensor, *, p: int, **geometry: Any) -> Any:
    total = _folded(pg.add, abs(widened(x)) ** p, _slides(x.shape[2:], **geometry))
    nonzero = pg.where(total == 0, 1, total)  # So that the root's gradient is finite.
    root = pg.where(total == 0, 0, nonzero ** (1 / p))
    return pg.cast(root, x.dtype)


@op("MaxPool")
def _max_pool(x: Tensor, *, storage_order: int, output_count: int, **geometry: Any) -> Any:
    slides = _slides(x.shape[2:], **geometry)
    lowest = -math.inf if x.dtype.is_floating else x.dtype.min
    plain = _is_plain(slides)
    y = _pool(pg.nn.max_pool, x, slides) if plain else _folded(pg.maximum, x, slides, lowest)
    if output_count == 1:
        return y
    numbers = np.arange(x.size).reshape(x.shape)
    values, places = (
        _with_margins(x, slides, lowest),
        _with_margins(pg.constant(numbers), slides, x.size),
    )
    first = pg.constant(x.size, pg.int64)
    for parts in product(*(slide.parts() for slide in slides)):
        met = values[..., *parts]
        first = pg.minimum(first, pg.where((met == y) | (met != met), places[..., *parts], x.size))
    if storage_order:
        reverse = [0, 1, *range(x.ndim - 1, 1, -1)]
        by_columns = numbers.reshape([x.shape[i] for i in reverse]).transpose(reverse)
        first = pg.gather(by_columns.ravel(), first)
    return y, first


@op("MaxUnpool", static="output_shape")
def _max_unpool(
    x: Tensor, indices: Tensor, output_shape: Ints | None = None, **geometry: Any
) -> Any:
    slides = _slides(x.shape[2:], **geometry)
    shape = [*x.shape[:2], *((s.size - 1) * s.stride + s.reach - sum(s.pair) for s in slides)]
    zeros = pg.zeros([math.prod(output_shape or shape)], x.dtype)
    y = pg.tensor_scatter_nd_update(zeros, indices[..., None], x)
    return pg.reshape(y, output_shape or shape)


@op("Col2Im", static="image_shape block_shape")
def _col2im(x: Tensor, image_shape: Ints, block_shape: Ints, **geometry: Any) -> Any:
    slides = _slides(image_shape, block_shape, **geometry)
    sizes = [s.size + sum(s.pair) for s in slides]
    numbers = np.arange(math.prod(sizes)).reshape(sizes)
    places = np.stack([numbers[parts] for parts in product(*(s.parts() for s in slides))]).ravel()
    channels = x.shape[1] // math.prod(block_shape)
    rows = pg.transpose(pg.reshape(x, [len(x) * channels, len(places)]))
    y = pg.transpose(pg.math.unsorted_segment_sum(rows, places, numbers.size))
    crops = [(-s.before, -s.after) for s in slides]
    return padded(pg.reshape(y, [len(x), channels, *sizes]), [(0, 0), (0, 0), *crops])


def _places(x: Tensor) -> list[int]:
    return [*range(2, x.ndim)]


@op("GlobalLpPool")
def _global_lp_pool(x: Tensor, *, p: int) -> Any:
    norms = pg.norm(pg.reshape(x, [*x.shape[:2], math.prod(x.shape[2:])]), p, -1)
    return pg.reshape(norms, [*x.shape[:2], *[1] * (x.ndim - 2)])


ops(
    GlobalAveragePool=lambda x: pg.reduce_mean(x, _places(x), keepdims=True),
    GlobalMaxPool=lambda x: pg.reduce_max(x, _places(x), keepdims=True),
)

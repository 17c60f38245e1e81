"""Pooling. Kernels see `ksize` and `strides` as (height, width), and `padding` as two pairs."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from plugrad_core.extend import REQUIRED, Sample, Sampler, Spec, Tensor, dtypes
from plugrad_core.extend import raw_ops as raw
from plugrad_ops import windows
from plugrad_ops.define import (
    REAL,
    cast,
    define,
    filled,
    in_float32,
    require,
    reshape,
)
from plugrad_ops.shapes import Shape

_GEOMETRY = {"ksize": REQUIRED, "strides": 1, "padding": "VALID"}
_MOST_TAPS = 1 << 20  # Of a window that is larger than it need be.


def _geometry(images: Shape, ksize: Any, strides: Any, padding: Any) -> dict[str, Any]:
    windows.require_images(images, "the input")
    ksize, strides = windows.as_pair(ksize, "ksize"), windows.as_pair(strides, "strides")
    padding = windows.as_padding(padding, images[1:3], ksize, strides, (1, 1))
    require(
        all(max(pair) < size for pair, size in zip(padding, ksize, strict=True)),
        f"the padding {padding} must be smaller than the window {ksize}.",
    )
    require(
        math.prod(ksize) <= max(_MOST_TAPS, 4 * images[1] * images[2]),
        f"the window {ksize} is far larger than the image, which "
        f"{tuple(2 * size - 1 for size in images[1:3])} covers from every place.",
    )
    down, across = map(_trimmed, windows.slides(images, ksize, strides, padding))
    padding = (down.before, down.after), (across.before, across.after)
    return {"ksize": (down.taps, across.taps), "strides": strides, "padding": padding}


def _trimmed(slide: windows.Slide) -> windows.Slide:
    """The same windows, without the taps that only ever meet padding."""
    if not (slide.size and slide.steps):
        return slide
    last = (slide.steps - 1) * slide.stride
    before = min(slide.before, last)
    taps = min(slide.taps - slide.before, slide.size) + before
    if taps == slide.taps:
        return slide
    return slide._replace(taps=taps, before=before, after=max(last + taps - before - slide.size, 0))


def _slides(images: Sequence[int], ksize: Shape, **geometry: Any) -> Sequence[windows.Slide]:
    return windows.slides(images, ksize, **geometry)


def _output_shape(images: Shape, **geometry: Any) -> Shape:
    down, across = _slides(images, **geometry)
    return (images[0], down.steps, across.steps, images[3])


def _max_pool_infer(x: Spec, **geometry: Any) -> Spec:
    shape = _output_shape(x.shape, **geometry)
    require(
        all(shape[1:3]) or not all(x.shape[1:3]),
        f"the window {geometry['ksize']} does not fit in the image.",
    )
    return Spec(shape, x.dtype)


def _max_pool(x: Tensor, **geometry: Any) -> Tensor:
    lowest = -math.inf if x.dtype.is_floating else x.dtype.min
    for slide in _slides(x.shape, **geometry):
        x = reduce(raw.Maximum, slide.views(x, lowest))
    return x


def _inside(slide: windows.Slide) -> Any:
    """How many of each window's taps meet the image, and not the padding."""
    starts = raw.Iota(size=slide.steps) * slide.stride - slide.before
    return raw.Minimum(starts + slide.taps, slide.size) - raw.Maximum(starts, 0)


def _average_pool(x: Tensor, **geometry: Any) -> Any:
    down, across = _slides(x.shape, **geometry)
    for slide in (down, across):
        x = reduce(raw.AddV2, slide.views(x))
    if not any(map(any, geometry["padding"])):
        return x / (down.taps * across.taps)
    return x / cast(_inside(down)[:, None, None] * _inside(across)[:, None], x.dtype)


def _to_maxima(x: Tensor, g: Tensor, **geometry: Any) -> Tensor:
    down, across = _slides(x.shape, **geometry)
    patches = windows.patches(raw.StopGradient(x), down, across, -math.inf)
    taps, places, channels = down.taps * across.taps, g.shape[:3], g.shape[3]
    patches = reshape(patches, *places, taps, channels)
    winners = raw.ArgMax(patches, axis=3, output_type=dtypes.int32)
    if any(map(any, geometry["padding"])):  # It ties with an image's -inf, and must not win.
        inside = windows.patches(filled(1, (1, *x.shape[1:3], 1), dtypes.int32), down, across)
        first = raw.ArgMax(reshape(inside, *places[1:], taps, 1), axis=2, output_type=dtypes.int32)
        winners = raw.SelectV2(raw.Max(patches, axis=3) == -math.inf, first, winners)
    hit = reshape(winners, *places, 1, 1, channels) == reshape(
        raw.Iota(size=taps), down.taps, across.taps, 1
    )
    routed = raw.SelectV2(hit, reshape(g, *places, 1, 1, channels), 0)
    return windows.overlap_add(routed, down, across)


def _backprop_infer(x: Spec, g: Spec, **geometry: Any) -> Spec:
    wanted = _output_shape(x.shape, **geometry)
    require(g.shape == wanted, f"out_backprop must have the output's shape, {wanted}.")
    return x


def _layouts(s: Sampler) -> Iterator[tuple[Shape, Shape, dict[str, Any]]]:
    """The shapes of the input and the output, with the attributes."""
    calls: list[tuple[Shape, dict[str, Any]]] = [
        ((1, s.m + 2, s.n + 2, 2), {"ksize": 2, "strides": 2, "padding": "VALID"}),
        ((1, s.m, s.n, 1), {"ksize": 3, "strides": (2, 1), "padding": "SAME"}),
        ((s.m, 3, 4, 1), {"ksize": (2, 3), "strides": 1, "padding": ((1, 0), (0, 2))}),
    ]
    for images, attrs in calls:
        yield images, _output_shape(images, **_geometry(images, **attrs)), attrs


def pooling(heading: str, **fields: Any) -> None:
    fields = {
        "infer": lambda x, **attrs: Spec(_output_shape(x.shape, **attrs), x.dtype),
        "samples": lambda s: [Sample(s.values(*x), **attrs) for x, _, attrs in _layouts(s)],
        **fields,
    }
    define(
        heading,
        attrs=_GEOMETRY,
        normalize=lambda x, *others, **attrs: _geometry(x.shape, **attrs),
        **fields,
    )


pooling(
    "MaxPool(input): The maximum of each window, and NaN if it has one. At a tie the first gets "
    "the gradient.",
    dtypes=REAL,
    infer=_max_pool_infer,
    decomposition=_max_pool,
    gradient=lambda op, g: raw.MaxPoolBackprop(op.inputs[0], g, **op.attrs),
    reads=["input"],
)
pooling(
    "MaxPoolBackprop(input, out_backprop): Adds each element of `out_backprop` at the first "
    "maximum of its window of `input`.",
    infer=_backprop_infer,
    decomposition=in_float32(_to_maxima),
    samples=lambda s: [Sample(s.values(*x), s.values(*y), **attrs) for x, y, attrs in _layouts(s)],
)
pooling(
    "AvgPool(value): The mean of each window. Padding does not count.",
    family="linear",
    decomposition=in_float32(_average_pool),
)

"""Pooling. Kernels see `ksize` and `strides` for each spatial axis, and `padding` as pairs."""

import math
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

from plugrad_core.extend import REQUIRED, Call, Sample, Sampler, Spec, Tensor, dtypes
from plugrad_core.extend import raw_ops as raw
from plugrad_ops import attributes, windows
from plugrad_ops.define import REAL, define, require
from plugrad_ops.measures import elements
from plugrad_ops.precision import in_float32
from plugrad_ops.shapes import Shape
from plugrad_ops.tensors import cast, filled, reshape

_GEOMETRY = {"ksize": REQUIRED, "strides": 1, "padding": "VALID"}
_MOST_TAPS = 1 << 20  # Of a window that is larger than it need be.


def _geometry(rank: int, images: Shape, ksize: Any, strides: Any, padding: Any) -> dict[str, Any]:
    windows.require_images(images, rank)
    ksize = windows.as_sizes(ksize, rank, "ksize")
    strides = windows.as_sizes(strides, rank, "strides")
    padding = windows.as_padding(padding, images[1:-1], ksize, strides, (1,) * rank)
    require(
        all(max(pair) < size for pair, size in zip(padding, ksize, strict=True)),
        f"the padding {padding} must be smaller than the window {ksize}.",
    )
    require(
        math.prod(ksize) <= max(_MOST_TAPS, 2**rank * math.prod(images[1:-1])),
        f"the window {ksize} is far larger than the image, which "
        f"{tuple(2 * size - 1 for size in images[1:-1])} covers from every place.",
    )
    slides = [*map(_trimmed, windows.slides(images, ksize, strides, padding))]
    padding = tuple((slide.before, slide.after) for slide in slides)
    return {"ksize": tuple(slide.taps for slide in slides), "strides": strides, "padding": padding}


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


def _output_shape(images: Shape, **geometry: Any) -> Shape:
    return (images[0], *(slide.steps for slide in windows.slides(images, **geometry)), images[-1])


def _max_pool_infer(x: Spec, **geometry: Any) -> Spec:
    shape = _output_shape(x.shape, **geometry)
    require(
        all(shape[1:-1]) or not all(x.shape[1:-1]),
        f"the window {geometry['ksize']} does not fit in the image.",
    )
    return Spec(shape, x.dtype)


def _max_pool(x: Tensor, **geometry: Any) -> Tensor:
    lowest = -math.inf if x.dtype.is_floating else x.dtype.min
    for slide in windows.slides(x.shape, **geometry):
        x = reduce(raw.Maximum, slide.views(x, lowest))
    return x


def _taps_inside(slide: windows.Slide) -> Any:
    """How many of each window's taps meet the image, and not the padding."""
    starts = raw.Iota(size=slide.steps) * slide.stride - slide.before
    return raw.Minimum(starts + slide.taps, slide.size) - raw.Maximum(starts, 0)


def _average_pool(x: Tensor, **geometry: Any) -> Any:
    slides = windows.slides(x.shape, **geometry)
    for slide in slides:
        x = reduce(raw.AddV2, slide.views(x))
    if not any(map(any, geometry["padding"])):
        return x / math.prod(geometry["ksize"])
    counts = (reshape(_taps_inside(s), s.steps, *[1] * (x.ndim - 1 - s.axis)) for s in slides)
    return x / cast(reduce(raw.Mul, counts), x.dtype)


def _max_pool_backprop(x: Tensor, g: Tensor, **geometry: Any) -> Tensor:
    slides, taps = windows.slides(x.shape, **geometry), math.prod(geometry["ksize"])
    *places, channels = g.shape
    patches = windows.patches(raw.StopGradient(x), slides, -math.inf)
    patches = reshape(patches, *places, taps, channels)
    winners = raw.ArgMax(patches, axis=-2, output_type=dtypes.int32)
    if any(map(any, geometry["padding"])):  # It ties with an image's -inf, and must not win.
        inside = windows.patches(filled(1, (1, *x.shape[1:-1], 1), dtypes.int32), slides)
        first = raw.ArgMax(reshape(inside, *places[1:], taps, 1), axis=-2, output_type=dtypes.int32)
        winners = raw.SelectV2(raw.Max(patches, axis=-2) == -math.inf, first, winners)
    hit = reshape(winners, *places, 1, channels) == reshape(raw.Iota(size=taps), taps, 1)
    routed = raw.SelectV2(hit, reshape(g, *places, 1, channels), 0)
    return windows.overlap_add(reshape(routed, *places, *geometry["ksize"], channels), slides)


def _backprop_infer(x: Spec, g: Spec, **geometry: Any) -> Spec:
    wanted = _output_shape(x.shape, **geometry)
    require(g.shape == wanted, f"out_backprop must have the output's shape, {wanted}.")
    return x


def _layouts(rank: int, s: Sampler) -> Iterator[tuple[Shape, Shape, dict[str, Any]]]:
    """The shapes of the input and the output, with the attributes."""
    calls: list[tuple[Shape, dict[str, Any]]] = [
        ((1, s.m + 2, s.n + 2, 2 * s.tile), {"ksize": 2, "strides": 2, "padding": "VALID"}),
        ((1, s.m, s.n, 1), {"ksize": 3, "strides": (2, 1), "padding": "SAME"}),
        ((s.m, 3, 4, 1), {"ksize": (2, 3), "strides": 1, "padding": ((1, 0), (0, 2))}),
        ((1, 2, s.m + 2, s.n + 2, s.tile), {"ksize": 2, "strides": 2, "padding": "VALID"}),
        ((s.m, 3, 2, 3, 2), {"ksize": (3, 1, 2), "strides": (2, 1, 1), "padding": "SAME"}),
    ]
    for images, attrs in calls:
        if len(images) == rank + 2:
            yield images, _output_shape(images, **_geometry(rank, images, **attrs)), attrs


def _sizes(rank: int, count: int) -> dict[str, Callable[[Sampler], Sample]]:
    """The pool after the first layer of ResNet or of I3D, for an op with `count` inputs."""
    model, batch = ("resnet", (4,)) if rank == 2 else ("i3d", (1, 4))
    shapes = [(*batch, 112, 112, 64), (*batch, 56, 56, 64)][:count]
    geometry = {"ksize": (1, 3, 3)[-rank:], "strides": (1, 2, 2)[-rank:], "padding": "SAME"}
    return {model: lambda s: Sample(*(s.values(*shape) for shape in shapes), **geometry)}


def _flops(call: Call) -> int:
    """One for each tap of each window. A transpose takes the windows' values last."""
    windowed = call.inputs[1] if len(call.inputs) > 1 else call.outputs[0]
    return elements(windowed) * math.prod(call.attrs["ksize"])


def _samples(rank: int, s: Sampler) -> list[Sample]:
    """Those for tiled kernels start with one window over all, as ends a CNN."""
    whole = (2, s.m, s.n)[-rank:]
    found = [Sample(s.values(1, *whole, 2 * s.tile), ksize=whole)] if s.tile > 1 else []
    return found + [Sample(s.values(*x), **attrs) for x, _, attrs in _layouts(rank, s)]


def _define_pools(suffix: str, rank: int, window: str) -> None:
    layouts, backprop = partial(_layouts, rank), f"MaxPool{suffix}Backprop"
    layout = f"The axes are (batch, {windows.AXES[rank]}, channels)."
    pooling = partial(
        define,
        attrs=_GEOMETRY,
        attr_docs={
            **attributes.WINDOW,
            "ksize": "tuple of ints: the window's sizes, each above its padding.",
        },
        flops=_flops,
        sizes=_sizes(rank, 1),
        normalize=lambda x, *others, **attrs: _geometry(rank, x.shape, **attrs),
        samples=partial(_samples, rank),
    )
    pooling(
        f"MaxPool{suffix}(input): The maximum of each {window}, and NaN if it has one. At a tie "
        f"the first gets the gradient. {layout}",
        dtypes=REAL,
        infer=_max_pool_infer,
        decomposition=_max_pool,
        gradient=lambda op, g: getattr(raw, backprop)(op.inputs[0], g, **op.attrs),
        reads=["input"],
    )
    pooling(
        f"{backprop}(input, out_backprop): Adds each element of `out_backprop` at the first "
        f"maximum of its {window} of `input`. {layout}",
        infer=_backprop_infer,
        decomposition=in_float32(_max_pool_backprop),
        sizes=_sizes(rank, 2),
        samples=lambda s: [
            Sample(s.values(*x), s.values(*y), **attrs) for x, y, attrs in layouts(s)
        ],
    )
    pooling(
        f"AvgPool{suffix}(value): The mean of each {window}. Padding does not count. {layout}",
        family="linear",
        infer=lambda x, **attrs: Spec(_output_shape(x.shape, **attrs), x.dtype),
        decomposition=in_float32(_average_pool),
    )


_define_pools("", 2, "window")
_define_pools("3D", 3, "3-D window")

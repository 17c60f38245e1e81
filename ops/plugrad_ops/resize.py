"""Resizing along any axes, one at a time. Its gradient gathers too, by the transposed tables."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from plugrad_core.extend import (
    REQUIRED,
    Record,
    Sample,
    Sampler,
    Spec,
    Tensor,
    as_axis,
    as_ints,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import EVERY_DTYPE, INEXACT, define, require, require_dtype
from plugrad_ops.precision import in_float32
from plugrad_ops.resampling import METHODS, Taps, resize_taps
from plugrad_ops.tensors import move_axis, reshape

_LONG_ROW = 32  # Measured: shorter rows are gathered faster after a transpose has joined them.


def resample(x: Tensor, axis: int, taps: Taps) -> Any:
    """`x` with the weighted sums of `taps` along `axis`. Taps that only pick take any dtype."""
    indices, weights = taps
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    width, new = indices.shape
    # At a whole ratio the taps may read each input in turn, equally often, which needs no gather.
    if np.array_equal(indices.T.ravel(), np.arange(size).repeat(times := indices.size // size)):
        rows = reshape(x, *before, size, 1, *after)
        rows = raw.BroadcastTo(rows, shape=(*before, size, times, *after))
        rows = move_axis(reshape(rows, *before, new, width, *after), axis + 1, axis)
    elif axis and math.prod(after) < _LONG_ROW:
        return move_axis(resample(move_axis(x, axis, 0), 0, taps), 0, axis)
    else:
        starts = reshape(raw.Iota(size=math.prod(before)) * size, *before, 1, 1)
        rows = raw.Gather(reshape(x, math.prod(before) * size, *after), starts + indices)
    if width == 1 and (weights == 1).all():
        return reshape(rows, *before, new, *after)
    factors = weights.reshape(*weights.shape, *[1] * len(after))
    sums = raw.Sum(rows * factors, axis=axis)
    return sums if weights[0].all() else raw.SelectV2(factors[0] != 0, sums, 0)


def _attrs(x: Spec, axes: Any, sizes: Any, method: Any, antialias: Any) -> dict[str, Any]:
    axes = tuple(as_axis(axis, len(x.shape)) for axis in as_ints(axes, "axes"))
    sizes = as_ints(sizes, "sizes")
    require(len({*axes}) == len(axes) == len(sizes), "it takes one size for each distinct axis.")
    require(all(size > 0 for size in sizes), f"the sizes must be positive, not {sizes}.")
    require(all(x.shape[axis] for axis in axes), "an empty axis cannot be resized.")
    require(method in METHODS, f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    if method != "nearest":
        require_dtype(x, INEXACT, f"what {method!r} resizes")
    return {"axes": axes, "sizes": sizes, "antialias": bool(antialias)}


def _infer(x: Spec, axes: Sequence[int], sizes: Sequence[int], **attrs: Any) -> Spec:
    new = dict(zip(axes, sizes, strict=True))
    return Spec(tuple(new.get(axis, size) for axis, size in enumerate(x.shape)), x.dtype)


def _resize(
    is_gradient: bool,
    x: Tensor,
    axes: Sequence[int],
    sizes: Sequence[int],
    method: str,
    antialias: bool,
) -> Tensor:
    def order(pair: tuple[int, int]) -> tuple[bool, int]:
        """Later axes have shorter rows and cost more, so they get their turn when `x` is least."""
        axis, size = pair
        return (True, -axis) if size > x.shape[axis] else (False, axis)

    for axis, size in sorted(zip(axes, sizes, strict=True), key=order):
        old, new = (size, x.shape[axis]) if is_gradient else (x.shape[axis], size)
        x = resample(x, axis, resize_taps(old, new, method, antialias, is_gradient))
    return x


def _samples(s: Sampler) -> list[Sample]:
    nearest = Sample(s.values(s.m, 5, 2), axes=(-1, 1), sizes=(3, 2), method="nearest")
    if s.dtype not in INEXACT:
        return [nearest]
    return [
        Sample(s.values(s.m, 3, 2, s.n), axes=(1, 2), sizes=(2, 5)),
        Sample(s.values(7, s.n), axes=0, sizes=3, method="lanczos3", antialias=True),
        Sample(s.values(2, 3, _LONG_ROW), axes=1, sizes=4, method="area"),
        nearest,
    ]


def _define(name: str, doc: str, transpose: str, dtypes: Any) -> None:
    def gradient(op: Record, g: Tensor) -> Any:
        sizes = [op.inputs[0].shape[axis] for axis in op.attrs["axes"]]
        return getattr(raw, transpose)(g, **{**op.attrs, "sizes": sizes})

    define(
        f"{name}(x): {doc}",
        family="linear",
        attrs={"axes": REQUIRED, "sizes": REQUIRED, "method": "bilinear", "antialias": False},
        attr_docs={
            "axes": "tuple of ints: distinct and not negative, in any order.",
            "sizes": "tuple of ints: the result's size along each of `axes`.",
            "method": "str: one of those of `image.resize`.",
            "antialias": "bool: when shrinking, the filter widens by the same factor.",
        },
        dtypes=dtypes,
        normalize=_attrs,
        infer=_infer,
        decomposition=in_float32(partial(_resize, name == "ResizeGrad")),
        gradient=gradient,
        batch=lambda inputs, batched, axes, **attrs: getattr(raw, name)(
            *inputs, axes=[axis + 1 for axis in axes], **attrs
        ),
        samples=_samples,
    )


_define(
    "Resize",
    "Resamples `axes` to `sizes`, by a method of `image.resize`.",
    "ResizeGrad",
    EVERY_DTYPE,
)
_define(
    "ResizeGrad", "The gradient of Resize, whose input had `sizes` along `axes`.", "Resize", INEXACT
)

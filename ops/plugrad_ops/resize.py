"""Resizing along any axes, one at a time. Its gradient gathers too, by the transposed tables."""

from collections.abc import Sequence
from functools import partial
from typing import Any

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
from plugrad_ops.define import (
    EVERY_DTYPE,
    INEXACT,
    define,
    in_float32,
    move_axis,
    require,
    require_dtype,
)
from plugrad_ops.resampling import METHODS, Taps, resize_taps


def resample(x: Tensor, axis: int, taps: Taps) -> Any:
    """`x` with the weighted sums of `taps` along `axis`. Taps that only pick take any dtype."""
    indices, weights = taps
    rows = move_axis(x, axis, 0)
    if len(weights) == 1 and (weights == 1).all():
        if indices[0].tolist() == list(range(len(rows))):
            return x
        return move_axis(raw.Gather(rows, indices[0]), 0, axis)
    column = (weights.shape[1], *[1] * (x.ndim - 1))
    factors = weights.reshape(len(weights), *column)
    sums = raw.Sum(raw.Gather(rows, indices) * factors, axis=0)
    if not weights[0].all():
        sums = raw.SelectV2((weights[0] != 0).reshape(column), sums, 0)
    return move_axis(sums, 0, axis)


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
    # The axis that shrinks most goes first, which leaves the least work for the others.
    pairs = sorted(zip(axes, sizes, strict=True), key=lambda pair: pair[1] / x.shape[pair[0]])
    for axis, size in pairs:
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

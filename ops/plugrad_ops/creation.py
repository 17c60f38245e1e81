"""Ops that make tensors from nothing but a shape or a scalar."""

import math
from typing import Any

from plugrad_core.extend import (
    REQUIRED,
    DType,
    Sample,
    Spec,
    Tensor,
    dtypes,
    errors,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops import attributes
from plugrad_ops.define import BUT_STRINGS, EVERY_DTYPE, REAL, as_integers, define, require
from plugrad_ops.measures import LENGTH, no_flops
from plugrad_ops.shapes import Shape, as_shape
from plugrad_ops.tensors import cast, filled


def _iota_infer(size: Any) -> Spec:
    require(size <= dtypes.int32.max, f"{size} elements are too many for int32.")
    return Spec(as_shape(size), dtypes.int32)


define(
    "Iota(): 0, 1, ... below `size`, as int32.",
    attrs={"size": REQUIRED},
    attr_docs={"size": "int: not negative."},
    normalize=as_integers,
    infer=_iota_infer,
    differentiable=False,
    samples=lambda s: [Sample(size=s.m * s.n)],
    primitive=True,
    flops=no_flops,
    sizes={"bert": (LENGTH, LENGTH)},
)


def _length(start: float, limit: float, delta: float, dtype: DType) -> int:
    if dtype.is_integer:
        return max(-((int(start) - int(limit)) // int(delta)), 0)
    # In the result's own precision, so that rounding does not add an element at `limit`.
    rounded = dtypes.float64 if dtype is dtypes.float64 else dtypes.float32
    start, limit, delta = map(rounded.as_numpy_dtype, (start, limit, delta))
    return math.ceil(float(abs((limit - start) / delta)))


def _range_infer(start: float, limit: float, delta: float, dtype: DType) -> Spec:
    if dtype not in REAL:
        raise errors.ArgumentTypeError(f"a range holds integers or real floats, not {dtype}.")
    for bound in (start, limit, delta):
        if not isinstance(bound, int | float) or (dtype.is_integer and bound % 1):
            raise errors.ArgumentTypeError(f"a range of {dtype} cannot have the bound {bound!r}.")
    require(
        delta and math.isfinite(limit - start) and (limit - start) * delta >= 0,
        f"steps of {delta} do not lead from {start} to {limit}.",
    )
    require(
        dtype.is_floating
        or (dtype.min <= min(start, limit + 1) and max(start, limit - 1) <= dtype.max),
        f"the range from {start} to {limit} does not fit in {dtype}.",
    )
    return Spec((_length(start, limit, delta, dtype),), dtype)


def _range(start: float, limit: float, delta: float, dtype: DType) -> Tensor:
    steps = raw.Iota(size=_length(start, limit, delta, dtype))
    if dtype.is_integer:
        start, delta = int(start), int(delta)
    wide = dtype if dtype.size >= 4 else dtypes.float32 if dtype.is_floating else dtypes.int32
    if wide.is_integer:  # A step down, or one beyond the dtype's range, wraps around.
        delta = (delta - wide.min) % 2 ** (8 * wide.size) + wide.min
    return cast(cast(steps, wide) * delta + start, dtype)


define(
    "Range(): `start`, `start + delta`, ... short of `limit`.",
    attrs={"start": 0, "limit": REQUIRED, "delta": 1, "dtype": dtypes.int32},
    attr_docs={
        **attributes.DTYPE,
        "start": "number: the first element.",
        "limit": "number: the end, which is left out.",
        "delta": "number: the step, which is not 0 and leads towards `limit`.",
    },
    normalize=lambda dtype, **bounds: {"dtype": dtypes.as_dtype(dtype)},
    infer=_range_infer,
    decomposition=_range,
    differentiable=False,
    samples=lambda s: [
        Sample(
            start=1, limit=1 + s.m * s.n, dtype=s.dtype if s.dtype.is_floating else dtypes.int32
        ),
        Sample(start=9, limit=2, delta=-3),
    ],
)


def _fill_infer(value: Spec, dims: Shape) -> Spec:
    require(not value.shape, "the value must be a scalar.")
    return Spec(dims, value.dtype)


define(
    "Fill(value): A tensor of shape `dims`, full of a scalar.",
    attrs={"dims": REQUIRED},
    attr_docs={"dims": "tuple of ints: the result's shape."},
    family="linear",
    dtypes=EVERY_DTYPE,
    normalize=lambda value, dims: {"dims": as_shape(dims)},
    infer=_fill_infer,
    traits=["broadcast"],
    decomposition=lambda value, dims: raw.BroadcastTo(value, shape=dims),
    gradient=lambda op, g: raw.Sum(g),
    samples=lambda s: [Sample(s.values(), dims=(s.m, s.n))],
)


def constant_like(name: str, value: int) -> None:
    define(
        f"{name}(x): {value} in the shape and dtype of `x`.",
        family="elementwise",
        traits=["shape_only"],
        dtypes=BUT_STRINGS,
        decomposition=lambda x: filled(value, x.shape, x.dtype),
        differentiable=False,
    )


constant_like("ZerosLike", 0)
constant_like("OnesLike", 1)

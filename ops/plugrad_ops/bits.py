"""Operators on the bits of integers, and `Bitcast`."""

from typing import Any

import numpy as np

from plugrad_core.extend import REQUIRED, Sample, Sampler, Spec, Tensor, dtypes
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import BUT_STRINGS, Function, define, elementwise, require, require_dtype
from plugrad_ops.measures import no_flops
from plugrad_ops.tensors import cast

_HAVE_BITS = [dtype for dtype in BUT_STRINGS if not dtype.is_bool]
_COUNT = "(y < (T)1 ? (T)0 : y < (T)(8 * sizeof(T)) ? y : (T)(8 * sizeof(T) - 1))"


def _operator(heading: str, numpy: Function, c: str, formula: Function, **fields: Any) -> None:
    elementwise(heading, numpy, c, formula=formula, dtypes=dtypes.EVERY_INTEGER, **fields)


def _and(x: Tensor, y: Tensor) -> Any:
    """All places at once, along a new last axis. A sign bit is the lowest value, not a power."""
    is_signed = not x.dtype.is_unsigned
    places = 2 ** cast(raw.Iota(size=8 * x.dtype.size - is_signed), x.dtype)
    both = (x[..., None] // places % 2) * (y[..., None] // places % 2)
    total = raw.Sum(both * places, axis=-1)
    return raw.SelectV2((x < 0) & (y < 0), total + int(x.dtype.min), total) if is_signed else total


_operator("BitwiseAnd(x, y): x & y, bit by bit.", np.bitwise_and, "x & y", _and)
_operator(
    "BitwiseOr(x, y): x | y, bit by bit.", np.bitwise_or, "x | y", lambda x, y: x + y - (x & y)
)
_operator(
    "BitwiseXor(x, y): x ^ y, bit by bit.",
    np.bitwise_xor,
    "x ^ y",
    lambda x, y: x + y - 2 * (x & y),
)
_operator(
    "Invert(x): ~x, bit by bit.", np.invert, "~x", lambda x: int(x.dtype.min) + int(x.dtype.max) - x
)


def _count(y: Tensor) -> Any:
    return raw.Minimum(raw.Maximum(y, 0), 8 * y.dtype.size - 1)


def _shifting(ufunc: np.ufunc) -> Function:
    return lambda x, y: ufunc(x, np.clip(y, 0, 8 * y.dtype.itemsize - 1))


def _right_shift(x: Tensor, y: Tensor) -> Any:
    """In two steps, as a signed dtype does not hold the highest power."""
    count = _count(y)
    return x // 2 ** (count // 2) // 2 ** (count - count // 2)


_operator(
    "LeftShift(x, y): x << y. The count is clipped to at least 0, and to less than the width.",
    _shifting(np.left_shift),
    f"(ulong)x << {_COUNT}",
    lambda x, y: x * 2 ** _count(y),
    domain=[(-30.0, 30.0), (-0.5, 17.0)],
)
_operator(
    "RightShift(x, y): x >> y, which keeps the sign. The count is clipped as for LeftShift.",
    _shifting(np.right_shift),
    f"x >> {_COUNT}",
    _right_shift,
    domain=[(-30.0, 30.0), (-0.5, 3.0)],
)


def _bitcast_infer(x: Spec, type: dtypes.DType) -> Spec:
    require_dtype(Spec((), type), _HAVE_BITS, "the new dtype")
    if type.size <= x.dtype.size:
        return Spec((*x.shape, *[x.dtype.size // type.size] * (type.size < x.dtype.size)), type)
    count = type.size // x.dtype.size
    require(x.shape[-1:] == (count,), f"one {type} needs a last axis of {count} elements.")
    return Spec(x.shape[:-1], type)


def _bitcast_samples(s: Sampler) -> list[Sample]:
    joined = s.values(s.m, 8 // s.dtype.size) if s.dtype.size < 8 else s.values(s.m, s.n)
    return [Sample(s.values(s.m, s.n), type=dtypes.uint8), Sample(joined, type=dtypes.int64)]


define(
    "Bitcast(input): The same bytes as another dtype. A narrower one adds a last axis, and a "
    "wider one uses it up.",
    attrs={"type": REQUIRED},
    attr_docs={"type": "DType: that of the result."},
    dtypes=_HAVE_BITS,
    normalize=lambda x, type: {"type": dtypes.as_dtype(type)},
    infer=_bitcast_infer,
    batch=lambda inputs, batched, type: raw.Bitcast(*inputs, type=type),
    samples=_bitcast_samples,
    differentiable=False,
    on_host=True,
    flops=no_flops,
)

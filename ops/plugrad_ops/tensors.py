"""Shorthands for formulas and gradient rules. Most run no op if there is nothing to change."""

from collections.abc import Sequence

from plugrad_core.extend import Tensor, dtypes, to_tensor
from plugrad_core.extend import raw_ops as raw


def cast(x: Tensor, dtype: dtypes.DType) -> Tensor:
    return x if x.dtype is dtype else raw.Cast(x, DstT=dtype)


def conj(x: Tensor) -> Tensor:
    return raw.Conj(x) if x.dtype.is_complex else x


def reshape(x: Tensor, *shape: int) -> Tensor:
    return x if x.shape == shape else raw.Reshape(x, shape=shape)


def permuted(x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == sorted(order) else raw.Transpose(x, perm=tuple(order))


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(target, source)
    return permuted(x, order)


def narrow(x: Tensor, axis: int, start: int | None, stop: int | None) -> Tensor:
    """`x` from `start` to `stop` along one axis."""
    return x[(*[slice(None)] * axis, slice(start, stop))]


def filled(value: float, shape: Sequence[int], dtype: dtypes.DType) -> Tensor:
    result: Tensor = raw.BroadcastTo(to_tensor(value, dtype), shape=tuple(shape))
    return result

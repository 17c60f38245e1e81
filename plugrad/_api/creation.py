"""Making tensors, and changing their dtype."""

import builtins
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plugrad._api.arguments import at_least, on_device_of
from plugrad._api.complex import by_parts, real
from plugrad_core.engine import dispatch, scope
from plugrad_core.extend import as_axis, as_int, as_ints, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Dropped, Operand, Tensor, filled, unary
from plugrad_core.types.dtypes import as_dtype
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_core.types.values import tensor_type
from plugrad_ops.precision import at_least_float32


def zeros_for(like: Operand, shape: tuple[int, ...] | None = None) -> Tensor:
    """Zeros in the dtype of `like` and on its device, whatever block is open."""
    type_ = like._type if shape is None else tensor_type(shape, like.dtype, like._type.device)
    with scope.Changed(device=type_.device):
        return filled(0, type_)


def convert_to_tensor(
    value: Any, dtype: Any = None, dtype_hint: Any = None, name: str | None = None
) -> Tensor:
    """`value` as a tensor. Python floats become float32, ints int32, and arrays keep their dtype.

    Arrays are copied. `dtype_hint` is used if there is no `dtype` and the value allows it.
    """
    if dtype is None and dtype_hint is not None and not isinstance(value, Operand):
        try:
            return conversion.convert(value, dtype_hint)
        except (ArgumentTypeError, InvalidArgumentError):
            pass
    return conversion.convert(value, dtype)


def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = None) -> Tensor:
    """A tensor of `value`. With `shape`, one value fills it and several are reshaped to it."""
    tensor = conversion.convert(value, dtype)
    if shape is None:
        return tensor
    if tensor.shape.num_elements() == 1:
        return fill(shape, dispatch.apply("Reshape", (tensor,), {"shape": ()}))
    result: Tensor = raw.Reshape(tensor, shape=shape)
    return result


def is_tensor(x: Any) -> bool:
    """Whether `x` is a tensor or a variable."""
    return isinstance(x, Operand)


def cast(x: Any, dtype: Any, name: str | None = None) -> Tensor:
    """`x` as another dtype. A float becomes an integer by dropping its fraction.

    A complex number becomes no real one: take `math.real` or `abs` of it first.
    """
    dtype = as_dtype(dtype)
    tensor = conversion.convert(x)
    return tensor if tensor.dtype is dtype else raw.Cast(tensor, DstT=dtype)


def span_divisor(start: Tensor, stop: Tensor) -> Tensor:
    """1, or 2 where the distance from `start` to `stop` would overflow."""
    far = abs(stop * 0.5 - start * 0.5) > float(start.dtype.max) / 2
    return cast(far, start.dtype) + 1


def fill(dims: Any, value: Any, name: str | None = None) -> Tensor:
    """A tensor of shape `dims`, full of the scalar `value`."""
    result: Tensor = raw.Fill(value, dims=dims)
    return result


def zeros(shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    """A tensor of zeros."""
    return fill(shape, conversion.convert("" if dtype == dtypes.string else 0, as_dtype(dtype)))


def ones(shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    """A tensor of ones."""
    return fill(shape, conversion.convert(1, as_dtype(dtype)))


def _like(op: str, value: int, like: Any, dtype: Any) -> Tensor:
    # A rule may ask this of a value that the tape did not keep.
    result = filled(value, like._type) if isinstance(like, Dropped) else unary(op, like)
    if dtype is None or dtype == result.dtype:
        return result
    return cast(real(result) if result.dtype.is_complex else result, dtype)


def zeros_like(input: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """Zeros in the shape of `input`, on its device."""
    return _like("ZerosLike", 0, input, dtype)


def ones_like(input: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """Ones in the shape of `input`, on its device."""
    return _like("OnesLike", 1, input, dtype)


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """An identity matrix, or a batch of them."""
    rows = as_int(num_rows, "num_rows")
    columns = rows if num_columns is None else as_int(num_columns, "num_columns")
    matrix = cast(raw.Iota(size=rows)[:, None] == raw.Iota(size=columns), dtype)
    if batch_shape is None:
        return matrix
    result: Tensor = raw.BroadcastTo(
        matrix, shape=(*as_ints(batch_shape, "batch_shape"), rows, columns)
    )
    return result


def _range_dtype(bounds: Sequence[Any]) -> dtypes.DType:
    """The widest of the bounds' dtypes, unless all but Python's ints share a newer integer one."""
    found = [
        b.dtype if is_tensor(b) else conversion.dtype_of(b) for b in bounds if type(b) is not int
    ]
    if len(set(found)) == 1 and found[0].is_integer and found[0] not in dtypes.INTEGERS:
        return found[0]
    found += [conversion.dtype_of(b) for b in bounds if type(b) is int]
    order = (dtypes.uint32, dtypes.uint64, dtypes.int64, *dtypes.FLOATS)
    widest = next((each for each in reversed(order) if each in found), dtypes.int32)
    return dtypes.int64 if widest.is_unsigned else widest


def range(
    start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: str | None = None
) -> Tensor:
    """`start`, `start + delta`, ... short of `limit`. With one argument, it starts at 0."""
    bounds: list[Any] = [0, start, delta] if limit is None else [start, limit, delta]
    if any(np.ndim(bound) for bound in bounds):
        raise InvalidArgumentError("range: start, limit and delta must be scalars.")
    if dtype is None:
        dtype = _range_dtype(bounds)
    with on_device_of(*bounds):
        start, limit, delta = (b.numpy().item() if is_tensor(b) else b for b in bounds)
        result: Tensor = raw.Range(start=start, limit=limit, delta=delta, dtype=dtype)
    return result


def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: int = 0) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, both included, along a new axis."""
    count = at_least(0, num, "linspace: num")
    start, stop = conversion.operand_pair("linspace", start, stop)
    if start.dtype.is_complex and stop.dtype is start.dtype:
        return by_parts(lambda first, last: linspace(first, last, count, axis=axis), start, stop)
    if not start.dtype.is_floating:
        start, stop = cast(start, dtypes.float64), cast(stop, dtypes.float64)
    dtype = start.dtype
    if stop.dtype is dtype:
        start, stop = at_least_float32(start), at_least_float32(stop)
    divisor = span_divisor(start, stop)
    step = (stop / divisor - start / divisor) / builtins.max(count - 1, 1)
    axis = as_axis(axis, step.ndim + 1)
    with on_device_of(step):
        start, stop, step, divisor = (
            raw.ExpandDims(raw.BroadcastTo(each, shape=step.shape), axis=axis)
            for each in (start, stop, step, divisor)
        )
        index = raw.Reshape(raw.Iota(size=count), shape=(count, *[1] * (step.ndim - 1 - axis)))
        is_last = index == (count - 1 or -1)  # It is `stop` exactly, unless it is the only one.
        spaced = (start / divisor + step * cast(index, step.dtype)) * divisor
        return cast(raw.SelectV2(is_last, stop, spaced), dtype)


def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Tensor:
    """Rows with `on_value` at each index. An index out of range gives only `off_value`."""
    given = [value for value in (on_value, off_value) if value is not None]
    with on_device_of(indices, *given):
        if dtype is None:
            dtype = conversion.convert(given).dtype if given else dtypes.float32
        on = conversion.convert(1 if on_value is None else on_value, dtype)
        off = conversion.convert(0 if off_value is None else off_value, dtype)
        result: Tensor = raw.OneHot(
            indices, on, off, depth=depth, axis=-1 if axis is None else axis
        )
    return result


def _measured(input: Any, measure: Any, out_type: Any) -> Tensor:
    tensor = input if isinstance(input, Operand) else conversion.convert(input)
    with on_device_of(tensor):
        return conversion.convert(measure(tensor.shape), out_type or dtypes.int32)


def shape(input: Any, out_type: Any = None, name: str | None = None) -> Tensor:
    """The shape as a tensor. `input.shape` is the same as a tuple, and cheaper."""
    return _measured(input, list, out_type)


def size(input: Any, out_type: Any = None, name: str | None = None) -> Tensor:
    """The number of elements, as a tensor."""
    return _measured(input, math.prod, out_type)


def rank(input: Any, name: str | None = None) -> Tensor:
    """The number of axes, as a tensor."""
    return _measured(input, len, None)

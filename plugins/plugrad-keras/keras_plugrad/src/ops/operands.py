"""Keras's rules for the dtype that an op computes in, and adapters that apply them."""

from collections.abc import Callable, Mapping
from typing import Any

from keras.src.backend.common import dtypes

import plugrad as pg
from keras_plugrad.src.conversion import convert_to_tensor, promote, result_type


def as_float(x: Any) -> pg.Tensor:
    """`x` as a tensor, with bools and integers cast to Keras's float."""
    tensor = convert_to_tensor(x)
    if tensor.dtype.is_floating or tensor.dtype.is_complex:
        return tensor
    return pg.cast(tensor, dtypes.promote_to_float_dtype(tensor.dtype.name))


def as_floats(*values: Any) -> list[pg.Tensor]:
    """The values as tensors of the float that they promote to."""
    operands = [x if type(x) in (int, float) else convert_to_tensor(x) for x in values]
    dtype = result_type(*operands)
    if "int" in dtype or dtype == "bool":  # Not by way of the integer, which a number may not fit.
        dtype = dtypes.promote_to_float_dtype(dtype)
    return promote(*values, dtype=dtype)


def as_number(x: Any) -> pg.Tensor:
    """`x` as a tensor, with bools cast to int32."""
    tensor = convert_to_tensor(x)
    return pg.cast(tensor, pg.int32) if tensor.dtype.is_bool else tensor


def as_numbers(*values: Any) -> list[pg.Tensor]:
    """The values as tensors of the dtype that they promote to, or of int32 for bools."""
    return [as_number(x) for x in promote(*values)]


def as_bool(x: Any) -> pg.Tensor:
    return convert_to_tensor(x, "bool")


def as_index(x: Any) -> pg.Tensor:
    """`x` as a tensor of 32-bit or 64-bit integers."""
    tensor = convert_to_tensor(x)
    return tensor if tensor.dtype == pg.int64 else pg.cast(tensor, pg.int32)


def widened(x: pg.Tensor) -> pg.Tensor:
    """`x`, with half precision cast to float32."""
    return pg.cast(x, pg.float32) if x.dtype.is_floating and x.dtype.size < 4 else x


def as_tuple(value: Any, length: int = 1) -> tuple[Any, ...]:
    """A sequence as a tuple, or one value repeated."""
    is_sequence = isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0
    return tuple(value) if is_sequence else (value,) * length


def unary(
    function: Callable[[Any], Any], convert: Callable[[Any], pg.Tensor] = as_float
) -> Callable[[Any], pg.Tensor]:
    """`function`, of a converted argument."""
    return lambda x: function(convert(x))


def binary(
    function: Callable[[Any, Any], Any], convert: Callable[..., list[pg.Tensor]] = as_floats
) -> Callable[[Any, Any], pg.Tensor]:
    """`function`, of two arguments that are converted together."""
    return lambda x1, x2: function(*convert(x1, x2))


def keeping_bools(function: Callable[..., Any], *tensors: pg.Tensor) -> Any:
    """Applies a function of numbers to tensors of one dtype. Bools give bools."""
    if tensors[0].dtype.is_bool:
        return as_bool(function(*map(as_number, tensors)))
    return function(*tensors)


def chosen(name: str, value: Any, table: Mapping[Any, Any]) -> Any:
    """The entry of `table` that the argument `name` asks for."""
    if value not in table:
        raise pg.errors.InvalidArgumentError(
            f"Invalid value for argument `{name}`: {value!r} is not one of {[*table]}."
        )
    return table[value]

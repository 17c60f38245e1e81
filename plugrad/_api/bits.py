"""Operators on bits, and the casts that keep the bits or the range."""

from typing import Any

import numpy as np

from plugrad._api.creation import cast
from plugrad._api.wrappers import binary_function, unary_function
from plugrad_core.extend import Tensor, dtypes, to_tensor
from plugrad_core.extend import raw_ops as raw

bitwise_and = binary_function("bitwise_and", "BitwiseAnd", "bitwise")
bitwise_or = binary_function("bitwise_or", "BitwiseOr", "bitwise")
bitwise_xor = binary_function("bitwise_xor", "BitwiseXor", "bitwise")
invert = unary_function("invert", "Invert", "bitwise")
left_shift = binary_function("left_shift", "LeftShift", "bitwise")
right_shift = binary_function("right_shift", "RightShift", "bitwise")


def bitcast(input: Any, type: Any, name: str | None = None) -> Tensor:
    """The same bytes as another dtype.

    A narrower dtype adds a last axis, and a wider one uses it up. No gradient passes.
    """
    result: Tensor = raw.Bitcast(input, type=type)
    return result


def saturate_cast(value: Any, dtype: Any, name: str | None = None) -> Tensor:
    """`cast`, with what is out of the new dtype's range moved to its nearer end.

    As in TensorFlow, that is the last value within the range that the old dtype can hold: from
    float32, int32 ends at 2147483520. NaN becomes 0 in an integer dtype.
    """
    x, dtype = to_tensor(value), dtypes.as_dtype(dtype)
    if x.dtype.is_complex and dtype.is_complex:
        parts = (saturate_cast(part(x), dtype.real_dtype) for part in (raw.Real, raw.Imag))
        return raw.Complex(*parts)  # type: ignore[no-any-return]
    if x.dtype is dtype or x.dtype.is_complex or dtypes.bool in (x.dtype, dtype):
        return cast(x, dtype)
    if x.dtype in dtypes.FLOAT8:
        x = cast(x, dtypes.float32)
    (low, high), (least, most) = _range(dtype.real_dtype), _range(x.dtype)
    if x.dtype.is_floating and dtype.is_integer:
        x = raw.SelectV2(x == x, x, 0)
    # An integer holds no infinity, so there even a narrow float is clipped.
    if least < low or (x.dtype.is_floating and dtype.is_integer):
        x = raw.Maximum(x, _toward_zero(max(low, least), x.dtype))
    if most > high or (x.dtype.is_floating and dtype.is_integer):
        x = raw.Minimum(x, _toward_zero(min(high, most), x.dtype))
    return cast(x, dtype)


def _range(dtype: dtypes.DType) -> tuple[int, int]:
    number = float if dtype.is_floating else int
    return int(number(dtype.min)), int(number(dtype.max))


def _toward_zero(bound: int, dtype: dtypes.DType) -> float:
    """`bound` rounded toward zero, to a value of `dtype`."""
    if dtype.is_integer:
        return bound
    nearest = np.array(float(bound), dtype.dtype)
    is_beyond = abs(float(nearest)) > abs(bound)
    return float(np.nextafter(nearest, np.zeros_like(nearest)) if is_beyond else nearest)

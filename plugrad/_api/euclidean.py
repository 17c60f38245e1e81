"""Euclidean lengths and unit vectors, with no square that leaves the range."""

# mypy: disable-error-code="no-any-return"
import math
from numbers import Real
from typing import Any

from plugrad._api.arguments import as_float, floats, on_device_of
from plugrad._api.arrays import where
from plugrad._api.complex import by_parts
from plugrad._api.creation import cast
from plugrad._api.scaling import root, scaled_norm
from plugrad_core.extend import Tensor, as_axes, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_ops.precision import at_least_float32


def reduce_euclidean_norm(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """sqrt(sum(abs(x) ** 2)), in the dtype of the input. Where it is zero, so is its gradient."""
    x = conversion.convert(input_tensor)
    axes = as_axes(axis, x.ndim)
    if x.dtype.is_integer:
        return cast(raw.Sqrt(raw.Sum(raw.Square(cast(x, dtypes.float64)), axes, keepdims)), x.dtype)
    if not (x.dtype.is_floating or x.dtype.is_complex):
        raise ArgumentTypeError(f"reduce_euclidean_norm takes numbers, not {x.dtype}.")
    length = raw.Mul(*scaled_norm([at_least_float32(x)], axes))
    return cast(length if keepdims or not axes else raw.Squeeze(length, axis=axes), x.dtype)


def l2_normalize(
    x: Any, axis: Any = None, epsilon: Any = 1e-12, name: str | None = None, dim: Any = None
) -> Tensor:
    """x / sqrt(max(sum(abs(x) ** 2), epsilon)), summed along `axis`, whose older name is `dim`."""
    if axis is not None and dim is not None:
        raise InvalidArgumentError("l2_normalize takes `axis` or `dim`, not both.")
    x = floats("l2_normalize", x, or_complex=True)
    wide = at_least_float32(x)
    size, scale = scaled_norm([wide], as_axes(dim if axis is None else axis, x.ndim))
    if isinstance(epsilon, Real):
        least: Any = math.sqrt(max(float(epsilon), 0))
    else:
        with on_device_of(x):
            least = root(raw.Maximum(as_float(epsilon, size.dtype), 0))
    short = size * scale < least
    size, scale = where(short, least, size), where(short, 1, scale)
    return cast(by_parts(lambda part: part / scale / size, wide), x.dtype)

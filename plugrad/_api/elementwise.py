"""The elementwise functions of `plugrad.math` that are a few other ops."""

# mypy: disable-error-code="no-any-return"
from collections.abc import Sequence
from typing import Any

from plugrad._api.arguments import floats
from plugrad._api.arrays import where
from plugrad._api.creation import cast, zeros_like
from plugrad_core.extend import Tensor
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Operand
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_ops.precision import at_least_float32


def softsign(features: Any, name: str | None = None) -> Tensor:
    """features / (1 + abs(features))."""
    given = floats("softsign", features)
    x = at_least_float32(given)
    # Far out it is sign - sign / (1 + abs(x)), whose derivative does not cancel.
    far, sign = abs(x) > 1, raw.Sign(x)
    part = where(far, -sign, x) / (1 + abs(x))
    return cast(where(far, sign + part, part), given.dtype)


def scalar_mul(scalar: Any, x: Any, name: str | None = None) -> Tensor:
    """scalar * x, where `scalar` must have no axes."""
    factor, x = conversion.operand_pair("scalar_mul", scalar, x)
    if factor.ndim:
        raise InvalidArgumentError(f"scalar_mul takes a scalar, not the shape {factor.shape}.")
    return factor * x


def log_sigmoid(x: Any, name: str | None = None) -> Tensor:
    """log(sigmoid(x)), without its underflow."""
    return -raw.Softplus(-floats("log_sigmoid", x))


def reciprocal_no_nan(x: Any, name: str | None = None) -> Tensor:
    """1 / x, and 0 where x is 0."""
    return raw.DivNoNan(1, conversion.convert(x))


def polyval(coeffs: Sequence[Any], x: Any, name: str | None = None) -> Tensor:
    """A polynomial at `x`, given a list of its coefficients from the highest power down."""
    if not isinstance(coeffs, list | tuple):
        raise InvalidArgumentError(
            f"polyval takes a list of coefficients, not {type(coeffs).__name__}. "
            "pg.unstack makes one of a tensor."
        )
    if not coeffs:
        return zeros_like(x)
    leader = next((each for each in coeffs if isinstance(each, Operand)), coeffs[0])
    x = conversion.operand_pair("polyval", x, leader)[0]
    given = [conversion.operand_pair("polyval", x, each)[1] for each in coeffs]
    if other := next((each.dtype for each in given if each.dtype is not x.dtype), None):
        raise ArgumentTypeError(f"polyval takes one dtype, not {x.dtype} and {other}. Use pg.cast.")
    first, *rest = map(at_least_float32, given)
    wide, total = at_least_float32(x), first if rest else first + zeros_like(x, first.dtype)
    for coefficient in rest:
        total = total * wide + coefficient
    return cast(total, x.dtype)

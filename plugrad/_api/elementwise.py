"""The elementwise functions of `plugrad.math` that are a few other ops."""

# mypy: disable-error-code="no-any-return"
from typing import Any

from plugrad._api.arrays import where
from plugrad._api.creation import at_least_float32, cast
from plugrad_core.extend import Tensor
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError


def floats(function: str, value: Any) -> Tensor:
    """`value` as a tensor, which `function` refuses unless it holds floats."""
    x = conversion.convert(value)
    if not x.dtype.is_floating:
        raise ArgumentTypeError(f"{function} takes floats, not {x.dtype}. Convert with pg.cast.")
    return x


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

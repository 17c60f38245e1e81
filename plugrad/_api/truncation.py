"""Division that rounds toward zero, as in C."""

# mypy: disable-error-code="no-any-return"
from typing import Any

from plugrad._api.creation import cast
from plugrad_core.extend import Tensor
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw


def _rounded_away(x: Tensor, y: Tensor) -> Tensor:
    """1 where `x // y` lies further from zero than the true quotient of the integers, else 0."""
    return cast(((x < 0) != (y < 0)) & (x % y != 0), x.dtype)


def truncatediv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y` rounded toward zero: -7 by 5 gives -1. An integer divisor of zero is an error."""
    x, y = conversion.operand_pair("truncatediv", x, y)
    if x.dtype.is_integer:
        return x // y + _rounded_away(x, y)
    ratio = raw.RealDiv(x, y)
    return raw.SelectV2(ratio < 0, raw.Ceil(ratio), raw.Floor(ratio))


def truncatemod(x: Any, y: Any, name: str | None = None) -> Tensor:
    """The remainder that has the sign of `x`. An integer divisor of zero is an error."""
    x, y = conversion.operand_pair("truncatemod", x, y)
    if x.dtype.is_integer:
        return x % y - _rounded_away(x, y) * y
    return x % raw.SelectV2((x < 0) == (y < 0), y, -y)

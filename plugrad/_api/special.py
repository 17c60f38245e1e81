"""The special functions of `plugrad.math` that have arguments of their own, or take several ops."""

# mypy: disable-error-code="no-any-return"
import math
from typing import Any

from plugrad._api.creation import at_least_float32, cast
from plugrad._api.elementwise import floats
from plugrad_core.extend import Tensor
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Operand


def erfcinv(x: Any, name: str | None = None) -> Tensor:
    """The inverse of `erfc`."""
    x = floats("erfcinv", x)
    return cast(raw.Ndtri(0.5 * at_least_float32(x)) * -math.sqrt(0.5), x.dtype)


def lbeta(x: Any, name: str | None = None) -> Tensor:
    """The logarithm of the beta function's absolute value, for the elements of the last axis.

    It is sum(lgamma(x)) - lgamma(sum(x)), so its error is a rounding of the largest of those.
    """
    x = floats("lbeta", x)
    wide = at_least_float32(x)
    return cast(raw.Sum(raw.Lgamma(wide), -1) - raw.Lgamma(raw.Sum(wide, -1)), x.dtype)


def polygamma(a: Any, x: Any, name: str | None = None) -> Tensor:
    """The `a`-th derivative of `digamma`. It runs on the host.

    It is NaN unless `a` is 0, 1, 2 and so on, so `a` has no gradient. Above 170, `a` overflows.
    """
    if isinstance(a, Operand) and a.dtype.is_floating:
        a, x = conversion.operand_pair("Polygamma", a, x)
    return raw.Polygamma(a, x)


def zeta(x: Any, q: Any, name: str | None = None) -> Tensor:
    """The Hurwitz zeta function: the sum of (q + n) ** -x for n = 0, 1, 2 and so on.

    It is NaN for x < 1, and runs on the host.
    """
    return raw.Zeta(x, q)


def igamma(a: Any, x: Any, name: str | None = None) -> Tensor:
    """The regularized lower incomplete gamma function, for a > 0 and x >= 0.

    It runs on the host. Where `a` is above 1e6 and `x` is near it, the gradient of `a` may be NaN.
    So may second and later derivatives at x = 0.
    """
    return raw.Igamma(a, x)


def igammac(a: Any, x: Any, name: str | None = None) -> Tensor:
    """1 - igamma(a, x), accurate far into the tail. It has the limits of `igamma`."""
    return raw.Igammac(a, x)


def betainc(a: Any, b: Any, x: Any, name: str | None = None) -> Tensor:
    """The regularized incomplete beta function, for a > 0, b > 0 and x from 0 to 1.

    It runs on the host. Where `a` or `b` is above 1e6, their gradients may be NaN. So may second
    and later derivatives at x = 0 and x = 1.
    """
    return raw.Betainc(a, b, x)

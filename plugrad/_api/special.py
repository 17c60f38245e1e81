"""The special functions of `plugrad.math` that have arguments of their own, or take several ops."""

# mypy: disable-error-code="no-any-return"
import math
from typing import Any

from plugrad._api.arguments import floats
from plugrad._api.arrays import where
from plugrad._api.creation import cast
from plugrad_core.extend import Tensor
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Operand
from plugrad_core.types.errors import InvalidArgumentError
from plugrad_ops.precision import at_least_float32
from plugrad_ops.transcription import horner
from plugrad_ops.zeta import STIRLING

_FAR = 8


def erfcinv(x: Any, name: str | None = None) -> Tensor:
    """The inverse of `erfc`."""
    x = floats("erfcinv", x)
    return cast(raw.Ndtri(0.5 * at_least_float32(x)) * -math.sqrt(0.5), x.dtype)


def _lgamma_rest(x: Tensor) -> Tensor:
    """lgamma(x) - x log(x) + x for a positive x, by Stirling's series where that would cancel."""
    is_far = x > _FAR
    near, far = where(is_far, 1, x), where(is_far, x, _FAR)
    series = horner(1 / far / far, STIRLING) / far + 0.5 * (math.log(math.tau) - raw.Log(far))
    return where(is_far, series, raw.Lgamma(near) - near * (raw.Log(near) - 1))


def _large_lbeta(x: Tensor) -> Tensor:
    """For positive numbers, with the large terms of their lgammas joined as x log(x / total)."""
    total = raw.Sum(x, -1, True)
    share = x / total
    is_most, is_slight = share > 0.75, share < 1e-30
    others = raw.Sum(where(is_most, 0, x), -1, True)
    logarithm = raw.Log(where(is_slight, x, share)) - where(is_slight, raw.Log(total), 0)
    logarithm = where(is_most, raw.Log1p(-where(is_most, others, 0) / total), logarithm)
    return raw.Sum(x * logarithm + _lgamma_rest(x), -1) - _lgamma_rest(total[..., 0])


def lbeta(x: Any, name: str | None = None) -> Tensor:
    """The logarithm of the beta function's absolute value, for the elements of the last axis."""
    given = floats("lbeta", x)
    if not given.ndim:
        raise InvalidArgumentError("lbeta works along the last axis, and a scalar has none.")
    x = at_least_float32(given)
    total = raw.Sum(x, -1)
    result = raw.Sum(raw.Lgamma(x), -1) - raw.Lgamma(total)
    if x.shape[-1]:
        is_large = raw.All(x > 0, -1) & (total > _FAR) & raw.IsFinite(total)
        result = where(is_large, _large_lbeta(where(is_large[..., None], x, 1)), result)
    return cast(result, given.dtype)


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

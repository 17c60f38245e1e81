"""The regularized incomplete gamma and beta functions, with their derivatives of any order.

A derivative in x comes from the density. One in the parameters alone comes from the continued
fraction of the smaller tail (DLMF 8.9 and 8.17), computed in Taylor series. Both series are
relative to their values, which are found apart, so that no large factor is lost to rounding.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from plugrad_ops.define import Function
from plugrad_ops.special import in_float64, on_host, partial_derivatives, scipy, with_derivatives
from plugrad_ops.taylor import Taylor
from plugrad_ops.transcription import horner
from plugrad_ops.zeta import STIRLING

# At the mean, the depth that is needed grows as the cube root of the parameters.
_DEPTHS = [2**k for k in range(3, 13)]
_LARGEST = 1e9
_SHAPES = (0.5, 3.0)


def _converged(fraction: Function, *arrays: Any) -> Any:
    """`fraction(depth, *arrays)`, deepened until each element settles, and NaN if it never does.

    The fractions are evaluated from the bottom up. From the top down, their derivatives cancel.
    """
    result, active = np.full_like(arrays[0], np.inf), np.arange(len(arrays[0]))
    for depth in _DEPTHS:
        deeper = fraction(depth, *(x[active] for x in arrays))
        moved = abs(deeper - result[active]) > 1e-11 * abs(deeper)
        result[active], active = deeper, active[moved]
        if not active.size:
            break
    result[active] = np.nan
    return result


def _limited(size: Any, orders: tuple[int, ...], *parameters: Any) -> Any:
    """Beyond `_LARGEST` the logarithms in a parameter's derivative cancel, so it is NaN."""
    too_large = np.maximum.reduce(parameters) > _LARGEST
    return np.where(too_large & (size != 0) & any(orders[:-1]), np.nan, size)


def _times_where_nonzero(size: Any, factor: Function, *arrays: Any) -> Any:
    """`size` times `factor(*arrays)`, which is computed only where `size` is not 0."""
    result, counts = size.copy(), abs(size) > 0
    if counts.any():
        result[counts] *= factor(*(x[counts] for x in arrays))
    return result


def _from_tails(
    tail: Function, lower: Any, upper: Any, orders: tuple[int, ...], *arrays: Any
) -> Any:
    """The derivative, given the tail that serves each element, and a 0 for the other."""
    lower, upper = (_limited(size, orders, *arrays[:-1]) for size in (lower, upper))
    lower = _times_where_nonzero(lower, partial(_converged, partial(tail, True)), *arrays)
    return lower - _times_where_nonzero(upper, partial(_converged, partial(tail, False)), *arrays)


def _log_density(a: Any, x: Any, excess: Any) -> Any:
    """Of the gamma distribution, given `excess` = x - a. For a large a its terms would cancel."""
    plain = scipy().xlogy(a - 1, x) - x - scipy().gammaln(a)
    ratio = np.where(abs(excess) < a / 2, np.log1p(excess / a), np.log(x / a))
    rest = horner(1 / a / a, STIRLING) / a
    saddle = (a - 1) * ratio - excess - (math.log(math.tau) + np.log(a)) / 2 - rest
    return np.where(np.isinf(a) | np.isinf(x), -np.inf, np.where(a < 16, plain, saddle))


def _lower_fraction(a: Taylor, x: Any, depth: int) -> Any:
    rest = (excess := a - x) + (depth + 1)
    for m in range(depth, 0, -1):
        rest = excess + m + m * x / rest
    return (1 + x / rest).relative()


def _upper_fraction(a: Taylor, x: Any, depth: int) -> Any:
    rest = (excess := x - a) + (2 * depth + 1)
    for m in range(depth, 0, -1):
        rest = excess + (2 * m - 1) + m * (a - m) / rest
    return a.relative() / rest.relative()


def _igamma_derivative(a: Any, x: Any, orders: tuple[int, int]) -> Any:
    # 1 / gamma(a) is a / gamma(a + 1), whose derivatives do not cancel near 0.
    def density(*point: Any) -> Any:
        a, x = Taylor.variables((orders[0], orders[1] - 1), *point)
        exponent = (a - 1) * x.log() - x - (a + 1).lgamma_change()
        return (exponent.exp_ratio() * a.relative()).derivative

    def tail(is_lower: bool, depth: int, shape: Any, x: Any) -> Any:
        (a,) = Taylor.variables(orders[:1], shape)
        factor = (a * np.log(x) - (a + 1).lgamma_change()).exp_ratio()
        return (factor * (_lower_fraction if is_lower else _upper_fraction)(a, x, depth)).derivative

    valid = (a > 0) & (x >= 0)
    if orders[1]:
        size = _limited(np.where(valid, np.exp(_log_density(a, x, x - a)), np.nan), orders, a)
        return _at_ends(
            _times_where_nonzero(size, density, a, x), (x == 0) & (a <= orders[1]), orders
        )
    is_lower = x < a + 1
    lower = np.where(valid & is_lower, scipy().gammainc(a, x), 0)
    upper = np.where(valid & ~is_lower, scipy().gammaincc(a, x), 0)
    return np.where(valid, _from_tails(tail, lower, upper, orders, a, x), np.nan)


def _at_ends(result: Any, steep: Any, orders: tuple[int, ...]) -> Any:
    """Where the density is 0 and its derivative is not, their ratio says nothing."""
    return np.where(steep & (result == 0) & (orders[-1] > 1), np.nan, result)


def _beta_fraction(a: Taylor, b: Taylor, x: Any, depth: int) -> Any:
    rest: Any = 1.0
    for m in range(depth, 0, -1):
        rest = a + 2 * m - (a + m) * ((a + b + m) * x / (a + (2 * m + 1))) / rest
        rest = 1 + m / (a + (2 * m - 1)) * ((b - m) * x / rest)
    return 1 / (1 - (a + b) * x / ((a + 1) * rest)).relative()


def _beta_factor(a: Taylor, b: Taylor, exponent: Taylor) -> Taylor:
    """exp(exponent) / (a beta(a, b)), over its value."""
    change = (a + b + 1).lgamma_change() - (a + 1).lgamma_change() - (b + 1).lgamma_change()
    return (exponent + change).exp_ratio() * b.relative() / (a + b).relative()


def _betainc_derivative(a: Any, b: Any, x: Any, orders: tuple[int, int, int]) -> Any:
    def density(*point: Any) -> Any:
        a, b, x = Taylor.variables((*orders[:2], orders[2] - 1), *point)
        rest = (1 - x).relative().log() + np.log1p(-x.value)
        return (_beta_factor(a, b, (a - 1) * x.log() + (b - 1) * rest) * a.relative()).derivative

    def tail(is_lower: bool, depth: int, first: Any, second: Any, x: Any) -> Any:
        a, b = Taylor.variables(orders[:2], first, second)
        exponent = a * np.log(x) + b * np.log1p(-x)
        a, b, x = (a, b, x) if is_lower else (b, a, 1 - x)
        return (_beta_factor(a, b, exponent) * _beta_fraction(a, b, x, depth)).derivative

    valid, total = (a > 0) & (b > 0) & (x >= 0) & (x <= 1), a + b
    if orders[2]:
        excess = x * b - (1 - x) * a
        size = _log_density(a, x * total, excess) + _log_density(b, (1 - x) * total, -excess)
        size = np.where(valid, np.exp(size - _log_density(total, total, 0) + np.log(total)), np.nan)
        steep = ((x == 0) & (a <= orders[2])) | ((x == 1) & (b <= orders[2]))
        return _at_ends(
            _times_where_nonzero(_limited(size, orders, a, b), density, a, b, x), steep, orders
        )
    is_lower = x * (b + 1) < (1 - x) * (a + 1)
    lower = np.where(valid & is_lower, scipy().betainc(a, b, x), 0)
    upper = np.where(valid & ~is_lower, scipy().betaincc(a, b, x), 0)
    return np.where(valid, _from_tails(tail, lower, upper, orders, a, b, x), np.nan)


with_derivatives(
    "Igamma(a, x): The regularized lower incomplete gamma function.",
    lambda a, x: np.where(a <= 0, np.where(x == 0, 0, np.nan), scipy().gammainc(a, x)),
    _igamma_derivative,
    [_SHAPES, (0.5, 4.0)],
)
on_host(
    "Igammac(a, x): 1 - igamma(a, x), accurate far into the tail.",
    in_float64(lambda a, x: np.where(a > 0, scipy().gammaincc(a, x), np.nan)),
    partial_derivatives("IgammaDerivative", sign=-1),
    domain=[_SHAPES, (0.5, 4.0)],
)
with_derivatives(
    "Betainc(a, b, x): The regularized incomplete beta function.",
    lambda a, b, x: scipy().betainc(a, b, x),
    _betainc_derivative,
    [_SHAPES, _SHAPES, (0.2, 0.8)],
)

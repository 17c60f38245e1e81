"""The regularized incomplete gamma and beta functions, with their derivatives of any order.

A derivative in x comes from the density. One in the parameters alone comes from the continued
fraction of the smaller tail (DLMF 8.9 and 8.17), computed in Taylor series. Both series are
relative to their values, which are found apart, so that no large factor is lost to rounding.
"""

import math
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np

from plugrad_ops.define import Function
from plugrad_ops.special import in_float64, on_host, partial_derivatives, scipy, with_derivatives
from plugrad_ops.taylor import Taylor
from plugrad_ops.zeta import BERNOULLI

_MOST_STEPS = 4000  # At the mean they grow as the cube root of the parameters. This reaches 1e7.
_SHAPES = (0.5, 3.0)


def _continued_fraction(numerators: Iterator[Taylor]) -> Taylor:
    """1 / (1 + d1 / (1 + d2 / ...)) over its value, by Steed's method. NaN if it takes too long."""
    total: Any = 1.0
    step: Any = 1.0
    ratio: Any = 1.0
    was_large: Any = True
    for numerator in islice(numerators, _MOST_STEPS):
        product = numerator * ratio
        ratio = 1 / (1 + product)
        step = -(product * ratio) * step
        total = total + step
        sizes = [abs(c) > 2**-54 * abs(total.terms[key]) for key, c in step.terms.items()]
        is_large = np.any(np.broadcast_arrays(*sizes), axis=0)
        # Every other step may be far smaller than the next.
        unsettled, was_large = is_large | was_large, is_large
        if not unsettled.any():
            break
    return total.relative() * np.where(unsettled, np.nan, 1)  # type: ignore[no-any-return]


def _where_it_counts(size: Any, series: Function, *arrays: Any) -> Any:
    """`size` times the derivative of a series, which is computed only where `size` is not 0."""
    result, counts = size.copy(), abs(size) > 0
    if counts.any():
        result[counts] *= series(*(x[counts] for x in arrays)).derivative
    return result


def _log_density(a: Any, x: Any, excess: Any) -> Any:
    """Of the gamma distribution, given `excess` = x - a. For a large a its terms would cancel."""
    plain = scipy().xlogy(a - 1, x) - x - scipy().gammaln(a)
    ratio = np.where(abs(excess) < a / 2, np.log1p(excess / a), np.log(x / a))
    rest = sum(b / (2 * k * (2 * k - 1)) * a ** (1 - 2 * k) for k, b in enumerate(BERNOULLI[:6], 1))
    saddle = (a - 1) * ratio - excess - (math.log(math.tau) + np.log(a)) / 2 - rest
    return np.where(np.isinf(a) | np.isinf(x), -np.inf, np.where(a < 16, plain, saddle))


def _lower_numerators(a: Taylor, x: Any) -> Iterator[Taylor]:
    yield -x / (a + 1)
    for m in count(1):
        yield m / (a + (2 * m - 1)) * (x / (a + 2 * m))
        yield -(a + m) / (a + 2 * m) * (x / (a + (2 * m + 1)))


def _upper_numerators(a: Taylor, x: Any) -> Iterator[Taylor]:
    for m in count(1):
        yield m / (x - a + (2 * m - 1)) * ((a - m) / (x - a + (2 * m + 1)))


def _igamma_derivative(a: Any, x: Any, orders: tuple[int, int]) -> Any:
    # 1 / gamma(a) is a / gamma(a + 1), whose derivatives do not cancel near 0.
    def density(*point: Any) -> Any:
        a, x = Taylor.variables((orders[0], orders[1] - 1), *point)
        return ((a - 1) * x.log() - x - (a + 1).lgamma_change()).exp_ratio() * a.relative()

    def tail(shape: Any, x: Any, is_lower: bool) -> Any:
        (a,) = Taylor.variables(orders[:1], shape)
        factor = (a * np.log(x) - (a + 1).lgamma_change()).exp_ratio()
        if is_lower:
            return factor * _continued_fraction(_lower_numerators(a, x))
        factor = factor * a.relative() / (x - a + 1).relative()
        return factor * _continued_fraction(_upper_numerators(a, x))

    valid = (a > 0) & (x >= 0)
    if orders[1]:
        size = np.where(valid, np.exp(_log_density(a, x, x - a)), np.nan)
        return _at_ends(_where_it_counts(size, density, a, x), (x == 0) & (a <= orders[1]), orders)
    is_lower = x < a + 1
    lower = np.where(valid & is_lower, scipy().gammainc(a, x), 0)
    upper = np.where(valid & ~is_lower, scipy().gammaincc(a, x), 0)
    lower = _where_it_counts(lower, lambda a, x: tail(a, x, True), a, x)
    upper = _where_it_counts(upper, lambda a, x: tail(a, x, False), a, x)
    return np.where(valid, lower - upper, np.nan)


def _at_ends(result: Any, steep: Any, orders: tuple[int, ...]) -> Any:
    """Where the density is 0 and its derivative is not, their ratio says nothing."""
    return np.where(steep & (result == 0) & (orders[-1] > 1), np.nan, result)


def _beta_numerators(a: Taylor, b: Taylor, x: Any) -> Iterator[Taylor]:
    yield -(a + b) * x / (a + 1)
    for m in count(1):
        yield m / (a + (2 * m - 1)) * ((b - m) * x / (a + 2 * m))
        yield -(a + m) / (a + 2 * m) * ((a + b + m) * x / (a + (2 * m + 1)))


def _beta_factor(a: Taylor, b: Taylor, exponent: Taylor) -> Taylor:
    """exp(exponent) / (a beta(a, b)), over its value."""
    change = (a + b + 1).lgamma_change() - (a + 1).lgamma_change() - (b + 1).lgamma_change()
    return (exponent + change).exp_ratio() * b.relative() / (a + b).relative()


def _betainc_derivative(a: Any, b: Any, x: Any, orders: tuple[int, int, int]) -> Any:
    def density(*point: Any) -> Any:
        a, b, x = Taylor.variables((*orders[:2], orders[2] - 1), *point)
        rest = (1 - x).relative().log() + np.log1p(-x.value)
        return _beta_factor(a, b, (a - 1) * x.log() + (b - 1) * rest) * a.relative()

    def tail(first: Any, second: Any, x: Any, is_lower: bool) -> Any:
        a, b = Taylor.variables(orders[:2], first, second)
        exponent = a * np.log(x) + b * np.log1p(-x)
        a, b, x = (a, b, x) if is_lower else (b, a, 1 - x)
        return _beta_factor(a, b, exponent) * _continued_fraction(_beta_numerators(a, b, x))

    valid, total = (a > 0) & (b > 0) & (x >= 0) & (x <= 1), a + b
    if orders[2]:
        excess = x * b - (1 - x) * a
        size = _log_density(a, x * total, excess) + _log_density(b, (1 - x) * total, -excess)
        size = np.where(valid, np.exp(size - _log_density(total, total, 0) + np.log(total)), np.nan)
        steep = ((x == 0) & (a <= orders[2])) | ((x == 1) & (b <= orders[2]))
        return _at_ends(_where_it_counts(size, density, a, b, x), steep, orders)
    is_lower = x * (b + 1) < (1 - x) * (a + 1)
    lower = np.where(valid & is_lower, scipy().betainc(a, b, x), 0)
    upper = np.where(valid & ~is_lower, scipy().betaincc(a, b, x), 0)
    lower = _where_it_counts(lower, lambda *point: tail(*point, is_lower=True), a, b, x)
    upper = _where_it_counts(upper, lambda *point: tail(*point, is_lower=False), a, b, x)
    return np.where(valid, lower - upper, np.nan)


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

"""Modified Bessel functions of the first kind, plain and scaled by exp(-abs(x))."""

import math
from functools import partial
from typing import Any

import numpy as np

from plugrad_core.extend import REQUIRED, Record, Sample, Spec, Tensor, as_int
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import define, require
from plugrad_ops.precision import in_float32
from plugrad_ops.special import in_float64, on_devices, on_host, scipy
from plugrad_ops.transcription import exp, horner, is_double, negligible, sqrt, where

_UNIT = 16  # The series are in x / 16 or 16 / x, so that their coefficients fit float32.


def _crossover(x: Any) -> int:
    """From here on the asymptotic series, whose error is exp(-2 x), is exact in this dtype."""
    return 20 if is_double(x) else 10


def _power_series(x: Any, order: int) -> Any:
    """I(x), below the crossover."""
    ratio, coefficients = _UNIT**2 / 4, [1.0]
    for k in range(1, 36 if is_double(x) else 18):
        coefficients.append(coefficients[-1] * ratio / (k * (k + order)))
    total = horner(x * x * _UNIT**-2, coefficients)
    return 0.5 * x * total if order else total


def _asymptotic(size: Any, order: int, count: int, crossover: int) -> Any:
    """The integral of `_scaled_derivative` beyond `crossover`, by expanding it about u = 0."""
    inverse, coefficients = _UNIT / size, []
    term = math.gamma(count + 0.5) / (math.pi * math.sqrt(2) * _UNIT**count)
    least = negligible(size) * term
    for k in range(2 * crossover):
        coefficients.append(term * (1 - order * k * 2 / (k - 0.5)))
        term *= (k + 0.5) * (k + count + 0.5) / (2 * (k + 1) * _UNIT)
        if term * (_UNIT / crossover) ** (k + 1) < least:
            break
    return horner(inverse, [0.0] * count + coefficients) / sqrt(size)


def _far(x: Any, order: int) -> Any:
    scaled = _asymptotic(abs(x), order, 0, _crossover(x))
    return where(x < 0, -scaled, scaled) if order else scaled


def _scaled(x: Any, order: int) -> Any:
    return where(abs(x) < _crossover(x), _power_series(x, order) * exp(-abs(x)), _far(x, order))


def _plain(x: Any, order: int) -> Any:
    root = exp(0.5 * abs(x))  # Halved, as exp overflows before the result.
    far = where(abs(x) > 800, x * math.inf if order else math.inf, _far(x, order) * root * root)
    return where(abs(x) < _crossover(x), _power_series(x, order), far)


def _scaled_derivative(x: Any, order: int, count: int) -> Any:
    """The recurrences for it cancel far out, and divide by zero at 0. So this is its integral.

    With u = 1 - cos(t), that is the mean of (-u) ** count * cos(order t) * exp(-u x) for t from 0
    to pi. The integrand is periodic, so the midpoint rule converges geometrically.
    """
    size, crossover = abs(x), _crossover(x) + 2 * count + 2
    nodes, near = crossover + 2, 0.0
    for k in reversed(range(nodes)):
        angle = math.pi * (k + 0.5) / nodes
        u = 2 * math.sin(angle / 2) ** 2
        near = near + u**count * math.cos(order * angle) / nodes * exp(size * -u)
    right = (-1) ** count * where(
        size < crossover, near, _asymptotic(size, order, count, crossover)
    )
    if (order + count) % 2 == 0:
        return right
    return where(x < 0, -right, where(x > 0, right, size))  # At the jump, the mean of its sides.


def _overflowing(x: Any, order: int, values: Any) -> Any:
    """`values`, with an infinity where SciPy overflowed to NaN."""
    return np.where(np.isnan(values) & (abs(x) > 700), np.sign(x) ** order * np.inf, values)


def _unscaled(x: Any, order: int) -> Any:
    """SciPy's own i0 and i1 overflow before their results do."""
    root = np.exp(0.5 * abs(x))
    return _overflowing(x, order, (scipy().i1e if order else scipy().i0e)(x) * root * root)


def _any_order(x: Any, order: int) -> Any:
    # SciPy's iv gives NaN for the very least arguments.
    series = (x / 2) ** order * scipy().rgamma(order + 1)
    return _overflowing(x, order, np.where(abs(x) < 1e-10, series, scipy().iv(order, x)))


def _vjp(g: Tensor, x: Tensor, order: int) -> Any:
    """The usual form, I0 - I1 / x, has no derivative at zero, and this one has all."""
    return g * (0.5 * raw.BesselI(x, order=order - 1) + 0.5 * raw.BesselI(x, order=order + 1))


on_devices(
    "BesselI0(x): The modified Bessel function of the first kind, of order 0.",
    partial(_unscaled, order=0),
    partial(_plain, order=0),
    lambda g, x: g * raw.BesselI1(x),
)
on_devices(
    "BesselI1(x): The modified Bessel function of the first kind, of order 1.",
    partial(_unscaled, order=1),
    partial(_plain, order=1),
    lambda g, x: _vjp(g, x, 1),
)
on_host(
    "BesselI(x): The modified Bessel function of the first kind, of any whole order.",
    in_float64(_any_order),
    lambda op, g: _vjp(g, *op.inputs, **op.attrs),
    attrs={"order": REQUIRED},
    attr_docs={"order": "int: not negative."},
    normalize=lambda x, order: {"order": abs(as_int(order, "order"))},
    samples=lambda s: [Sample(s.values(s.m, s.n), order=order) for order in (0, 2, -3)],
)
on_devices(
    "BesselI0e(x): exp(-abs(x)) * bessel_i0(x), which never overflows.",
    lambda x: scipy().i0e(x),
    partial(_scaled, order=0),
    lambda g, x: g * raw.BesselIeDerivative(x, order=0, count=1),
)
on_devices(
    "BesselI1e(x): exp(-abs(x)) * bessel_i1(x), which never overflows.",
    lambda x: scipy().i1e(x),
    partial(_scaled, order=1),
    lambda g, x: g * raw.BesselIeDerivative(x, order=1, count=1),
)


def _derivative_attrs(x: Spec, order: Any, count: Any) -> dict[str, Any]:
    order, count = as_int(order, "order"), as_int(count, "count")
    require(order in (0, 1) and count > 0, "order must be 0 or 1, and count must be positive.")
    return {"order": order, "count": count}


def _next_derivative(op: Record, g: Tensor) -> Any:
    return g * raw.BesselIeDerivative(*op.inputs, **{**op.attrs, "count": op.attrs["count"] + 1})


define(
    "BesselIeDerivative(x): BesselI0e or BesselI1e, by `order`, differentiated `count` times.",
    family="elementwise",
    attrs={"order": 0, "count": 1},
    attr_docs={"order": "int: 0 or 1.", "count": "int: positive."},
    normalize=_derivative_attrs,
    decomposition=in_float32(_scaled_derivative),
    gradient=_next_derivative,
    reads=["x"],
    wide=True,
    samples=lambda s: [Sample(s.values(s.m, s.n), order=order) for order in (0, 1)],
)

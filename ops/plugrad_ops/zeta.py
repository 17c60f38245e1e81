"""The Hurwitz zeta function, and the polygamma functions that are multiples of it."""

from typing import Any

import numpy as np

from plugrad_core.extend import Record, Sample, Sampler, Spec, Tensor, broadcast_shapes
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import REAL, require_dtype
from plugrad_ops.special import in_float64, on_host, scipy, with_derivatives
from plugrad_ops.taylor import Taylor
from plugrad_ops.tensors import cast

BERNOULLI = (
    1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798,
    -174611 / 330, 854513 / 138,
)  # fmt: skip
"""The Bernoulli numbers 2, 4, 6 and so on."""

STIRLING = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI, 1)]
"""The coefficients of 1 / x, 1 / x ** 3 and so on in lgamma(x). They serve float64 from 8 on."""

_SUMMED = 12


def hurwitz(x: Any, q: Any) -> Any:
    """SciPy's zeta takes a step for each integer between a negative q and 0, so this reflects."""
    zeta = scipy().zeta
    far = (q < -16) & (q != np.floor(q)) & (x > 1) & (x == np.floor(x))
    result = np.where(q == -np.inf, np.nan, zeta(x, np.where(far, 1, q)))
    x, q = x[far], q[far]
    sign = (-1) ** x
    result[far] = zeta(x, q % 1) + sign * zeta(x, -q % 1) - sign * zeta(x, 1 - q)
    return result


def _euler_maclaurin(x: Taylor, q: Any) -> Any:
    def power(base: Any) -> Any:
        return (x * -np.log(base)).exp_ratio() * base**-x.value

    start = q + _SUMMED
    last = power(start)
    total, term = last * start / (x - 1) + 0.5 * last, last * x / (2 * start)
    for k, bernoulli in enumerate(BERNOULLI, 1):
        total = total + bernoulli * term
        term = term * ((x + (2 * k - 1)) / start) * ((x + 2 * k) / start)
        term = term / ((2 * k + 1) * (2 * k + 2))
    return sum((power(q + k) for k in reversed(range(_SUMMED))), total)


def _zeta_derivative(x: Any, q: Any, orders: tuple[int, int]) -> Any:
    """Each derivative in q multiplies by -x, and raises x by 1."""
    (s,), count = Taylor.variables(orders[:1], x), orders[1]
    series = _euler_maclaurin(s + count, q) if orders[0] else hurwitz(x + count, q)
    for k in range(count):
        series = -(s + k) * series
    vanishes = (q == np.inf) | ((x == np.inf) & (q > 1))
    return np.where(x > 1, np.where(vanishes, 0, series.derivative), np.nan)


with_derivatives(
    "Zeta(x, q): The Hurwitz zeta function: the sum of (q + n) ** -x for n = 0, 1, 2 and so on.",
    hurwitz,
    _zeta_derivative,
    [(1.8, 3.0), (1.0, 3.0)],
)


def _polygamma(a: Any, x: Any) -> Any:
    higher = (-1) ** (a + 1) * scipy().gamma(a + 1) * hurwitz(a + 1, x)
    return np.where((a >= 0) & (a == np.floor(a)), np.where(a, higher, scipy().psi(x)), np.nan)


def _polygamma_infer(a: Spec, x: Spec) -> Spec:
    require_dtype(a, REAL, "the order a")
    return Spec(broadcast_shapes(a.shape, x.shape), x.dtype)


def _polygamma_gradient(op: Record, g: Tensor) -> Any:
    a, x = op.inputs
    return None, g * raw.Polygamma(cast(a, x.dtype) + 1, x)


def _polygamma_samples(s: Sampler) -> list[Sample]:
    x = s.values(s.m, s.n, low=1.2, high=4.0)
    return [Sample(np.array(1, np.int32), x), Sample(np.arange(s.n, dtype=np.int32) % 4, x)]


on_host(
    "Polygamma(a, x): The a-th derivative of digamma. NaN unless a is 0, 1, 2 and so on.",
    in_float64(_polygamma),
    _polygamma_gradient,
    own_dtype=["a"],
    infer=_polygamma_infer,
    samples=_polygamma_samples,
)

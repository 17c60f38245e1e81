"""The logarithm of the gamma function, and its first two derivatives.

Each formula has Stirling's series from 8 on, a recurrence below that, and a reflection for
negative numbers. The sine in a reflection is of the exact distance to the nearest integer.
"""

import math
from typing import Any

import numpy as np

from plugrad_core.extend import raw_ops as raw
from plugrad_ops.special import in_float64, on_devices, scipy
from plugrad_ops.transcription import chebyshev, floor, horner, is_double, log, rint, sin, where
from plugrad_ops.zeta import BERNOULLI, STIRLING, hurwitz

_FAR = 8
_CLEAR_OF_POLES = (0.5, 4.0)

# lgamma(2 + t) / t, for t from -1/2 to 1/2.
_LGAMMA = (
    0.41418612492156676, 0.16322170068760064, -0.008658972394126285, 0.0006727515726001485,
    -6.13955696362823e-05, 6.1100657970036e-06, -6.410003033826e-07, 6.96224269277e-08,
    -7.7472487338e-09, 8.774075141e-10, -1.00702669e-10, 1.1678602e-11, -1.365687e-12,
    1.60794e-13, -1.904e-14, 2.265e-15, -2.71e-16, 3.2e-17,
)  # fmt: skip
# digamma(y) y / (y - root), for y from 1 to 2.
_DIGAMMA = (
    1.4185893690786895, 0.15953122547479942, -0.008042692365665072, 0.000581825272033219,
    -4.8654508852576e-05, 4.379169553512e-06, -4.10942274726e-07, 3.9549994402e-08,
    -3.867676914e-09, 3.82181939e-10, -3.802703e-11, 3.801384e-12, -3.8122e-13, 3.8315e-14,
    -3.857e-15, 3.89e-16, -3.9e-17,
)  # fmt: skip
# That root less 1, in two parts. The first is exact in float32.
_ROOT_HIGH, _ROOT_LOW = 0.46163177490234375, 3.7006601859126265e-07
_DIGAMMA_SERIES = [b / (2 * k) for k, b in enumerate(BERNOULLI, 1)]


def _terms(x: Any) -> int:
    """Of Stirling's series."""
    return 11 if is_double(x) else 4


def _lgamma(x: Any) -> Any:
    reflected = x < -0.5
    a = where(reflected, -x, x)
    whole = rint(a)
    t = a - whole
    # gamma(a) is gamma(2 + t) times this, or below 1.5 over it.
    factor = where(whole < 2, where(whole < 1, abs(a) * (1 + a), a), 1)
    for k in range(2, _FAR):
        factor = where(whole > k, factor * (k + t), factor)
    is_near, inverse = a < _FAR, 1 / a
    logarithm = log(where(is_near, factor, a))
    near = t * chebyshev(2 * t, _LGAMMA) + where(whole < 2, -logarithm, logarithm)
    series = inverse * horner(inverse * inverse, STIRLING[: _terms(x)])
    far = (a - 0.5) * (logarithm - 1) + (math.log(math.tau) / 2 - 0.5 + series)
    positive = where(is_near, near, far)
    negative = -log(a * abs(sin(math.pi * t)) / math.pi) - positive
    return where(reflected, where(abs(t) > 0, negative, math.inf), positive)


def _digamma(x: Any) -> Any:
    reflected = x < 0
    a = where(reflected, 1 - x, x)
    whole, inverse = floor(a), 1 / a
    t = a - whole
    near = (t - _ROOT_HIGH - _ROOT_LOW) * chebyshev(2 * t - 1, _DIGAMMA) / (1 + t)
    near = where(whole < 1, near - inverse, near)
    for k in range(1, _FAR - 1):
        near = where(whole > k, near + 1 / (k + t), near)
    series = inverse * horner(inverse * inverse, _DIGAMMA_SERIES[: _terms(x)])
    positive = where(a < _FAR, near, log(a) - inverse * (0.5 + series))
    offset = x - rint(x)
    cotangent = sin(math.pi * (0.5 - abs(offset))) / sin(math.pi * offset)
    negative = where(abs(offset) > 0, positive - math.pi * cotangent, math.nan)
    return where(reflected, negative, positive)


def _trigamma(x: Any) -> Any:
    reflected = x < 0
    a = where(reflected, 1 - x, x)
    inverse = 1 / (a + _FAR)
    series = inverse * horner(inverse * inverse, BERNOULLI[: _terms(x)])
    positive = inverse * (1 + inverse * (0.5 + series))
    for k in reversed(range(_FAR)):
        inverse = 1 / (a + k)
        positive = positive + inverse * inverse
    cosecant = math.pi / sin(math.pi * (x - rint(x)))
    return where(reflected, cosecant * cosecant - positive, positive)


on_devices(
    "Lgamma(x): The logarithm of the gamma function's absolute value.",
    lambda x: np.where(np.isinf(x), np.inf, scipy().gammaln(x)),  # SciPy gives -inf at -inf.
    _lgamma,
    lambda g, x: g * raw.Digamma(x),
    domain=_CLEAR_OF_POLES,
)
on_devices(
    "Digamma(x): The derivative of lgamma.",
    lambda x: scipy().psi(x),
    _digamma,
    lambda g, x: g * raw.Trigamma(x),
    domain=_CLEAR_OF_POLES,
)
on_devices(
    "Trigamma(x): The derivative of digamma.",
    in_float64(lambda x: hurwitz(np.full_like(x, 2), x)),
    _trigamma,
    lambda g, x: g * raw.Polygamma(2, x),
    domain=(1.0, 4.0),
)

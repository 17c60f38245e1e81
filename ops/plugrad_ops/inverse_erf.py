"""The inverses of the error function and of the normal distribution function."""

import math
from typing import Any

from plugrad_core.extend import raw_ops as raw
from plugrad_ops.special import on_devices, scipy
from plugrad_ops.transcription import chebyshev, log, sqrt, where

# With w = -log(1 - x ** 2): erfinv(x) / x, for w from 0 to 4.
_CENTRE = (
    1.3744818145497262, 0.48955407172250603, -0.002347420571202633, -0.003297153115578323,
    0.00037716995725822, 1.8762716918322e-05, -8.674828692861e-06, 4.31671427597e-07,
    1.3074344649e-07, -1.9980651609e-08, -8.88728447e-10, 4.80290474e-10, -2.3059273e-11,
    -7.87095e-12, 1.14706e-12, 6.5106e-14, -2.94e-14, 1.15e-15, 5.18e-16, -6.8e-17,
)  # fmt: skip
# The same times s = 1 / sqrt(w), for s from 1/28 to 1/2. That reaches the least float64.
_TAIL = (
    0.9599313634989934, -0.037370207468298534, 0.003653998794295104, 0.002945855847809201,
    0.000129016100518777, 0.0001608188400067, -3.8697873550773e-05, -2.1146384142137e-05,
    -6.840145667593e-06, 4.265153729665e-06, 1.769225785853e-06, -1.72235970653e-07,
    -5.67683550237e-07, -6.658776589e-09, 1.11286585741e-07, 2.5655471962e-08, -3.0152659446e-08,
    -6.501721282e-09, 6.552660216e-09, 2.334538699e-09, -1.987991175e-09, -4.86411003e-10,
    5.19064441e-10, 1.30684564e-10, -1.71149686e-10, -1.4727545e-11, 4.855125e-11, -3.55404e-13,
    -1.5290101e-11, 2.967875e-12, 3.941487e-12, -1.544624e-12, -9.725473e-13, 7.20588e-13,
    1.30025e-13, -2.52293e-13, 1.6808e-14, 7.9235e-14, -2.8006e-14, -1.7432e-14, 1.3962e-14,
    1.729e-15, -5.269e-15, 1.157e-15, 1.364e-15, -8.39e-16, -1.78e-16, 3.54e-16, -7e-17, -9.5e-17,
    6e-17,
)  # fmt: skip


def _inverse(x: Any, rest: Any) -> Any:
    """erfinv(x), given `rest` = 1 - x ** 2 with the digits that `x` has lost."""
    w = -log(rest)
    root = sqrt(abs(w))
    tail = where(w > 784, w, root * chebyshev((56 / root - 15) / 13, _TAIL))
    return x * where(w < 4, chebyshev(0.5 * w - 1, _CENTRE), tail)


on_devices(
    "Erfinv(x): The inverse of the error function.",
    lambda x: scipy().erfinv(x),
    lambda x: _inverse(x, (1 - x) * (1 + x)),
    lambda g, out: g * (math.sqrt(math.pi) / 2 * raw.Exp(out * out)),
    domain=(-0.9, 0.9),
)
on_devices(
    "Ndtri(x): The inverse of the standard normal distribution function.",
    lambda x: scipy().ndtri(x),
    lambda x: math.sqrt(2) * _inverse(2 * x - 1, 4 * x * (1 - x)),
    lambda g, out: g * (math.sqrt(math.tau) * raw.Exp(0.5 * out * out)),
    domain=(0.1, 0.9),
)

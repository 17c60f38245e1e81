"""The inverse hyperbolic cosine and tangent."""

import math
from typing import Any

import numpy as np

from plugrad_core.extend import Tensor
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import INEXACT, elementwise, in_float32


def _leg(x: Tensor) -> Any:
    """sqrt(x ** 2 - 1), with no square to cancel or overflow."""
    return raw.Sqrt(x - 1) * raw.Sqrt(x - -1)  # A sum would lose an imaginary part of -0.


def _acosh(x: Tensor) -> Any:
    return raw.SelectV2(x > 2**30, raw.Log(x) + math.log(2), raw.Log1p(x - 1 + _leg(x)))


def _atanh(x: Tensor) -> Any:
    return raw.Sign(x) * (0.5 * raw.Log1p(2 * abs(x) / (1 - abs(x))))


def _atanh_vjp(g: Tensor, x: Tensor) -> Any:
    """The two forms cancel neither near 1 nor, in the derivative, near 0."""
    return g / raw.SelectV2(abs(x) < 0.5, 1 - x * x, (1 - x) * (1 + x))


elementwise(
    "Acosh(x): The inverse hyperbolic cosine.",
    np.arccosh,
    "acosh(x)",
    lambda g, x: g / _leg(x),
    formula=in_float32(_acosh),
    dtypes=INEXACT,
    domain=(1.3, 3.5),
)
elementwise(
    "Atanh(x): The inverse hyperbolic tangent.",
    np.arctanh,
    "atanh(x)",
    _atanh_vjp,
    formula=in_float32(_atanh),
    dtypes=INEXACT,
    domain=(-0.9, 0.9),
)

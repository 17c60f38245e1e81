"""Exponentials, logarithms, trigonometry and erf. The formulas keep their accuracy near zero."""

import math
from functools import partial
from typing import Any

import numpy as np

from plugrad_core.extend import Tensor
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import INEXACT, elementwise
from plugrad_ops.precision import in_float32
from plugrad_ops.special import scipy

UNIT = (-0.9, 0.9)
_analytic = partial(elementwise, dtypes=INEXACT)


def _expm1(x: Tensor) -> Any:
    # Dividing by the logarithm of the rounded exponential cancels that rounding error.
    u = raw.Exp(x)
    near_zero = raw.SelectV2(u == 1, x, (u - 1) * (x / raw.Log(u)))
    return raw.SelectV2(abs(x) < 0.5, near_zero, u - 1)


def _log1p(x: Tensor) -> Any:
    u = 1 + x
    near_zero = raw.SelectV2(u == 1, x, raw.Log(u) * (x / (u - 1)))
    return raw.SelectV2(abs(x) < 0.5, near_zero, raw.Log(u))


def _sinh(x: Tensor) -> Any:
    small, root = raw.Expm1(x), raw.Exp(0.5 * abs(x))  # Halved, as exp overflows before sinh.
    large = raw.Sign(x) * (0.5 * root * root - 0.5 / root / root)
    return raw.SelectV2(abs(x) < 1, 0.5 * (small + small / (small + 1)), large)


def _cosh(x: Tensor) -> Any:
    root = raw.Exp(0.5 * abs(x))
    return 0.5 * root * root + 0.5 / root / root


def _tanh(x: Tensor) -> Any:
    e = raw.Expm1(-2 * abs(x))
    return raw.Sign(x) * abs(e / (e + 2))


def _hypotenuse(x: Tensor) -> Any:
    """sqrt(1 + x ** 2), with no square that leaves the range."""
    if x.dtype.is_complex:
        return _cos_of_asin(raw.Complex(-raw.Imag(x), raw.Real(x)))
    far = abs(x) > 2**30
    return raw.SelectV2(far, abs(x), raw.Sqrt(1 + raw.Square(raw.SelectV2(far, 0, x))))


def _asinh(x: Tensor) -> Any:
    size = abs(x)
    near = raw.Log1p(size + size * (size / (1 + _hypotenuse(x))))
    return raw.Sign(x) * raw.SelectV2(size > 2**30, raw.Log(size) + math.log(2), near)


def _cos_of_asin(x: Tensor) -> Any:
    """sqrt(1 - x ** 2), in forms that cancel neither near 1 nor, in the derivative, near 0."""
    if x.dtype.is_complex:  # Only subtracting keeps the sign of a zero: the side of a branch cut.
        return raw.Sqrt(-(x - 1)) * raw.Sqrt(x - -1)
    return raw.Sqrt(raw.SelectV2(abs(x) < 0.5, 1 - x * x, (1 - x) * (1 + x)))


def _sinh_of_acosh(x: Tensor) -> Any:
    """sqrt(x ** 2 - 1), with no square to cancel or overflow."""
    return raw.Sqrt(x - 1) * raw.Sqrt(x - -1)  # A sum would lose an imaginary part of -0.


def _acosh(x: Tensor) -> Any:
    return raw.SelectV2(x > 2**30, raw.Log(x) + math.log(2), raw.Log1p(x - 1 + _sinh_of_acosh(x)))


def _atanh(x: Tensor) -> Any:
    return raw.Sign(x) * (0.5 * raw.Log1p(2 * abs(x) / (1 - abs(x))))


def _atanh_vjp(g: Tensor, x: Tensor) -> Any:
    """The two forms cancel neither near 1 nor, in the derivative, near 0."""
    return g / raw.SelectV2(abs(x) < 0.5, 1 - x * x, (1 - x) * (1 + x))


def _over_squared_length(a: Tensor, b: Tensor) -> Any:
    """a / (a ** 2 + b ** 2), with no square that leaves the range."""
    size = raw.StopGradient(raw.Maximum(abs(a), abs(b)))
    far = raw.IsInf(size)
    a, b, unit = (raw.SelectV2(far, 1, each) for each in (a, b, size))
    a, b = a / unit, b / unit
    return a / (a * a + b * b) / size


def _atan_vjp(g: Tensor, x: Tensor) -> Any:
    if x.dtype.is_complex:
        return g / (x + 1j) / (x - 1j)
    return g * _over_squared_length(raw.OnesLike(x), x)


_analytic("Exp(x): e ** x.", np.exp, "exp(x)", lambda g, out: g * out, primitive=True)
_analytic(
    "Log(x): The natural logarithm.",
    np.log,
    "log(x)",
    lambda g, x: g / x,
    domain=(0.3, 2.5),
    primitive=True,
)
_analytic(
    "Expm1(x): exp(x) - 1.",
    np.expm1,
    "expm1(x)",
    lambda g, x: g * raw.Exp(x),
    formula=in_float32(_expm1),
)
_analytic(
    "Log1p(x): log(1 + x).",
    np.log1p,
    "log1p(x)",
    lambda g, x: g / (1 + x),
    formula=in_float32(_log1p),
    domain=(-0.7, 2.0),
)
_analytic("Sin(x): The sine.", np.sin, "sin(x)", lambda g, x: g * raw.Cos(x), primitive=True)
_analytic("Cos(x): The cosine.", np.cos, "cos(x)", lambda g, x: -g * raw.Sin(x), primitive=True)
_analytic(
    "Tan(x): The tangent.",
    np.tan,
    "tan(x)",
    lambda g, out: g * (1 + out * out),
    formula=in_float32(lambda x: raw.Sin(x) / raw.Cos(x)),
    domain=UNIT,
)
elementwise(
    "Atan2(y, x): The angle of the point (x, y).",
    np.arctan2,
    "atan2(y, x)",
    lambda g, y, x: g * _over_squared_length(x, y),
    lambda g, y, x: -g * _over_squared_length(y, x),
    domain=[(0.3, 2.5), (-2.0, 2.0)],
    primitive=True,
)
_analytic(
    "Asin(x): The inverse sine.",
    np.arcsin,
    "asin(x)",
    lambda g, x: g / _cos_of_asin(x),
    formula=in_float32(lambda x: raw.Atan2(x, _cos_of_asin(x))),
    domain=UNIT,
)
_analytic(
    "Acos(x): The inverse cosine.",
    np.arccos,
    "acos(x)",
    lambda g, x: -g / _cos_of_asin(x),
    formula=in_float32(lambda x: raw.Atan2(_cos_of_asin(x), x)),
    domain=UNIT,
)
_analytic(
    "Atan(x): The inverse tangent.",
    np.arctan,
    "atan(x)",
    _atan_vjp,
    formula=lambda x: raw.Atan2(x, 1),
)
_analytic(
    "Sinh(x): The hyperbolic sine.",
    np.sinh,
    "sinh(x)",
    lambda g, x: g * raw.Cosh(x),
    formula=in_float32(_sinh),
)
_analytic(
    "Cosh(x): The hyperbolic cosine.",
    np.cosh,
    "cosh(x)",
    lambda g, x: g * raw.Sinh(x),
    formula=in_float32(_cosh),
)
_analytic(
    "Tanh(x): The hyperbolic tangent.",
    np.tanh,
    "tanh(x)",
    lambda g, out: g * (1 - out * out),
    formula=in_float32(_tanh),
)
_analytic(
    "Asinh(x): The inverse hyperbolic sine.",
    np.arcsinh,
    "asinh(x)",
    lambda g, x: g / _hypotenuse(x),
    formula=in_float32(_asinh),
)
_analytic(
    "Acosh(x): The inverse hyperbolic cosine.",
    np.arccosh,
    "acosh(x)",
    lambda g, x: g / _sinh_of_acosh(x),
    formula=in_float32(_acosh),
    domain=(1.3, 3.5),
)
_analytic(
    "Atanh(x): The inverse hyperbolic tangent.",
    np.arctanh,
    "atanh(x)",
    _atanh_vjp,
    formula=in_float32(_atanh),
    domain=(-0.9, 0.9),
)
elementwise(
    "Erf(x): The error function.",
    lambda x, out=None: scipy().erf(x, out=out),
    "erf(x)",
    lambda g, x: g * (2 / math.sqrt(math.pi) * raw.Exp(-(x * x))),
    primitive=True,
)
elementwise(
    "Erfc(x): 1 - erf(x), accurate far into the tail.",
    lambda x, out=None: scipy().erfc(x, out=out),
    "erfc(x)",
    lambda g, x: g * (-2 / math.sqrt(math.pi) * raw.Exp(-(x * x))),
    primitive=True,
)

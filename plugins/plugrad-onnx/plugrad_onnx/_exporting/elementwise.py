"""Exporters of elementwise ops."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

import plugrad as pg
from plugrad.extend import Spec
from plugrad_onnx._exporting.builder import Builder, Value
from plugrad_onnx._exporting.table import FLOAT32, computes, exports, same

_RENAMED = {
    "AddV2": "Add",
    "RealDiv": "Div",
    "IsNan": "IsNaN",
    "Invert": "BitwiseNot",
    "LessEqual": "LessOrEqual",
    "GreaterEqual": "GreaterOrEqual",
    "Maximum": "Max",
    "Minimum": "Min",
    **{f"Logical{name}": name for name in ("And", "Or", "Xor", "Not")},
}


def _as_in_onnx(names: str, **how: Any) -> None:
    for name in names.split():
        computes(name, **how)(same(_RENAMED.get(name, name)))


_as_in_onnx("AddV2 Sub Mul RealDiv Neg Reciprocal Sqrt Exp Log Sin Cos Tanh Floor Ceil Round Sign")
_as_in_onnx("IsNan IsInf Equal LogicalAnd LogicalOr LogicalXor LogicalNot")
_as_in_onnx("BitwiseAnd BitwiseOr BitwiseXor Invert")
_as_in_onnx("Abs Less LessEqual Greater GreaterEqual", uint64="stays")
_as_in_onnx("Maximum Minimum", uint64="orders")
_as_in_onnx("Relu Elu LeakyRelu Sigmoid Softplus", only=FLOAT32)
_as_in_onnx("Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh", only=FLOAT32)

exports("Identity StopGradient Copy PreventGradient")(lambda b, x, *others, **attrs: x)
exports("GraphGradient CustomGradient")(lambda b, *values, count, **attrs: values[:count])
exports("Cast")(lambda b, x, DstT: b.cast(x, DstT))
exports("SelectV2")(Builder.where)
computes("NotEqual")(lambda b, x, y: ~b.op("Equal", x, y))
computes("Gelu", FLOAT32)(
    lambda b, x, approximate: b.op(
        "Gelu",
        b.op("Max", x, -40.0),  # At -inf it would multiply an infinity by 0.
        approximate="tanh" if approximate else "none",
    )
)


def _divided(b: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    """The quotient, rounded down, and the remainder. ONNX's Div rounds integers towards 0."""
    if y.dtype.is_floating:
        rest = b.op("Mod", x, y, fmod=1)
        crosses = (abs(rest) > 0) & ((rest < 0) ^ (y < 0))
        quotient = b.op("Round", (x - rest) / y) - b.cast(crosses, x.dtype)
        return b.where(b.op("Equal", y, 0), x / y, quotient), b.where(crosses, rest + y, rest)
    y += b.cast(b.check(b.op("Equal", y, 0)), y.dtype)
    if y.dtype is pg.uint64:
        quotient = x / y
    else:  # Dividing the lowest integer by -1 traps on some processors.
        negates = b.op("Equal", y, -1)
        quotient = b.where(negates, -x, x / b.where(negates, 1, y))
        rest = x - quotient * y
        quotient -= b.cast(~b.op("Equal", rest, 0) & ((rest < 0) ^ (y < 0)), x.dtype)
    return quotient, x - quotient * y


computes("FloorDiv", uint64="stays")(lambda b, x, y: _divided(b, x, y)[0])
computes("FloorMod", uint64="stays")(lambda b, x, y: _divided(b, x, y)[1])


@computes("Pow")
def _power(b: Builder, x: Value, y: Value) -> Value:
    """onnxruntime takes integers through float64, so those are squared for each bit of `y`."""
    if x.dtype.is_floating:
        return b.op("Pow", x, y)
    (result,) = b.results
    if not result.dtype.is_unsigned:
        y += b.cast(b.check(y < 0), y.dtype)
    start = [b.full(1, result.shape, x.dtype), x, b.cast(y, pg.uint64)]
    carried = [Spec(each.shape, each.dtype) for each in start]
    with b.body([Spec((), pg.int64), Spec((), pg.bool), *carried]) as body:
        _, flag, power, factor, bits = body.inputs
        is_odd = b.op("BitwiseAnd", bits, 1) > 0
        body.outputs = [flag, b.where(is_odd, power * factor, power), factor * factor, bits / 2]
    rounds, dtypes = 8 * result.dtype.size, [each.dtype for each in start]
    return b.op("Loop", rounds, True, *start, body=body, dtypes=dtypes)


@computes("Atan2")
def _angle(b: Builder, y: Value, x: Value) -> Value:
    """From the angle in the first octant. One over a zero has that zero's sign."""
    low, high = b.op("Min", abs(x), abs(y)), b.op("Max", abs(x), abs(y))
    ratio = b.where(b.op("Equal", low, high), b.cast(high > 0, x.dtype), low / high)
    angle = b.cast(b.op("Atan", b.cast(ratio, pg.float32)), x.dtype)
    if x.dtype is pg.float64:  # A step of Newton's method, which triples the digits.
        sine, cosine = b.op("Sin", angle), b.op("Cos", angle)
        angle += (ratio * cosine - sine) / (cosine + ratio * sine)
    angle = b.where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = b.where(x + 1 / x < 0, math.pi - angle, angle)
    return b.where(y + 1 / y < 0, -angle, angle)


@cache
def _series(degree: int) -> tuple[Any, Any]:
    """Two polynomials in u, which runs from -1 to 1, with their highest powers first.

    One is erf(x) / x at x * x = (u + 1) / 8, and one erfcx(x) / t at t = 2 / (2 + x) = (u + 1) / 2.
    """
    from scipy.special import erf, erfcx

    def near(u: Any) -> Any:
        return erf(x := np.sqrt((u + 1) / 8)) / x

    def far(u: Any) -> Any:
        return erfcx(4 / (u + 1) - 2) * 2 / (u + 1)

    fits = Chebyshev.interpolate(near, 8), Chebyshev.interpolate(far, degree)
    near_terms, far_terms = (each.convert(kind=Polynomial).coef[::-1].tolist() for each in fits)
    return near_terms, far_terms


def _horner(u: Value, coefficients: Any) -> Any:
    total, *rest = coefficients
    for each in rest:
        total = u * total + each
    return total


@computes("Erfc")
def _erfc(b: Builder, x: Value) -> Value:
    """ONNX has none, and 1 - erf(x) would lose the tail."""
    terms = _series(24 if x.dtype is pg.float64 else 12)[1]
    x = b.cast(x, pg.float64)
    t = 2 / (2 + abs(x))
    tail = t * _horner(2 * t - 1, terms) * b.op("Exp", -(x * x))
    return b.where(x < 0, 2 - tail, tail)


@computes("Erf")
def _erf(b: Builder, x: Value) -> Value:
    if x.dtype is pg.float32:
        return b.op("Erf", x)
    return b.where(abs(x) < 0.5, x * _horner(8 * x * x - 1, _series(24)[0]), 1 - _erfc(b, x))

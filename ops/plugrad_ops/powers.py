"""Powers, and division with a remainder: the arithmetic that some integers cannot take."""

from typing import Any

import numpy as np

from plugrad_core.extend import Sample, Sampler, Tensor, errors, literal_value
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import NUMERIC, POSITIVE, REAL, Function, elementwise

_BY_ZERO = "integer division by zero."
_NEGATIVE_POWER = "Pow: an integer has no negative powers. Cast it to a float."

_FLOAT_QUOTIENT = """\
if (y == 0) return x / y;
T rest = fmod(x, y), ratio = (x - rest) / y;
if (rest != 0 && (y < 0) != (rest < 0)) ratio -= 1;
T whole = floor(ratio);
return ratio == 0 ? copysign((T)0, x / y) : ratio - whole > 0.5f ? whole + 1 : whole;"""
_FLOAT_REMAINDER = """\
T rest = fmod(x, y);
return rest == 0 ? copysign((T)0, y) : (y < 0) != (rest < 0) ? rest + y : rest;"""
# Dividing the lowest integer by -1 traps on some processors.
_INTEGER_QUOTIENT = f"""\
if (y == 0) RAISE(DivisionByZeroError, "FloorDiv: {_BY_ZERO}");
return y < 0 && y + 1 == 0 ? (T)(0 - (ulong)x) : x / y - (x % y != 0 && (x < 0) != (y < 0));"""
_INTEGER_REMAINDER = f"""\
if (y == 0) RAISE(DivisionByZeroError, "FloorMod: {_BY_ZERO}");
return y < 0 && y + 1 == 0 ? 0 : x % y + (x % y != 0 && (x < 0) != (y < 0) ? y : 0);"""
# The general power is many times slower than multiplying, and need not be exact.
_FLOAT_POWER = """\
if (y == (T)1) return x;
if (y == (T)2) return x * x;
if (y == (T)3) return x * x * x;
return pow(x, y);"""
_INTEGER_POWER = f"""\
if (y < 0) RAISE(InvalidArgumentError, "{_NEGATIVE_POWER}");
ulong power = 1, factor = x;
for (; y > 0; y >>= 1, factor *= factor) if (y & 1) power *= factor;
return (T)power;"""


def _dividing(name: str, ufunc: np.ufunc) -> Function:
    def divide(x: Any, y: Any) -> Any:
        if y.dtype.kind in "iu" and x.size and not y.all():
            raise errors.DivisionByZeroError(f"{name}: {_BY_ZERO}")
        return ufunc(x, y)

    return divide


def _power(x: Any, y: Any) -> Any:
    if y.dtype.kind == "i" and x.size and (y < 0).any():
        raise errors.InvalidArgumentError(_NEGATIVE_POWER)
    if (y == 0.5).any():  # NumPy takes a repeated 0.5 for a root, which differs at -0.0 and -inf.
        x, y = np.broadcast_arrays(x, y)
        return np.power(x.flatten(), y.flatten()).reshape(x.shape)
    return np.power(x, y)


def _divisor_samples(s: Sampler) -> list[Sample]:
    """Divisors of both signs, and never zero."""
    below = POSITIVE if s.dtype.is_unsigned else (-2.5, -0.3)
    return [
        Sample(s.values(s.m, s.n), s.values(s.m, s.n, low=0.3, high=2.5)),
        Sample(s.values(s.m, 1), s.values(s.n, low=below[0], high=below[1])),
        Sample(s.values(), s.values(low=0.3, high=2.5)),
    ]


elementwise(
    "FloorDiv(x, y): x // y, as in Python. An integer divisor of zero is an error.",
    _dividing("FloorDiv", np.floor_divide),
    {"f": _FLOAT_QUOTIENT, "iu": _INTEGER_QUOTIENT},
    dtypes=REAL,
    samples=_divisor_samples,
    primitive=True,
)
elementwise(
    "FloorMod(x, y): x % y, with the sign of y. An integer divisor of zero is an error.",
    _dividing("FloorMod", np.remainder),
    {"f": _FLOAT_REMAINDER, "iu": _INTEGER_REMAINDER},
    lambda g: g,
    lambda g, x, y: -g * (x // y),
    dtypes=REAL,
    samples=_divisor_samples,
    primitive=True,
)


def _pow_base(g: Tensor, x: Tensor, y: Tensor) -> Any:
    power = literal_value(y)
    if power == 2:
        return 2 * (g * x)
    if power is not None:
        return g * (power * x ** (power - 1)) if power else raw.ZerosLike(g)
    # The derivative of x ** 0 is 0, and not 0 times infinity, wherever 1 / x overflows.
    flat = (y == 0) & (abs(x) < 4 / float(x.dtype.real_dtype.max))
    return g * _vanishing_product(x ** raw.SelectV2(flat, 1, y - 1), y)


def _vanishing_product(power: Tensor, factor: Tensor) -> Any:
    """`power * factor`, with the limit 0 where the first is 0 and the second infinite."""
    return power * raw.SelectV2((power == 0) & raw.IsInf(factor), 0, factor)


def _pow_exponent(g: Tensor, x: Tensor, out: Tensor) -> Any:
    """As in TensorFlow, it is 0 where x has no logarithm."""
    positive = x != 0 if x.dtype.is_complex else x > 0
    logarithm = raw.Log(raw.SelectV2(positive, x, 1))
    return g * _vanishing_product(raw.SelectV2(positive | (out != out), out, 0), logarithm)


elementwise(
    "Pow(x, y): x ** y. An integer to a negative power is an error.",
    _power,
    {"f": _FLOAT_POWER, "iu": _INTEGER_POWER},
    _pow_base,
    _pow_exponent,
    dtypes=NUMERIC,
    domain=[POSITIVE, (0.0, 2.0)],
    primitive=True,
)

"""The C for each op, in every dialect.

A body sees its arguments as `x`, `y` and `z`, and the type of the last one as `T`. That may be a
vector, for which a comparison gives a mask, and which takes no literal of a wider type.
"""

import math
from dataclasses import dataclass

from plugrad_core.extend import DType, dtypes, errors

INDEX, ZERO_DIVISOR, NEGATIVE_POWER, ZERO_MODULUS = 1, 2, 3, 4
"""Faults: what a kernel can find wrong with its data, and report for the host to raise."""


@dataclass(frozen=True)
class Code:
    """An expression, or statements that end in a `return`.

    Attributes:
        text: The C. `EVERY(condition)` is whether it holds in all lanes.
        scalar: It cannot be computed on vectors.
        fault: A condition under which the call is an error, and which fault that is.
    """

    text: str
    scalar: bool = False
    fault: tuple[str, int] | None = None


FUNCTIONS = {
    **{name: name.lower() for name in ("Acos", "Asin", "Atan", "Ceil", "Cos", "Cosh", "Erf")},
    **{name: name.lower() for name in ("Erfc", "Exp", "Expm1", "Floor", "Log", "Log1p", "Sin")},
    **{name: name.lower() for name in ("Sinh", "Sqrt", "Tan", "Tanh")},
    "Abs": "fabs",
    "Round": "rint",
}
"""The ops that are, for floats, a function of one argument in C's library."""

_FLOAT_FLOOR_DIV = """\
if (y == 0) return x / y;
T rest = fmod(x, y), ratio = (x - rest) / y;
if (rest != 0 && (y < 0) != (rest < 0)) ratio -= 1;
T whole = floor(ratio);
return ratio == 0 ? copysign((T)0, x / y) : ratio - whole > 0.5f ? whole + 1 : whole;"""

_FLOAT_FLOOR_MOD = """\
T rest = fmod(x, y);
return rest == 0 ? copysign((T)0, y) : (y < 0) != (rest < 0) ? rest + y : rest;"""

# The general power is many times slower than multiplying, and need not be exact.
_FLOAT_POWER = """\
if (EVERY(y == (T)1)) return x;
if (EVERY(y == (T)2)) return x * x;
if (EVERY(y == (T)3)) return x * x * x;
return pow(x, y);"""

# In PoCL 3.0 one huge lane spoils the tiny ones beside it, so they are computed apart.
_PERIODIC = """\
T near = {0}(fabs(x) < (T)64 ? x : (T)0);
if (EVERY(fabs(x) < (T)64)) return near;
return fabs(x) < (T)64 ? near : {0}(x);"""

# Some libraries stop just short of 1, and then the slope never reaches 0.
_TANH = "x > (T){0} ? (T)1 : x < (T)-{0} ? (T)-1 : tanh(x)"

_INTEGER_POWER = """\
ulong power = 1, factor = x;
for (; y > 0; y >>= 1, factor *= factor) if (y & 1) power *= factor;
return (T)power;"""

_ANY_DTYPE = {
    "AddV2": "x + y",
    "Equal": "x == y",
    "Greater": "x > y",
    "GreaterEqual": "x >= y",
    "Less": "x < y",
    "LessEqual": "x <= y",
    "LogicalAnd": "x & y",
    "LogicalNot": "x ^ (T)1",
    "LogicalOr": "x | y",
    "LogicalXor": "x ^ y",
    "Maximum": "x > y ? x : y",
    "Minimum": "x < y ? x : y",
    "Mul": "x * y",
    "Neg": "-x",
    "NotEqual": "x != y",
    "Relu": "x <= (T)0 ? (T)0 : x",
    "SelectV2": "x ? y : z",
    "Sign": "x > (T)0 ? (T)1 : x < (T)0 ? (T)-1 : x + (T)0",
    "Square": "x * x",
    "SquaredDifference": "(x - y) * (x - y)",
    "Sub": "x - y",
}
_FLOATS: dict[str, str | Code] = {
    **{name: f"{function}(x)" for name, function in FUNCTIONS.items()},
    **{name: _PERIODIC.format(name.lower()) for name in ("Cos", "Sin", "Tan")},
    "Atan2": "atan2(x, y)",
    "DivNoNan": "y == (T)0 ? (T)0 : x / y",
    "Elu": "x < (T)0 ? expm1(x) : x + (T)0",
    "FloorDiv": Code(_FLOAT_FLOOR_DIV, scalar=True),
    "FloorMod": Code(_FLOAT_FLOOR_MOD, scalar=True),
    "IsFinite": "fabs(x) < (T)INFINITY",
    "IsInf": "fabs(x) == (T)INFINITY",
    "IsNan": "x != x",
    "LeakyRelu": "x > (T)0 ? x : x * y",
    "Maximum": "x > y || x != x ? x : y",
    "Minimum": "x < y || x != x ? x : y",
    "Pow": _FLOAT_POWER,
    "RealDiv": "x / y",
    "Reciprocal": "(T)1 / x",
    "Rsqrt": "(T)1 / sqrt(x)",
    "Sigmoid": "(T)1 / ((T)1 + exp(-x))",
    "Softplus": "(x > (T)0 ? x : (T)0) + log1p(exp(-fabs(x)))",
    "Tanh": _TANH.format("9.02f"),
}
_DOUBLES: dict[str, str | Code] = {
    **_FLOATS,
    "Pow": Code(_FLOAT_POWER.replace("EVERY", ""), scalar=True),  # PoCL 3.0's vectors are wrong.
    "Tanh": _TANH.format("19.07f"),
}
# Dividing the lowest integer by -1 traps on some processors.
_INTEGERS: dict[str, str | Code] = {
    "Abs": "x < (T)0 ? -x : x",
    "FloorDiv": Code(
        "y < 0 && y + 1 == 0 ? (T)(0 - (ulong)x) : x / y - (x % y != 0 && (x < 0) != (y < 0))",
        scalar=True,
        fault=("y == 0", ZERO_DIVISOR),
    ),
    "FloorMod": Code(
        "y < 0 && y + 1 == 0 ? 0 : x % y + (x % y != 0 && (x < 0) != (y < 0) ? y : 0)",
        scalar=True,
        fault=("y == 0", ZERO_MODULUS),
    ),
    "Pow": Code(_INTEGER_POWER, scalar=True, fault=("y < 0", NEGATIVE_POWER)),
}

OPS = frozenset({"Cast", *_ANY_DTYPE, *_FLOATS, *_INTEGERS})
"""What an `Apply` node may name. A cast has no entry, as each dialect spells it."""

REDUCTIONS = {
    "All": "LogicalAnd",
    "Any": "LogicalOr",
    "Max": "Maximum",
    "Mean": "AddV2",
    "Min": "Minimum",
    "Prod": "Mul",
    "Sum": "AddV2",
}
"""What a `Reduce` node may name, with the op that combines two values. Mean is for floats."""


def code_for(op: str, dtype: DType) -> Code:
    """The C for `op` on arguments of `dtype`."""
    own = _DOUBLES if dtype is dtypes.float64 else _FLOATS if dtype.is_floating else _INTEGERS
    code = own.get(op) or _ANY_DTYPE.get(op)
    if code is None:
        raise errors.UnimplementedError(f"The kernel generator has no {op} for {dtype}.")
    return code if isinstance(code, Code) else Code(code)


def unit_of(reduction: str, dtype: DType) -> float:
    """The result of a reduction over no elements."""
    if reduction not in ("Max", "Min"):
        return int(reduction in ("All", "Prod"))
    low, high = (-math.inf, math.inf) if dtype.is_floating else (int(dtype.min), int(dtype.max))
    return low if reduction == "Max" else high


def error_for(fault: int, index: int, size: int) -> errors.InvalidArgumentError:
    """What the host raises for a fault."""
    if fault == INDEX:
        return errors.OutOfRangeError(f"index {index} is not in the range [0, {size}).")
    if fault in (ZERO_DIVISOR, ZERO_MODULUS):
        name = "FloorDiv" if fault == ZERO_DIVISOR else "FloorMod"
        return errors.DivisionByZeroError(f"{name}: integer division by zero.")
    return errors.InvalidArgumentError(
        "Pow: an integer has no negative powers. Cast it to a float."
    )

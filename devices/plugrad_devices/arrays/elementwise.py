"""Elementwise kernels, as functions of whole arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

from plugrad_core.extend import Call, dtypes, errors

Function = Callable[..., Any]
HALVES = (dtypes.float16, dtypes.bfloat16)

UFUNCS = {
    "Abs": "absolute",
    "Acos": "arccos",
    "AddV2": "add",
    "Asin": "arcsin",
    "Atan": "arctan",
    "Atan2": "arctan2",
    "Ceil": "ceil",
    "Cos": "cos",
    "Cosh": "cosh",
    "Equal": "equal",
    "Exp": "exp",
    "Expm1": "expm1",
    "Floor": "floor",
    "FloorDiv": "floor_divide",
    "FloorMod": "remainder",
    "Greater": "greater",
    "GreaterEqual": "greater_equal",
    "IsFinite": "isfinite",
    "IsInf": "isinf",
    "IsNan": "isnan",
    "Less": "less",
    "LessEqual": "less_equal",
    "Log": "log",
    "Log1p": "log1p",
    "LogicalAnd": "logical_and",
    "LogicalNot": "logical_not",
    "LogicalOr": "logical_or",
    "LogicalXor": "logical_xor",
    "Maximum": "maximum",
    "Minimum": "minimum",
    "Mul": "multiply",
    "Neg": "negative",
    "NotEqual": "not_equal",
    "Pow": "power",
    "RealDiv": "divide",
    "Reciprocal": "reciprocal",
    "Round": "rint",
    "SelectV2": "where",
    "Sign": "sign",
    "Sin": "sin",
    "Sinh": "sinh",
    "Sqrt": "sqrt",
    "Square": "square",
    "Sub": "subtract",
    "Tan": "tan",
    "Tanh": "tanh",
}
"""The ops that are one function of the library."""

FORMULAS: dict[str, Function] = {
    "Cast": lambda xp, x, DstT: x.astype(DstT.dtype),
    "DivNoNan": lambda xp, x, y: xp.where(y == 0, x.dtype.type(0), x / y),
    "Elu": lambda xp, x: xp.maximum(x, 0) + xp.expm1(xp.minimum(x, 0)),
    "LeakyRelu": lambda xp, x, alpha: xp.where(x > 0, x, x * alpha),
    "Relu": lambda xp, x: xp.maximum(x, 0),
    "Rsqrt": lambda xp, x: 1 / xp.sqrt(x),
    "Sigmoid": lambda xp, x: 1 / (1 + xp.exp(-x)),
    "Softplus": lambda xp, x: xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.absolute(x))),
    "SquaredDifference": lambda xp, x, y: xp.square(x - y),
}


def function_for(xp: Any, call: Call) -> Function | None:
    """The plain function of arrays for an elementwise op, or None. Pass it through `guarded`."""
    name = call.op.name
    if name in FORMULAS:
        return partial(FORMULAS[name], xp, **call.attrs)
    return getattr(xp, UFUNCS[name]) if name in UFUNCS else None


def operand_error(name: str) -> Exception:
    """The error for an integer op whose second operand is one that it cannot take."""
    if name == "Pow":
        return errors.InvalidArgumentError(
            "Pow: an integer has no negative powers. Cast it to a float."
        )
    return errors.DivisionByZeroError(f"{name}: integer division by zero.")


def check_operand(name: str, y: Any) -> None:
    if (y < 0).any() if name == "Pow" else not y.all():
        raise operand_error(name)


def guarded(
    function: Function, call: Call, check: Callable[[str, Any], None] = check_operand
) -> Function:
    """`function` with the checks on integers, and with half precision computed in float32."""
    name, dtype = call.op.name, call.inputs[-1].dtype
    if dtype in HALVES and name not in ("Cast", "SelectV2"):
        return widened(function, call)
    if not dtype.is_integer or name not in ("FloorDiv", "FloorMod", "Pow"):
        return function

    def checked(x: Any, y: Any) -> Any:
        if x.size:
            check(name, y)
        return function(x, y)

    return checked


def widened(function: Function, call: Call) -> Function:
    """`function` on float32 copies of half-precision inputs, rounded once at the end."""
    halves = [spec.dtype in HALVES for spec in call.inputs]
    if not any(halves):
        return function
    result = call.outputs[0].dtype.dtype

    def wide(*arrays: Any) -> Any:
        inputs = [
            x.astype("float32") if half else x for x, half in zip(arrays, halves, strict=True)
        ]
        return function(*inputs).astype(result)

    return wide

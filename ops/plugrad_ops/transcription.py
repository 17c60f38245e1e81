"""Formulas that are written once, and run on tensors, or on symbols to give C.

Such a formula uses Python's operators and the functions here. It has no branch but `where`, so
compilers can make vectors of its C.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from plugrad_core.extend import dtypes
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import Function


def _operator(template: str, c_type: str = "T") -> Callable[..., Any]:
    return lambda self, *others: self.declare(template, self, *others, c_type=c_type)


class _Symbol:
    """A variable of C. Each operation on it adds a statement to `lines`."""

    def __init__(self, name: str, dtype: dtypes.DType, lines: list[str]) -> None:
        self.name, self.dtype, self.lines = name, dtype, lines

    def declare(self, template: str, *operands: Any, c_type: str = "T") -> "_Symbol":
        name = f"v{len(self.lines)}"
        self.lines.append(f"{c_type} {name} = {template.format(*map(_spelled, operands))};")
        return _Symbol(name, self.dtype, self.lines)

    __add__ = __radd__ = _operator("{} + {}")
    __mul__ = __rmul__ = _operator("{} * {}")
    __sub__, __rsub__ = _operator("{} - {}"), _operator("{1} - {0}")
    __truediv__, __rtruediv__ = _operator("{} / {}"), _operator("{1} / {0}")
    __neg__, __abs__ = _operator("-{}"), _operator("fabs({})")
    __lt__, __gt__ = _operator("{} < {}", "int"), _operator("{} > {}", "int")


def _spelled(operand: Any) -> str:
    if isinstance(operand, _Symbol):
        return operand.name
    if math.isfinite(operand):
        return repr(float(operand))
    return "(T)NAN" if math.isnan(operand) else "(T)INFINITY" if operand > 0 else "-(T)INFINITY"


def expression_of(formula: Function) -> str:
    """The C of a formula of `x`, which may choose its terms by the dtype."""

    def statements(dtype: dtypes.DType) -> str:
        lines: list[str] = []
        result = formula(_Symbol("x", dtype, lines))
        return "\n".join([*lines, f"return {result.name};"])

    return f"if (sizeof(T) == 8) {{\n{statements(dtypes.float64)}\n}}\n{statements(dtypes.float32)}"


def _function(template: str, op: str) -> Function:
    def function(first: Any, *others: Any) -> Any:
        if isinstance(first, _Symbol):
            return first.declare(template, first, *others)
        return getattr(raw, op)(first, *others)

    return function


exp = _function("exp({})", "Exp")
floor = _function("floor({})", "Floor")
log = _function("log({})", "Log")
rint = _function("rint({})", "Round")
sin = _function("sin({})", "Sin")
sqrt = _function("sqrt({})", "Sqrt")
where = _function("{} ? {} : {}", "SelectV2")


def is_double(x: Any) -> bool:
    return x.dtype is dtypes.float64


def negligible(x: Any) -> float:
    """The share of a sum below which a term makes no difference, in the dtype of `x`."""
    return 2.0**-55 if is_double(x) else 2.0**-26


def horner(x: Any, coefficients: Sequence[float]) -> Any:
    """A polynomial, given the constant term first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def chebyshev(x: Any, coefficients: Sequence[float]) -> Any:
    """A Chebyshev series on [-1, 1] by Clenshaw's recurrence, with the terms that the dtype needs.

    The tables in this package interpolate their functions at 64 Chebyshev nodes, computed with
    mpmath to 40 digits, and end where float64 has no use for more.
    """
    least = negligible(x) * abs(coefficients[0]) / 2
    count = 1 + max(k for k, coefficient in enumerate(coefficients) if abs(coefficient) > least)
    twice, last, before = 2 * x, coefficients[count - 1], 0.0
    for coefficient in coefficients[count - 2 : 0 : -1]:
        last, before = twice * last + (coefficient - before), last
    return x * last + (coefficients[0] - before)

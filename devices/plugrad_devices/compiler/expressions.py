"""Ops' C: what the compiler needs to know of it, and how a call of an op becomes a `Code`.

An op's text is an expression, or statements that end in a `return`. In statements,
`RAISE(Error, "message");` reports a fault, which the host raises.
"""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from plugrad_core.extend import Call, DType, dtypes, errors
from plugrad_devices.arrays.structural import index_error

INDEX_FAULTS = {"Gather": 1, "ScatterAddRows": 2}
"""The faults of an index that is out of range."""

# Those that are likely names. `T` and `faults` are the compiler's own.
_KEYWORDS = {"T", "const", "constant", "default", "faults", "half", "kernel", "local", "long"}
_KEYWORDS |= {"private", "short", "signed"}
_SIMPLE = {"abs", "ceil", "copysign", "fabs", "floor", "max", "min", "rint"}
_SIMPLE |= {"as_double", "as_float", "as_long", "as_uint"}

_RAISE = re.compile(r'RAISE\((\w+), "([^"]*)"\);')
_CALL = re.compile(r"(?<![\w.])(?!(?:if|for|while|return|sizeof|report)\b)([a-z]\w*)\s*\(")
_errors: dict[int, tuple[str, str]] = {}

WORKAROUNDS = {
    # Some libraries stop just short of 1, and then the derivative never reaches 0.
    "tanh": "fabs(x) > (T)(sizeof(T) == 8 ? 19.07f : 9.02f) ? copysign((T)1, x) : tanh(x)",
}
"""What is called in place of a function of a library that is not known to be sound."""

MACROS = {
    "abs": "#define ABS(x) ((x) > 0 ? (x) : 0 - (x))",
    "max": "#define MAX(x, y) ((x) > (y) || (y) != (y) ? (x) : (y))",
    "min": "#define MIN(x, y) ((x) < (y) || (y) != (y) ? (x) : (y))",
}
"""What stands in for functions that each kind of C lacks for some types, or for mixed ones."""


@dataclass(frozen=True)
class Code:
    """C for one element, in which `names` stand for the arguments and `T` for the result's type.

    Attributes:
        origin: Whose text it is, for a compiler's error. Empty for plugrad's own.
    """

    text: str
    names: tuple[str, ...] = ("x", "y", "z")
    origin: str = field(default="", compare=False)

    @cached_property
    def can_fault(self) -> bool:
        return bool(_RAISE.search(self.text)) or "report(faults" in self.text

    @cached_property
    def cost(self) -> int:
        """About how many additions take as long."""
        return 12 if functions_in(self.text).keys() - _SIMPLE else 3 if "/" in self.text else 1

    @cached_property
    def tested(self) -> set[str]:
        """The names on which it branches, in the conditions of its `if` statements."""
        conditions = re.findall(r"\bif\b(.*?)(?:\breturn\b|\bRAISE\b|[;{])", self.text)
        return set(re.findall(r"\w+", " ".join(conditions)))


def computed_as(dtype: DType) -> DType:
    """A smaller float is computed in float32, and rounded."""
    return dtypes.float32 if dtype.is_floating and dtype.size < 4 else dtype


def code_for(call: Call, text: str | None = None) -> tuple[Code, list[tuple[float, DType]]] | None:
    """The C of a call, and the attributes that follow the inputs among its arguments.

    That is the op's `expression`, unless `text` is given. None if it has none for these dtypes.
    """
    op, inputs, outputs, attrs = call.op, call.inputs, call.outputs, call.attrs
    if op.family != "elementwise" or op.variadic or len(outputs) != 1:
        raise errors.PluginError(
            f"{op.name} cannot have the expression {text or op.expression!r} for a kernel. That "
            "takes an op of family='elementwise', with named inputs and one output."
        )
    is_proven = text is None and "exact" in op.traits
    shared = [spec for i, spec in enumerate(inputs) if op.input_name(i) not in op.own_dtype]
    if (text := text or op.expression_for((shared or outputs)[0].dtype)) is None:
        return None
    text = text.strip()
    origin = "" if is_proven else f"the `expression` of {op.name}, {text!r}"
    used = [name for name in attrs if name in re.findall(r"\w+", text)]
    involved = [spec.dtype for spec in (*outputs, *inputs)]
    numbers = [_number(op.name, name, attrs[name], involved) for name in used]
    kinds = [spec.dtype.kind for spec in inputs] + [dtype.kind for _, dtype in numbers]
    for name, kind in zip((*op.inputs, *used), kinds, strict=True):
        if kind == "f" and not is_proven:  # OpenCL takes no float as a condition.
            text = re.sub(rf"((?:^|[(,?:]|\breturn\b)\s*{name})(?=\s*\?)", r"\1 != 0", text)
    # Some names that Python allows are keywords in some C.
    names = {name: f"{name}_given" if name in _KEYWORDS else name for name in (*op.inputs, *used)}
    text = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)
    return Code(text, tuple(names.values()), origin), numbers


def _number(op: str, name: str, value: Any, involved: Sequence[DType]) -> tuple[float, DType]:
    """An attribute as an operand. Among floats it is one too, so that `1 / n` is a fraction."""
    if not isinstance(value, int | float):
        raise errors.ArgumentTypeError(
            f"{op}: its C expression needs {name} to be a number, not {value!r}."
        )
    floating = next((dtype for dtype in involved if dtype.is_floating), None)
    if floating is None and isinstance(value, int):
        is_wide = any(dtype.size == 8 for dtype in involved) or abs(value) >= 2**31
        return value, dtypes.int64 if is_wide else dtypes.int32
    return value, computed_as(floating or dtypes.float32)


def functions_in(text: str) -> dict[str, int]:
    """The library's functions that `text` calls, each with its number of arguments."""
    found, text = {}, _RAISE.sub("", text)
    for call in _CALL.finditer(text):
        depth, found[call[1]] = 1, 1
        for mark in re.findall(r"[(),]", text[call.end() :]):
            depth += {"(": 1, ")": -1, ",": 0}[mark]
            found[call[1]] += mark == "," and depth == 1
            if not depth:
                break
    return found


def with_reports(text: str) -> str:
    """Each `RAISE` as C. Its fault is a hash, so that the source is the same in every process."""

    def report(match: re.Match[str]) -> str:
        fault = len(INDEX_FAULTS) + 1 + zlib.crc32(match[0].encode()) // 4
        _errors[fault] = match[1], match[2]
        return f"{{ report(faults, {fault}, 0, 0); return 0; }}"

    return _RAISE.sub(report, text)


def error_for(fault: int, index: int, size: int) -> Exception:
    """What the host raises for a fault."""
    for name, number in INDEX_FAULTS.items():
        if fault == number:
            return index_error(name, index, index, size)
    name, message = _errors[fault]
    return getattr(errors, name, errors.InvalidArgumentError)(message)

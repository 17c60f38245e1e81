"""`Writer`: C for single elements: their types, conversions and ops."""

import math
import re
from collections.abc import Sequence
from textwrap import indent

import numpy as np

from plugrad_core.extend import DType, dtypes
from plugrad_devices.compiler import expressions
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.compiler.expressions import Code, computed_as
from plugrad_devices.compiler.small_floats import CONVERSIONS
from plugrad_devices.compiler.tasks import Function, Numbers, name_for

STORED = {
    dtypes.bool: "uchar",
    dtypes.uint8: "uchar",
    dtypes.uint16: "ushort",
    dtypes.uint32: "uint",
    dtypes.uint64: "ulong",
    dtypes.int8: "signed char",
    dtypes.int16: "short",
    dtypes.int32: "int",
    dtypes.int64: "long",
    dtypes.float8_e4m3fn: "uchar",
    dtypes.float8_e5m2: "uchar",
    dtypes.float16: "ushort",
    dtypes.bfloat16: "ushort",
    dtypes.float32: "float",
    dtypes.float64: "double",
}
"""The C type of a buffer's elements. A bool is 0 or 1, and a small float is bare bits."""

_FRACTION = re.compile(r"(?<![\w.])((?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)(?![\w.])")


def c_type(dtype: DType) -> str:
    """The type that `dtype` is computed in."""
    return STORED[computed_as(dtype)]


def _exact(value: float, dtype: DType) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.array(value, dtype.dtype).astype(computed_as(dtype).dtype)


def literal(value: float, dtype: DType) -> str:
    if not dtype.is_floating:
        whole = int(value)  # The lowest long has no literal.
        text = f"{whole + 1}L - 1" if whole < 0 else f"{whole}{'U' * dtype.is_unsigned}L"
    else:
        value, suffix = float(_exact(value, dtype)), "" if dtype is dtypes.float64 else "f"
        special = "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
        text = f"{value!r}{suffix}" if math.isfinite(value) else special
    return f"({c_type(dtype)})({text})"


class Writer:
    """Writes expressions for one task, and collects the functions and numbers that they use."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect, self.numbers = dialect, Numbers()
        self.definitions: dict[str, None] = {}
        self._origins: dict[str, None] = {}
        self._applied: dict[tuple[object, ...], str] = {}

    def function(self, body: str, pointers: Sequence[str], shared_bytes: int = 0) -> Function:
        """The task's function, with all that has been collected."""
        text, faults = "\n".join([*self.numbers.declarations, body]), "faults" in body
        definitions = tuple(filter(None, self.definitions))
        return Function(text, tuple(pointers), definitions, faults, shared_bytes, (*self._origins,))

    def define(self, kind: str, result: str, parameters: Sequence[str], body: str) -> str:
        """The name of a function with this body, in which `T` is the result's type."""
        name = name_for(kind, result, *parameters, body)
        body = body if body.endswith(";") else f"return {body};"
        body = indent(f"typedef {result} T;\n{body}", "    ")
        head = f"{self.dialect.function} {result} {name}({', '.join(parameters)})"
        self.definitions[f"{head} {{\n{body}\n}}"] = None
        return name

    def constant(self, value: float, dtype: DType) -> str:
        """A number that the task is passed."""
        if not dtype.is_floating:
            signed = (int(value) + 2**63) % 2**64 - 2**63
            return f"({c_type(dtype)}){self.numbers.add(signed)}"
        exact = _exact(value, dtype)
        bits = self.numbers.add(int(exact.view(f"i{exact.itemsize}")))
        return f"as_double({bits})" if dtype is dtypes.float64 else f"as_float((uint){bits})"

    def widen(self, stored: str, dtype: DType) -> str:
        """A stored element in the type that it is computed in."""
        if dtype not in CONVERSIONS:
            return stored
        return f"{self.define('widen', 'float', ['uint x'], CONVERSIONS[dtype].widen)}({stored})"

    def narrow(self, value: str, dtype: DType) -> str:
        """A value of `dtype` as it is stored."""
        if dtype not in CONVERSIONS:
            return value
        narrow = self.define("narrow", "uint", ["float x"], CONVERSIONS[dtype].narrow)
        return f"({STORED[dtype]}){narrow}({value})"

    def apply(self, code: Code, args: Sequence[tuple[str, DType]], dtype: DType) -> str:
        """Half precision is rounded each time, so a value is the same whether stored or not."""
        given = tuple([each for _, each in args])
        if (key := (code, given, dtype)) not in self._applied:
            self._applied[key] = self._op(code, given, dtype)
        passed = [text for text, _ in args] + ["faults"] * code.can_fault
        return self.rounded(f"{self._applied[key]}({', '.join(passed)})", dtype)

    def rounded(self, value: str, dtype: DType) -> str:
        if dtype not in CONVERSIONS:
            return value
        return f"{self.define('round', 'float', ['float x'], CONVERSIONS[dtype].round)}({value})"

    def _op(self, code: Code, given: Sequence[DType], dtype: DType) -> str:
        if code.origin:
            self._origins[code.origin] = None
        involved = {computed_as(each) for each in (*given, dtype)}
        text = expressions.with_reports(code.text)
        if dtypes.float64 not in involved:  # C would compute in double, which a device may lack.
            text = _FRACTION.sub(r"\1f", text)
        floats = [each for each in involved if each.is_floating]
        text = self._linked(text, floats[0] if len(floats) == 1 else None)
        if not text.endswith(";"):
            text = f"(T)(({text}) != 0)" if dtype.is_bool else f"(T)({text})"
        parameters = [f"{c_type(t)} {name}" for t, name in zip(given, code.names, strict=False)]
        parameters += [f"{self.dialect.memory} long *faults"] * code.can_fault
        return self.define("op", c_type(dtype), parameters, text)

    def _linked(self, text: str, dtype: DType | None, as_is: str = "") -> str:
        """`text` with the dialect's math functions. `dtype` is its one kind of float, if any."""
        dialect, single = self.dialect, dtype is dtypes.float32
        for name in expressions.functions_in(text):
            needs_help = name in expressions.WORKAROUNDS and not dialect.sound_library
            if name.startswith("as_"):
                continue
            if name in expressions.MACROS:
                called, self.definitions[expressions.MACROS[name]] = name.upper(), None
            elif single and name in dialect.float32:
                called = self.define(name, "float", ["float x"], dialect.float32[name])
            elif dtype and needs_help and name != as_is:
                body = self._linked(expressions.WORKAROUNDS[name], dtype, name)
                called = self.define(name, c_type(dtype), [f"{c_type(dtype)} x"], body)
            else:
                called, declaration = dialect.library(name, single)
                self.definitions[declaration] = None
            text = re.sub(rf"(?<![\w.]){name}(?=\s*\()", called, text)
        return text

"""`Writer`: C for single values: their types, conversions, loads, stores and ops."""

import math
import re
from collections.abc import Sequence
from textwrap import indent

import numpy as np

from plugrad_core.extend import DType, dtypes
from plugrad_devices.codegen import expressions
from plugrad_devices.codegen.dialect import Dialect
from plugrad_devices.codegen.program import Apply, computed_as

STORED = {
    dtypes.bool: "uchar",
    dtypes.uint8: "uchar",
    dtypes.int32: "int",
    dtypes.int64: "long",
    dtypes.float16: "ushort",
    dtypes.bfloat16: "ushort",
    dtypes.float32: "float",
    dtypes.float64: "double",
}
"""The C type of a buffer's elements. A bool is 0 or 1, and half precision is bare bits."""

_MASKS = {1: "char", 4: "int", 8: "long"}

# Between the bits of a half, as `x`, and those of a float. Rounding is to the nearest even.
_WIDEN = {
    dtypes.bfloat16: "x << 16",
    dtypes.float16: """\
T size = (x & 0x7fffu) << 13;
T tiny = AS_UINT(AS_FLOAT(size + 0x38800000u) - 6.103515625e-5f);
T other = size >= 0x0f800000u ? size | 0x7f800000u : size + 0x38000000u;
return (x & 0x8000u) << 16 | (size < 0x00800000u ? tiny : other);""",
}
_NARROW = {
    dtypes.bfloat16: """\
T rounded = (x + 0x7fffu + (x >> 16 & 1u)) >> 16;
return (x & 0x7fffffffu) > 0x7f800000u ? (T)0x7fc0u : rounded;""",
    dtypes.float16: """\
T size = x & 0x7fffffffu;
T tiny = AS_UINT(AS_FLOAT(size) + 0.5f) - 0x3f000000u;
T normal = (size - 0x37fff001u + (size >> 13 & 1u)) >> 13;
T huge = size > 0x7f800000u ? (T)0x7e00u : (T)0x7c00u;
return (x >> 16 & 0x8000u) | (size >= 0x47800000u ? huge : size < 0x38800000u ? tiny : normal);""",
}
_ON_VECTORS = re.compile(
    r"\b(?:a?(?:sin|cos|tan)h?|ceil|erfc?|exp|expm1|fabs|floor|log|log1p|sqrt)\b"
)
_FRACTION = re.compile(r"(?<![\w.])((?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)(?![\w.])")
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")

Value = tuple[str, DType]
"""A C expression in the type that its dtype is computed in."""


class Writer:
    """Writes expressions on vectors of `width` lanes, and collects the functions that they call."""

    def __init__(self, dialect: Dialect, width: int, parent: "Writer | None" = None) -> None:
        self.dialect, self.width = dialect, width
        self._functions: dict[tuple[str, ...], tuple[str, str]] = {}
        self._library: set[str] = set()
        if parent is not None:
            self._functions, self._library = parent._functions, parent._library
        self.scalar: Writer = self if width == 1 else Writer(dialect, 1, self)

    def definitions(self) -> str:
        """All that must precede the expressions written so far."""
        macros = self._library & expressions.MACROS.keys()
        declared = [expressions.MACROS[name] for name in sorted(macros)]
        if self.dialect.declare:
            declared += map(self.dialect.declare, sorted(self._library - macros))
        own = [text for _, text in self._functions.values()]
        return "\n".join([self.dialect.prelude, *declared, *own])

    def lanes_of(self, scalar: str) -> str:
        """The vector type with elements of a C type."""
        return scalar if self.width == 1 else f"{scalar}{self.width}"

    def type(self, dtype: DType) -> str:
        """The type that `dtype` is computed in."""
        return self.lanes_of(STORED[computed_as(dtype)])

    def convert(self, value: str, scalar: str) -> str:
        if self.width == 1:
            return f"({scalar})({value})"
        return f"convert_{self.lanes_of(scalar)}({value})"

    def literal(self, value: float, dtype: DType) -> str:
        if not dtype.is_floating:
            whole = int(value)  # The lowest long has no literal.
            text = f"{whole + 1}L - 1" if whole < 0 else f"{whole}L"
        else:
            with np.errstate(over="ignore"):
                value = float(dtype.as_numpy_dtype(value))
            suffix = "" if dtype is dtypes.float64 else "f"
            special = "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
            text = f"{value!r}{suffix}" if math.isfinite(value) else special
        return f"({self.type(dtype)})(({self.scalar.type(dtype)})({text}))"

    def call(
        self,
        name: str,
        result: str,
        parameters: Sequence[str],
        t: str,
        body: str,
        *args: str,
        inline: bool = True,
    ) -> str:
        """A call of the function with this body, in which `T` is the type `t`."""
        key = (result, *parameters, t, body)
        if key not in self._functions:
            name = f"{name.lower()}_{len(self._functions)}"
            body = body if body.endswith(";") else f"return {body};"
            body = indent(f"typedef {t} T;\n{body}", "    ")
            kind = self.dialect.function if inline else self.dialect.apart
            head = f"{kind} {result} {name}({', '.join(parameters)})"
            self._functions[key] = name, f"{head} {{\n{body}\n}}"
        return f"{self._functions[key][0]}({', '.join(args)})"

    def _bits(self, name: str, body: str, value: str) -> str:
        bits = self.lanes_of("uint")
        body = body.replace("AS_UINT", f"as_{bits}")
        body = body.replace("AS_FLOAT", f"as_{self.lanes_of('float')}")
        return self.call(name, bits, [f"{bits} x"], bits, body, value)

    def widen(self, stored: str, dtype: DType) -> str:
        """A stored element in the type that it is computed in."""
        if dtype not in _WIDEN:
            return stored
        bits = self._bits("widen", _WIDEN[dtype], self.convert(stored, "uint"))
        return f"as_{self.lanes_of('float')}({bits})"

    def narrow(self, value: str, dtype: DType) -> str:
        """A computed value as it is stored."""
        if dtype not in _NARROW:
            return value
        bits = self._bits("narrow", _NARROW[dtype], f"as_{self.lanes_of('uint')}({value})")
        return self.convert(bits, "ushort")

    def pack(self, pointer: str) -> str:
        """The vector of the consecutive elements at `pointer`."""
        return f"*({pointer})" if self.width == 1 else f"vload{self.width}(0, {pointer})"

    def unpack(self, value: str, pointer: str) -> str:
        """Stores a vector's lanes at `pointer`."""
        if self.width == 1:
            return f"*({pointer}) = {value}"
        return f"vstore{self.width}({value}, 0, {pointer})"

    def load(self, scalar: str, pointer: str, stride: str, live: str) -> str:
        """A vector of `live` elements that are `stride` apart. No other memory is read."""
        if self.width == 1:
            return self.pack(pointer)
        body = f"""\
if (stride == 1 && live == {self.width}) return {self.pack("from")};
if (stride == 0) return (T)(*from);
{scalar} lanes[{self.width}] = {{0}};
{self.dialect.plain}for (int l = 0; l < live; l++) lanes[l] = from[l * stride];
return {self.pack("lanes")};"""
        vector = self.lanes_of(scalar)
        parameters = [f"{self.dialect.memory} const {scalar} *from", "long stride", "int live"]
        return self.call("load", vector, parameters, vector, body, pointer, stride, live)

    def store(self, scalar: str, value: str, pointer: str, stride: str, live: str) -> str:
        """The reverse of `load`."""
        if self.width == 1:
            return self.unpack(value, pointer)
        body = f"""\
if (stride == 1 && live == {self.width}) {{ {self.unpack("x", "to")}; return; }}
{scalar} lanes[{self.width}];
{self.unpack("x", "lanes")};
{self.dialect.plain}for (int l = 0; l < live; l++) to[l * stride] = lanes[l];"""
        vector = self.lanes_of(scalar)
        parameters = [f"{vector} x", f"{self.dialect.memory} {scalar} *to", "long stride"]
        args = (value, pointer, stride, live)
        return self.call("store", "void", [*parameters, "int live"], vector, body, *args)

    def lane_numbers(self, scalar: str) -> str:
        """The vector 0, 1, 2, ..."""
        return f"({self.lanes_of(scalar)})({', '.join(map(str, range(self.width)))})"

    def where_live(self, live: str, value: str, other: str, dtype: DType) -> str:
        """`value` in the first `live` lanes, and `other` in the rest."""
        mask = _MASKS[computed_as(dtype).size]
        return f"({self.lane_numbers(mask)} < ({mask})({live}) ? {value} : {other})"

    def _truth(self, condition: str) -> str:
        return f"({self.convert(condition, 'uchar')} & (uchar)1)"

    def cast(self, value: Value, dtype: DType) -> str:
        text, source = value
        if dtype.is_bool:
            return self._truth(f"{text} != {self.literal(0, source)}")
        same = self.type(source) == self.type(dtype)
        return text if same else self.convert(text, STORED[computed_as(dtype)])

    def apply(self, node: Apply, args: Sequence[Value], live: str = "1") -> str:
        """On vectors where that is right, else lane by lane. A fault needs `faults` in scope."""
        text, dtype, called = node.text, node.dtype, expressions.functions_in(node.text)
        self._library.update(called)
        for name in called.keys() & expressions.MACROS:
            text = re.sub(rf"\b{name}(?=\s*\()", name.upper(), text)
        involved = {computed_as(each) for _, each in [*args, ("", dtype)]}
        if dtypes.float64 not in involved:  # C would compute in double, which a device may lack.
            text = _FRACTION.sub(r"\1f", text)
        one_float = len(involved) == 1 and dtype.is_floating
        if text.endswith(";"):
            # PoCL 3.0's powers of vectors of doubles are wrong.
            vectors = "EVERY" in text and not ("pow" in called and dtype is dtypes.float64)
        else:
            plain = set(_NAME.findall(text)) <= {*node.names, *_ON_VECTORS.findall(text)}
            vectors = node.vectorizes or (
                one_float and plain and not re.search(r"[^\w\s.()+\-*/]", text)
            )
            text = f"({text})" if node.vectorizes or not dtype.is_bool else f"(({text}) != 0)"
        if not vectors:
            return self._by_lane(text.replace("EVERY", ""), node.names, args, dtype, live)
        texts, types = [each for each, _ in args], [self.type(each) for _, each in args]
        for index, name in enumerate(node.names[: len(args)] if self.width > 1 else ()):
            if args[index][1].is_bool and text.startswith(f"({name} ?"):
                mask = _MASKS[computed_as(dtype).size]  # A vector selects by a mask of its size.
                texts[index] = f"-{self.convert(texts[index], mask)}"
                types[index] = self.lanes_of(mask)
        result = self.type(dtype)
        if one_float and not self.dialect.sound_library:
            for name in sorted(called.keys() & expressions.WORKAROUNDS):
                body = expressions.WORKAROUNDS[name].replace("SCALAR", self.scalar.type(dtype))
                self._library.update(expressions.functions_in(body))
                safe = self.call(name, result, [f"{result} x"], result, self._every(body))
                text = re.sub(rf"\b{name}\b", safe.removesuffix("()"), text)
        if not text.endswith(";"):
            text = self._truth(text) if dtype.is_bool else f"(T){text}"
        parameters = [f"{type_} {name}" for type_, name in zip(types, node.names, strict=False)]
        return self.call("op", result, parameters, result, self._every(text), *texts)

    def _every(self, text: str) -> str:
        return text.replace("EVERY", "all" if self.width > 1 else "")

    def _by_lane(
        self, text: str, names: Sequence[str], args: Sequence[Value], dtype: DType, live: str
    ) -> str:
        result, types = self.scalar.type(dtype), [self.scalar.type(each) for _, each in args]
        parameters = [f"{type_} {each}" for type_, each in zip(types, names, strict=False)]
        name, body = "op", expressions.with_reports(text)
        passed = ["faults"] * expressions.can_fault(text)
        extra = [f"{self.dialect.memory} long *faults"] * len(passed)
        texts = [text for text, _ in args]
        if self.width == 1:
            return self.call(name, result, parameters + extra, result, body, *texts, *passed)
        lanes = [f"lanes{i}[l]" for i in range(len(args))]
        one = self.call(name, result, parameters + extra, result, body, *lanes, *passed)
        lines = [
            f"{type_} lanes{i}[{self.width}]; {self.unpack(f'x{i}', f'lanes{i}')};"
            for i, type_ in enumerate(types)
        ]
        lines += [
            f"{result} lanes[{self.width}] = {{0}};",
            f"{self.dialect.plain}for (int l = 0; l < live; l++) lanes[l] = {one};",
            f"return {self.pack('lanes')};",
        ]
        vectors = [f"{self.lanes_of(type_)} x{i}" for i, type_ in enumerate(types)]
        vector, body = self.type(dtype), "\n".join(lines)
        parameters = [*vectors, *extra, "int live"]
        return self.call(name, vector, parameters, vector, body, *texts, *passed, live)

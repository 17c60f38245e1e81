"""`Writer`: C for single values: their types, conversions, loads, stores and ops."""

import math
import re
from collections.abc import Sequence
from textwrap import indent

import numpy as np

from plugrad_core.extend import DType, dtypes
from plugrad_devices.codegen import expressions
from plugrad_devices.codegen.dialect import Dialect
from plugrad_devices.codegen.expressions import Code
from plugrad_devices.codegen.program import computed_as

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
_FRACTION = re.compile(r"(?<![\w.])((?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)(?![\w.])")
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")

Value = tuple[str, DType]
"""A C expression in the type that its dtype is computed in."""


class Writer:
    """Writes expressions on vectors of `width` lanes, and collects the functions that they call."""

    def __init__(self, dialect: Dialect, width: int, parent: "Writer | None" = None) -> None:
        self.dialect, self.width = dialect, width
        self._functions: dict[tuple[str, ...], tuple[str, str]] = {}
        if parent is not None:
            self._functions = parent._functions
        self.scalar: Writer = self if width == 1 else Writer(dialect, 1, self)

    def definitions(self) -> str:
        """All that must precede the expressions written so far."""
        return "\n".join([self.dialect.prelude, *(text for _, text in self._functions.values())])

    def lanes_of(self, scalar: str) -> str:
        """The vector type with elements of a C type."""
        if self.width == 1:
            return scalar
        return self.dialect.vector.format(type=scalar, width=self.width)

    def type(self, dtype: DType) -> str:
        """The type that `dtype` is computed in."""
        return self.lanes_of(STORED[computed_as(dtype)])

    def convert(self, value: str, scalar: str) -> str:
        if self.width == 1:
            return f"({scalar})({value})"
        return self.dialect.convert.format(type=self.lanes_of(scalar), value=value)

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
        if self.width == 1:
            return f"*({pointer})"
        return self.dialect.load.format(width=self.width, pointer=pointer)

    def unpack(self, value: str, pointer: str) -> str:
        """Stores a vector's lanes at `pointer`."""
        if self.width == 1:
            return f"*({pointer}) = {value}"
        return self.dialect.store.format(width=self.width, pointer=pointer, value=value)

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

    def apply(self, op: str, args: Sequence[Value], dtype: DType, live: str = "1") -> str:
        """An op of `expressions.OPS`. One that can fault needs `faults` in scope."""
        if op == "Cast":
            return self.cast(args[0], dtype)
        operand = args[-1][1]
        code = expressions.code_for(op, operand)
        if self.dialect.sound_library and operand.is_floating and op in expressions.FUNCTIONS:
            code = Code(f"{expressions.FUNCTIONS[op]}(x)")
        if code.scalar:
            return self._by_lane(op, code, "xyz", args, dtype, live)
        texts, types = [text for text, _ in args], [self.type(each) for _, each in args]
        if op == "SelectV2" and self.width > 1:  # A vector selects by a mask of its own size.
            mask = _MASKS[computed_as(dtype).size]
            texts[0], types[0] = f"-{self.convert(texts[0], mask)}", self.lanes_of(mask)
        body = code.text.replace("EVERY", self.dialect.every if self.width > 1 else "")
        parameters = [f"{type_} {name}" for type_, name in zip(types, "xyz", strict=False)]
        body = self._truth(body) if dtype.is_bool else body
        return self.call(op, self.type(dtype), parameters, self.type(operand), body, *texts)

    def expression(
        self, text: str, names: Sequence[str], args: Sequence[Value], dtype: DType, live: str
    ) -> str:
        """A user's expression: on vectors if it is plain arithmetic, else lane by lane."""
        involved = {computed_as(each) for _, each in [*args, ("", dtype)]}
        if dtypes.float64 not in involved:  # C would compute in double, which a device may lack.
            text = _FRACTION.sub(r"\1f", text)
        ops = {name: op for op, name in expressions.FUNCTIONS.items() if name not in names}
        plain = set(_NAME.findall(text)) <= {*names, *ops}
        plain &= not re.search(r"[^\w\s.()+\-*/]", text)
        if plain and len(involved) == 1 and dtype.is_floating:
            vector, texts = self.type(dtype), [each for each, _ in args]
            parameters = [f"{vector} {name}" for name in names]
            for name in sorted(set(_NAME.findall(text)) & set(ops)):
                own = self.apply(ops[name], [("", dtype)], dtype).removesuffix("()")
                text = re.sub(rf"\b{name}\b", own, text)
            return self.call("expression", vector, parameters, vector, f"(T)({text})", *texts)
        body = f"({text}) != 0" if dtype.is_bool else f"({text})"
        return self._by_lane("expression", Code(body), names, args, dtype, live)

    def _by_lane(
        self,
        name: str,
        code: Code,
        names: Sequence[str],
        args: Sequence[Value],
        dtype: DType,
        live: str,
    ) -> str:
        result, types = self.scalar.type(dtype), [self.scalar.type(each) for _, each in args]
        parameters = [f"{type_} {each}" for type_, each in zip(types, names, strict=False)]
        body = code.text if code.text.endswith(";") else f"return {code.text};"
        extra, passed = [], []
        if code.fault:
            condition, fault = code.fault
            body = f"if ({condition}) {{ report(faults, {fault}, 0, 0); return 0; }}\n{body}"
            extra, passed = [f"{self.dialect.memory} long *faults"], ["faults"]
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

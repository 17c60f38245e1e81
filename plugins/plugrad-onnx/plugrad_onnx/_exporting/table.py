"""The exporters of the built-in ops, and the dtypes in which they compute."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, TypeVar

import plugrad as pg
from plugrad.extend import DType
from plugrad_onnx._exporting.builder import Builder, Value

Exporter = Callable[..., Any]
F = TypeVar("F", bound=Exporter)

BUILT_IN: dict[str, Exporter] = {}
FLOAT32 = (pg.float32, pg.bool)

# onnxruntime has few kernels for the dtypes on the left. Each result is rounded or wrapped once.
_WIDE = {
    **dict.fromkeys([pg.float16, pg.bfloat16, pg.float8_e4m3fn, pg.float8_e5m2], pg.float32),
    **dict.fromkeys([pg.int8, pg.uint8, pg.int16, pg.uint16], pg.int32),
    pg.uint32: pg.int64,
}


def exports(names: str, through: Exporter | None = None) -> Callable[[F], F]:
    """Registers an exporter. It gets its inputs as they are, or else from `through`."""

    def add(function: F) -> F:
        exporter = partial(through, function) if through else function
        BUILT_IN.update(dict.fromkeys(names.split(), exporter))
        return function

    return add


def moves(names: str) -> Callable[[F], F]:
    """Registers an exporter that only moves elements. Few such ops take 8-bit floats."""

    def run(function: Exporter, b: Builder, *inputs: Value, **attrs: Any) -> Any:
        wide = (b.cast(x, pg.float32) if x.dtype.name.startswith("float8") else x for x in inputs)
        return function(b, *wide, **attrs)

    return exports(names, run)


def computes(names: str, only: Collection[DType] = (), uint64: str = "wraps") -> Callable[[F], F]:
    """Registers an exporter that gets narrow dtypes widened, and is not asked for empty results.

    Args:
        only: It declines other dtypes, after widening.
        uint64: That arrives as int64 with the same bits if it "wraps", as int64 in the same order
            if it "orders", and as it is if it "stays".
    """

    def widened(b: Builder, x: Value) -> Value:
        if x.dtype is not pg.uint64 or uint64 == "stays":
            return b.cast(x, _WIDE.get(x.dtype, x.dtype))
        y = flipped(b.cast(x, pg.int64))
        y.shape = x.shape
        return y

    def flipped(x: Value) -> Value:
        return x + pg.int64.min if uint64 == "orders" else x

    def run(function: Exporter, b: Builder, *inputs: Value, **attrs: Any) -> Any:
        if all(0 in spec.shape for spec in b.results):
            return [b.full(0, spec.shape, spec.dtype) for spec in b.results]
        wide = [widened(b, x) for x in inputs]
        if only and any(x.dtype not in only for x in wide):
            return NotImplemented
        y = function(b, *wide, **attrs)
        return flipped(y) if isinstance(y, Value) and b.results[0].dtype is pg.uint64 else y

    return exports(names, run)


def same(op_type: str) -> Exporter:
    """The exporter of an op that ONNX has just as it is."""
    return lambda b, *inputs, **attrs: b.op(op_type, *inputs, **attrs)

"""Elementwise ops that give bools."""

import math
from collections.abc import Sequence
from typing import Any

from plugrad_core.extend import (
    ALL_DTYPES,
    FLOATS,
    NUMBERS,
    DType,
    Sample,
    Sampler,
    Spec,
    broadcast_shapes,
    dtypes,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import Function, elementwise

BOOL = [dtypes.bool]


def _with_ties(s: Sampler) -> list[Sample]:
    x, y = s.values(s.m, s.n), s.values(s.m, s.n)
    y[:, ::2] = x[:, ::2]
    return [Sample(x, y), Sample(s.values(s.m, 1), s.values(s.n)), Sample(s.values(), s.values())]


def predicate(
    name: str, inputs: str, doc: str, takes: Sequence[DType], formula: Function | None = None
) -> None:
    def infer(*specs: Spec) -> Spec:
        return Spec(broadcast_shapes(*(spec.shape for spec in specs)), dtypes.bool)

    samples: Any = _with_ties if inputs == "x y" else None
    elementwise(name, inputs, doc, formula=formula, dtypes=takes, infer=infer, samples=samples)


predicate("Equal", "x y", "x == y.", ALL_DTYPES)
predicate("Less", "x y", "x < y.", NUMBERS)
predicate("NotEqual", "x y", "x != y.", ALL_DTYPES, lambda x, y: ~(x == y))
predicate("Greater", "x y", "x > y.", NUMBERS, lambda x, y: raw.Less(y, x))
predicate("LessEqual", "x y", "x <= y.", NUMBERS, lambda x, y: (x < y) | (x == y))
predicate("GreaterEqual", "x y", "x >= y.", NUMBERS, lambda x, y: raw.LessEqual(y, x))
predicate("LogicalNot", "x", "~x.", BOOL, lambda x: raw.Equal(x, 0))
predicate("LogicalAnd", "x y", "x & y.", BOOL, lambda x, y: raw.SelectV2(x, y, x))
predicate("LogicalOr", "x y", "x | y.", BOOL, lambda x, y: raw.SelectV2(x, x, y))
predicate("LogicalXor", "x y", "x ^ y.", BOOL, lambda x, y: x != y)
predicate("IsNan", "x", "Whether x is NaN.", FLOATS, lambda x: x != x)
predicate("IsInf", "x", "Whether x is infinite.", FLOATS, lambda x: abs(x) == math.inf)
predicate(
    "IsFinite", "x", "Whether x is neither infinite nor NaN.", FLOATS, lambda x: abs(x) < math.inf
)

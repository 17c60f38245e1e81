"""Elementwise ops that give bools."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plugrad_core.extend import (
    DType,
    Sample,
    Sampler,
    Spec,
    broadcast_shapes,
    dtypes,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import EVERY_DTYPE, INEXACT, REAL, Function, elementwise

BOOL = [dtypes.bool]


def _with_ties(s: Sampler) -> list[Sample]:
    x, y = s.values(s.m, s.n), s.values(s.m, s.n)
    y[:, ::2] = x[:, ::2]
    return [Sample(x, y), Sample(s.values(s.m, 1), s.values(s.n)), Sample(s.values(), s.values())]


def predicate(heading: str, takes: Sequence[DType], numpy: Function, c: str, **how: Any) -> None:
    def infer(*specs: Spec) -> Spec:
        return Spec(broadcast_shapes(*(spec.shape for spec in specs)), dtypes.bool)

    samples: Any = _with_ties if "(x, y)" in heading else None
    elementwise(heading, numpy, c, dtypes=takes, infer=infer, samples=samples, **how)


predicate("Equal(x, y): x == y.", EVERY_DTYPE, np.equal, "x == y", primitive=True)
predicate("Less(x, y): x < y.", REAL, np.less, "x < y", primitive=True)
predicate(
    "NotEqual(x, y): x != y.",
    EVERY_DTYPE,
    np.not_equal,
    "x != y",
    formula=lambda x, y: ~(x == y),
    algebraic=True,
)
predicate("Greater(x, y): x > y.", REAL, np.greater, "x > y", formula=lambda x, y: raw.Less(y, x))
predicate(
    "LessEqual(x, y): x <= y.",
    REAL,
    np.less_equal,
    "x <= y",
    formula=lambda x, y: (x < y) | (x == y),
)
predicate(
    "GreaterEqual(x, y): x >= y.", REAL, np.greater_equal, "x >= y", formula=lambda x, y: y <= x
)
predicate("LogicalNot(x): ~x.", BOOL, np.logical_not, "x ^ (T)1", formula=lambda x: raw.Equal(x, 0))
predicate(
    "LogicalAnd(x, y): x & y.",
    BOOL,
    np.logical_and,
    "x & y",
    formula=lambda x, y: raw.SelectV2(x, y, x),
)
predicate(
    "LogicalOr(x, y): x | y.",
    BOOL,
    np.logical_or,
    "x | y",
    formula=lambda x, y: raw.SelectV2(x, x, y),
)
predicate("LogicalXor(x, y): x ^ y.", BOOL, np.logical_xor, "x ^ y", formula=lambda x, y: x != y)
predicate(
    "IsNan(x): Whether x is NaN.",
    INEXACT,
    np.isnan,
    "x != x",
    formula=lambda x: x != x,
    algebraic=True,
)
predicate(
    "IsInf(x): Whether x is infinite.",
    INEXACT,
    np.isinf,
    "fabs(x) == INFINITY",
    formula=lambda x: abs(x) == math.inf,
)
predicate(
    "IsFinite(x): Whether x is neither infinite nor NaN.",
    INEXACT,
    np.isfinite,
    "fabs(x) < INFINITY",
    formula=lambda x: abs(x) < math.inf,
)

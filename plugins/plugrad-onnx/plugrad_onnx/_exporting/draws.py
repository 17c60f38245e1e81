"""Exporters of random ops. The runtime draws numbers of its own, so there is no key or state."""

from functools import partial
from typing import Any

import plugrad as pg
from plugrad_onnx._exporting.builder import Builder, Value
from plugrad_onnx._exporting.table import exports

_IN_BODY = "a gradient may have to repeat a draw in a branch or loop, which ONNX cannot"


@exports("NextKey")
def _next_key(b: Builder, state: Value) -> list[Value]:
    if len(b.bodies) > 1:
        return b.refuse(_IN_BODY)
    if state not in b.draws:  # As `recompute_grad` does, a state may be used twice.
        b.draws[state] = after, key = b.refuse("ONNX has no keys for random numbers")
        b.streams.add(after)
        b.draws[key] = None
    return b.draws[state]  # type: ignore[no-any-return]


def _draw(op_type: str, b: Builder, key: Value, shape: Any, dtype: Any) -> Any:
    if len(b.bodies) > 1:
        return b.refuse(_IN_BODY)
    if key not in b.draws:
        return b.refuse("ONNX cannot give the numbers of a particular seed")
    if dtype not in (pg.float32, pg.float64):
        return NotImplemented
    if b.draws[key] is None:
        b.draws[key] = b.op(op_type, b.full(0, shape, dtype))
    return b.draws[key]


exports("StatelessRandomUniform")(partial(_draw, "RandomUniformLike"))
exports("StatelessRandomNormal")(partial(_draw, "RandomNormalLike"))

"""Calls of the primitives at rank 6, which decompositions reach with inputs of a lower rank."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plugrad_core.extend import Op, Sample

SIZE = (12, 12)
_SHAPE = (2, 3, 2, 2, 2, 3)

_CALLS: dict[str, Callable[[NDArray[Any]], Sample]] = {
    "AddV2": lambda x: Sample(x[:, :1, :, :1, :, :1], x[0, :, :1, :, :1, :]),
    "Sum": lambda x: Sample(x, axis=(0, 2, 4)),
    "Max": lambda x: Sample(x, axis=(2, 3)),
    "MatMul": lambda x: Sample(x[:, :1], x[:1], transpose_b=True),
    "Reshape": lambda x: Sample(x, shape=_SHAPE[::-1]),
    "Transpose": lambda x: Sample(x, perm=(4, 0, 3, 5, 2, 1)),
    "BroadcastTo": lambda x: Sample(x[0, :, :1, :, :1, :], shape=_SHAPE),
    "StridedSlice": lambda x: Sample(
        x, begin=(0, 1, 1, 0, 1, 0), end=(None,) * 6, strides=(1, 1, -1, 1, -1, 2)
    ),
    "ConcatV2": lambda x: Sample(x, x[:, :, :, :1], axis=3),
    "Gather": lambda x: Sample(x, (x[0, 0, 0, 0, 0] > 0).astype("int32")),
    "ScatterAddRows": lambda x: Sample(x, (x[:, 0, 0, 0, 0, 0] > 0).astype("int32"), rows=3),
}


def has_call(op: Op) -> bool:
    return op.family == "elementwise" or op.name in _CALLS


def at_rank_6(op: Op, first: Sample) -> list[Sample]:
    """One call, made from the op's first sample at `SIZE`."""
    if op.name in _CALLS:
        return [_CALLS[op.name](np.resize(first.inputs[0], _SHAPE))]
    # Neighbouring axes broadcast alike, so that a device that merges them builds no new kernel.
    x, *others = (each.reshape(_SHAPE) for each in first.inputs)
    return [Sample(x[:, :, :1, :1], *(y[:1, :1] for y in others), **first.attrs)]

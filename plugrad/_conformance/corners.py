"""Calls that the primitives' contract allows, and that drawing their samples does not reach."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plugrad_core.extend import DType, Op, Sample, dtypes

Array = NDArray[Any]

_ROWS = 65539


def _comparisons(x: Array) -> list[Sample]:
    """Floats one step apart, which a narrower float or a tolerance cannot tell apart."""
    bits = x.view(f"i{x.itemsize}")
    steps = (np.arange(x.size).reshape(x.shape) % 3 - 1).astype(bits.dtype)
    return [Sample(x, (bits + steps).view(x.dtype)), Sample(x, x)]


def _powers(x: Array) -> list[Sample]:
    """Odd results of up to the dtype's width, which a float of that width would round."""
    exponents = np.arange(int(np.log(np.iinfo(x.dtype).max) / np.log(3)) + 1, dtype=x.dtype)
    return [Sample(np.array([[3], [-3]], x.dtype), exponents)]


def _joins(x: Array) -> list[Sample]:
    """One input, and more than a kernel can take as arguments."""
    return [Sample(x, axis=0), Sample(*(x + i for i in range(150)), axis=1), Sample(x, x, axis=0)]


def _far_rows(x: Array) -> list[Sample]:
    return [Sample(x, np.arange(_ROWS - len(x), _ROWS, dtype="int32"), rows=_ROWS)]


_SINGLE = (dtypes.float32,)
# An array that a sample holds twice is one tensor, as in `x * x`.
_CALLS: dict[str, tuple[tuple[DType, ...], Callable[[Array], list[Sample]]]] = {
    "AddV2": (_SINGLE, lambda x: [Sample(x, x)]),
    "Mul": (_SINGLE, lambda x: [Sample(x, x)]),
    "MatMul": (_SINGLE, lambda x: [Sample(x, x, transpose_b=True)]),
    "Equal": (dtypes.FLOATS, _comparisons),
    "Less": (dtypes.FLOATS, _comparisons),
    "Pow": ((dtypes.int32, dtypes.int64), _powers),
    "ConcatV2": (_SINGLE, _joins),
    "ScatterAddRows": (_SINGLE, _far_rows),
}


def has_calls(op: Op, dtype: DType) -> bool:
    return op.name in _CALLS and dtype in _CALLS[op.name][0]


def calls(op: Op, first: Sample) -> list[Sample]:
    """Made from the first input of the op's first sample."""
    return _CALLS[op.name][1](first.inputs[0])

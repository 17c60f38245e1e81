"""Sums, extremes and softmax. NumPy's own reductions spend 15 to 50 ns on starting each row."""

import math
from functools import partial
from typing import Any

import numpy as np

from plugrad_core.extend import Call
from plugrad_devices.arrays import structural
from plugrad_devices.arrays.elementwise import Function, widened
from plugrad_devices.arrays.structural import LONG_SUM
from plugrad_devices.cpu import blocks

Axes = tuple[int, ...]

_FEW = 1 << 12  # Elements. Below this, the cheapest call wins.
_SHORT_ROW = 32
# Terms for one `einsum`. As in NumPy's pairwise sum, a total takes 16, and a row has 16 totals.
_ROW_BLOCK, _COLUMN_BLOCK = 256, 16
_WIDER = {"f": np.float64, "F": np.complex128}


def _as_three_axes(x: Any, axes: Axes) -> Any:
    """A large contiguous array as (before, along, after) its consecutive `axes`, or else None."""
    if x.size < _FEW or not axes or axes[-1] - axes[0] >= len(axes) or not x.flags.c_contiguous:
        return None
    return x.reshape(math.prod(x.shape[: axes[0]]), -1, math.prod(x.shape[axes[-1] + 1 :]))


def _shaped(result: Any, x: Any, axes: Axes, keepdims: bool) -> Any:
    kept = result.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return kept if keepdims else kept.squeeze(axes)


def _sum_in_blocks(x: Any) -> Any:
    """The sum along the middle axis, as a tree of short sums, so that its error stays small."""
    before, count, after = x.shape
    block = _ROW_BLOCK if after == 1 else _COLUMN_BLOCK
    if count <= block:
        return np.einsum("ijk->ik", x)
    whole = count - count % block
    total = _sum_in_blocks(np.einsum("ibjk->ibk", x[:, :whole].reshape(before, -1, block, after)))
    return total if whole == count else total + np.einsum("ijk->ik", x[:, whole:])


def _total(x: Any, axis: Axes, keepdims: bool) -> Any:
    wide = _WIDER.get(x.dtype.char)
    drifts = wide is not None and math.prod([x.shape[each] for each in axis]) >= LONG_SUM
    stacked = _as_three_axes(x, axis) if x.dtype.kind in "fc" else None
    if stacked is None:
        return x.sum(axis, wide if drifts else x.dtype, keepdims=keepdims).astype(x.dtype)
    if drifts and stacked.shape[2] > 1:
        total = np.einsum("ijk->ik", stacked, dtype=wide).astype(x.dtype)
    else:
        total = _sum_in_blocks(stacked)
    return _shaped(total, x, axis, keepdims)


def _extreme(ufunc: Any, x: Any, axis: Axes, keepdims: bool) -> Any:
    stacked = _as_three_axes(x, axis)
    if stacked is None or stacked.shape[1] > _SHORT_ROW or stacked.shape[2] > 1:
        return ufunc.reduce(x, axis, keepdims=keepdims)
    return _shaped(ufunc.reduce(stacked[..., 0].T.copy()), x, axis, keepdims)


def _sum(call: Call) -> Any:
    (shape, dtype), keywords = call.inputs[0], structural.reducing(call)
    count = math.prod(shape[axis] for axis in keywords["axis"])
    averages = call.op.name == "Mean"
    if averages and dtype.is_integer:
        return NotImplemented
    if _is_small_column_sum(call):  # NumPy's own loop over rows is three times slower here.
        ones, kept = np.ones(count, dtype.dtype), call.outputs[0].shape
        return blocks.whole(lambda x: np.dot(ones, x).reshape(kept), call)

    few = math.prod(shape) < _FEW

    def total(x: Any) -> Any:
        result = np.add.reduce(x, dtype=x.dtype, **keywords) if few else _total(x, **keywords)
        return result / count if averages else result

    return blocks.whole(widened(total, call), call)


def _is_small_column_sum(call: Call) -> bool:
    shape, dtype = call.inputs[0]
    columns = call.op.name == "Sum" and len(shape) == 2 and call.attrs["axis"] == (0,)
    return columns and dtype.is_floating and dtype.size >= 4 and math.prod(shape) < 2 * LONG_SUM


def _max_or_min(call: Call) -> Function:
    if not math.prod(call.inputs[0].shape):
        return blocks.whole(structural.extreme(np, call), call)
    ufunc = np.maximum if call.op.name == "Max" else np.minimum
    return blocks.whole(widened(partial(_extreme, ufunc, **structural.reducing(call)), call), call)


def _softmax(call: Call) -> Function:
    shape = call.inputs[0].shape
    function = structural.softmax_by(np, call, partial(_extreme, np.maximum), _total)
    if math.prod(shape) < blocks.LARGE:
        return blocks.whole(function, call)
    return blocks.blockwise(function, call, False, whole_axes=len(shape) - call.attrs["axis"])


KERNELS = {
    "LogSoftmax": _softmax,
    "Max": _max_or_min,
    "Mean": _sum,
    "Min": _max_or_min,
    "Softmax": _softmax,
    "Sum": _sum,
}

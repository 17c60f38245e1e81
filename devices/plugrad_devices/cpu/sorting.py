"""The kernels for sorting and searching."""

import math
from typing import Any

import numpy as np

from plugrad_core.extend import Call, dtypes
from plugrad_devices.arrays.elementwise import Function, widened
from plugrad_devices.cpu import blocks

_LONG_ROW = 256
_FEW_ROWS = 64


def _keys(x: Any, descending: bool) -> Any:
    """Integers that ascend in the order wanted. All NaNs are equal, and so are both zeros."""
    if x.dtype.kind == "f":
        bits = np.where(np.isnan(x), np.nan, x + 0).view(f"i{x.itemsize}")
        x = bits ^ ((bits >> (8 * x.itemsize - 1)) & np.iinfo(bits.dtype).max)
    return ~x if descending else x


def _argsort(call: Call) -> Function:
    k, descending, size = call.attrs["k"], call.attrs["descending"], call.inputs[0].shape[-1]

    def run(x: Any) -> Any:
        keys = _keys(x, descending)
        if keys.itemsize == 8:
            return np.argsort(keys, kind="stable")[..., :k].astype(np.int32)
        # With its position in the low bits no key ties, so NumPy's much faster unstable sort and
        # its partition give the stable order.
        packed = keys.astype(np.int64, order="C")
        if keys.dtype == np.uint32:  # Its highest bit would become the sign.
            packed -= 1 << 31
        packed <<= 32
        packed |= np.arange(size)
        if size >= _LONG_ROW and k <= size // 2:
            packed.partition(k)
            packed = packed[..., :k]
        packed.sort()
        return packed[..., :k].astype(np.int32)

    return blocks.whole(widened(run, call), call)


def _search(call: Call) -> Any:
    """NumPy searches one row in a call, so many short ones are left to the decomposition."""
    (*batch, size), shape = call.inputs[0].shape, call.outputs[0].shape
    rows, side = math.prod(batch), "right" if call.attrs["right"] else "left"
    if rows > _FEW_ROWS and shape[-1] * size.bit_length() < _LONG_ROW:
        return NotImplemented

    def run(sequences: Any, values: Any) -> Any:
        out = np.empty(shape, np.int32)
        for row in np.ndindex(*batch):
            out[row] = sequences[row].searchsorted(values[row], side)
        return out

    return blocks.whole(widened(run, call), call)


def _unique(call: Call) -> Function:
    dtype = call.inputs[0].dtype
    is_narrow = dtype.is_floating and dtype.size < dtypes.float32.size

    def run(x: Any) -> Any:
        x = x.astype(np.float32) if is_narrow else x
        _, firsts, numbers = np.unique(x, return_index=True, return_inverse=True, equal_nan=False)
        order = np.argsort(firsts)
        renumbered = np.empty(len(order), np.int32)
        renumbered[order] = np.arange(len(order))
        return [firsts[order].astype(np.int32), renumbered[numbers]]

    return blocks.whole(run, call)


KERNELS = {"ArgSort": _argsort, "ArgUnique": _unique, "SearchSorted": _search}

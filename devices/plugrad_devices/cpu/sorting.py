"""The kernel for sorting."""

from typing import Any

import numpy as np

from plugrad_core.extend import Call
from plugrad_devices.arrays.elementwise import Function, widened
from plugrad_devices.cpu import blocks

_LONG_ROW = 256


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
        packed <<= 32
        packed |= np.arange(size)
        if size >= _LONG_ROW and k <= size // 2:
            packed.partition(k)
            packed = packed[..., :k]
        packed.sort()
        return packed[..., :k].astype(np.int32)

    return blocks.whole(widened(run, call), call)


KERNELS = {"ArgSort": _argsort}

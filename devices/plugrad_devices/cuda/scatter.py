"""A scatter that takes the maximum. CuPy's `maximum.at` loses NaN, and lacks some dtypes."""

from functools import cache
from typing import Any

import numpy as np

from plugrad_devices.cuda.device import CudaDevice
from plugrad_devices.cuda.faults import C_TYPES, strided_launch

_SOURCE = """
typedef signed {word} Signed;
typedef unsigned {word} Unsigned;
extern "C" __global__ void scatter_max(Signed* out, const {index}* indices, const Signed* updates,
                                       long long count, long long width, long long rows) {{
    const long long step = (long long)gridDim.x * blockDim.x;
    for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step) {{
        const long long row = indices[i / width];
        if (row < 0 || row >= rows) continue;
        Signed* const at = out + row * width + i % width;
        const Signed bits = updates[i];
        {update}
    }}
}}
"""

# Floats are compared by their bits, so the result does not depend on the threads' order. Without
# a sign they ascend as signed integers, up to NaN. With one they descend as unsigned integers.
_FLOAT = """const Signed magnitude = (Unsigned)bits << 1 >> 1;
        if (bits >= 0 || magnitude > {infinity}) atomicMax(at, magnitude);
        else atomicMin((Unsigned*)at, (Unsigned)bits);"""
_UPDATES = {
    "f": _FLOAT,
    "i": "atomicMax(at, bits);",
    "u": "atomicMax((Unsigned*)at, (Unsigned)bits);",
}


@cache
def _source(values: np.dtype[Any], indices: np.dtype[Any]) -> str:
    infinity = np.array(np.inf, f"f{values.itemsize}").view(f"i{values.itemsize}")
    return _SOURCE.format(
        word=C_TYPES[f"int{8 * values.itemsize}"],
        index=C_TYPES[indices.name],
        update=_UPDATES[values.kind].format(infinity=f"{infinity}LL"),
    )


def maximum_at(device: CudaDevice, out: Any, indices: Any, updates: Any) -> None:
    """Raise the rows of `out`, of 32 or 64 bits, to the updates. It skips an index out of range."""
    kernel = device._built(_source(out.dtype, indices.dtype), "scatter_max")
    arrays = out, device.contiguous(indices), device.contiguous(updates)
    sizes = map(np.int64, (updates.size, updates.size // indices.size, out.shape[0]))
    kernel(*strided_launch(updates.size), (*arrays, *sizes))

"""Running sums and products, with each line done in order by one work item."""

import math
from typing import Any

from plugrad_core.extend import Call, dtypes
from plugrad_devices.opencl import handwritten
from plugrad_devices.opencl.buffers import Buffer
from plugrad_devices.opencl.device import OpenClDevice

_SCAN = """
__kernel void run(__global const Stored *x, __global Stored *out) {
    EACH_TASK(task) {
        const long outer = task / n.blocks, first = (task - outer * n.blocks) * $block;
        const int columns = LESSER($block, n.inner - first);
        $wide total[$block];
        T lost[$block];
        for (int j = 0; j < columns; j++) total[j] = $unit, lost[j] = 0;
        for (long i = 0; i < n.size; i++) {
            const long at = (outer * n.size + (n.reverse ? n.size - 1 - i : i)) * n.inner + first;
            for (int j = 0; j < columns; j++) {
                const T before = total[j];
                $combine;
                out[at + j] = NARROW(n.exclusive ? before : (T)total[j]);
            }
        }
    }
}
"""
_LONGEST_LINE = 256  # On a GPU, for fewer lines than that, the decomposition is more parallel.


def scan(device: OpenClDevice, call: Call) -> Any:
    runtime = device._runtime
    (shape, dtype), axis = call.inputs[0], call.attrs["axis"]
    size, outer, inner = shape[axis], math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    if runtime.tiled and size > max(_LONGEST_LINE, outer * inner):
        return NotImplemented
    sums, block = call.op.name == "Cumsum", 1 if runtime.tiled else 64
    widens = not sums and dtype.is_floating and dtypes.float64 in call.device.dtypes
    blocks = -(-inner // block)
    flags = {name: bool(call.attrs[name]) for name in ("exclusive", "reverse")}
    launch = handwritten.launcher(
        runtime,
        handwritten.ADD + _SCAN,
        dtype,
        outer * blocks,
        size * min(inner, block),
        {"size": size, "inner": inner, "blocks": blocks, **flags},
        block=block,
        wide="double" if widens else "T",
        unit=int(not sums),
        combine="ADD(total[j], lost[j], WIDEN(x[at + j]))"
        if sums
        else "total[j] *= WIDEN(x[at + j])",
    )
    pack, make = device.contiguous, runtime.allocator.maker(shape, dtype)

    def kernel(x: Buffer) -> Buffer:
        x, out = pack(x), make()
        launch(x, out)
        return out

    return kernel

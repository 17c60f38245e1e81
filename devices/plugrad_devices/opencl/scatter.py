"""Scatters into rows. An index out of range is reported, and touches no memory."""

import math
from collections.abc import Callable
from typing import Any

from plugrad_core.extend import Call, DType, dtypes
from plugrad_devices.arrays.structural import scatter_unit
from plugrad_devices.compiler.expressions import INDEX_FAULTS
from plugrad_devices.compiler.scalars import literal
from plugrad_devices.opencl import handwritten
from plugrad_devices.opencl.buffers import Buffer
from plugrad_devices.opencl.device import OpenClDevice
from plugrad_devices.opencl.runtime import Launch, Runtime

# A scatter first groups the updates by row, keeping their order. Those of row r are then listed in
# `order`, from `starts[r]` up to `starts[r + 1]`. So each row has one writer and one fixed order.

_COUNTING_SORT = """
__kernel void run(__global const Stored *indices, __global long *starts, __global long *order,
                  __global long *faults) {
    for (long row = 0; row <= n.rows; row++) starts[row] = 0;
    for (long i = 0; i < n.count; i++) {
        const long row = indices[i];
        if (0 <= row && row < n.rows) starts[row]++;
        else report(faults, $fault, row, n.rows);
    }
    for (long row = 0; row < n.rows; row++) starts[row + 1] += starts[row];
    for (long i = n.count - 1; i >= 0; i--) {
        const long row = indices[i];
        if (0 <= row && row < n.rows) order[--starts[row]] = i;
    }
}
"""

_BELOW = """
/* How many of the sorted updates from `first` to `last` are for a row below `row`. */
static long below(__global const Stored *indices, __global const long *order, long first,
                  long last, long row, bool or_equal) {
    const long start = first;
    while (first < last) {
        const long middle = first + (last - first) / 2, other = indices[order[middle]];
        if (other < row || (or_equal && other == row)) first = middle + 1;
        else last = middle;
    }
    return first - start;
}
"""

_MERGE = """
/* Merges sorted runs in pairs: each update finds its own place. A run of 0 starts the list. */
__kernel void run(__global const Stored *indices, __global const long *order,
                  __global long *merged, __global long *faults) {
    EACH_TASK(i) {
        if (!n.run) {
            if (indices[i] < 0 || indices[i] >= n.rows) report(faults, $fault, indices[i], n.rows);
            merged[i] = i;
            continue;
        }
        const long pair = i / (2 * n.run) * 2 * n.run, middle = LESSER(pair + n.run, n.tasks);
        const long row = indices[order[i]], last = LESSER(middle + n.run, n.tasks);
        merged[i < middle ? i + below(indices, order, middle, last, row, false)
                          : i - n.run + below(indices, order, pair, middle, row, true)] = order[i];
    }
}
"""

_STARTS = """
__kernel void run(__global const Stored *indices, __global const long *order,
                  __global long *starts) {
    EACH_TASK(row) starts[row] = below(indices, order, 0, n.count, row, false);
}
"""

_COMBINE_ROWS = """
__kernel void run(__global const Stored *updates, __global const long *starts,
                  __global const long *order, __global Stored *out) {
    EACH_TASK(task) {
        const long row = n.blocks > 1 ? task / n.blocks : task;
        const long first = (task - row * n.blocks) * $block;
        const int columns = LESSER($block, n.width - first);
        T total[$block], lost[$block];
        for (int j = 0; j < columns; j++) total[j] = $unit, lost[j] = 0;
        for (long at = starts[row]; at < starts[row + 1]; at++) {
            __global const Stored *update = updates + order[at] * n.width + first;
            for (int j = 0; j < columns; j++) {
                const T x = WIDEN(update[j]);
                $combine
            }
        }
        for (int j = 0; j < columns; j++) out[row * n.width + first + j] = NARROW(total[j]);
    }
}
"""

_COMBINE = {
    "ScatterAddRows": "ADD(total[j], lost[j], x)",
    "ScatterMaxRows": "total[j] = x > total[j] || x != x ? x : total[j];",
    "ScatterMulRows": "total[j] *= ($factor)x;",
}


def _grouper(runtime: Runtime, dtype: DType, count: int, rows: int) -> Callable[..., Any]:
    """A function of the indices that gives `starts` and `order`."""
    make_starts = runtime.allocator.maker((rows + 1,), dtypes.int64)
    make_order = runtime.allocator.maker((count,), dtypes.int64)

    def launcher(source: str, tasks: int, run: int = 0) -> Launch:
        numbers = {"rows": rows, "count": count, "run": run}
        return handwritten.launcher(
            runtime, source, dtype, tasks, 1, numbers, fault=INDEX_FAULTS["ScatterAddRows"]
        )

    if not runtime.tiled:
        sort = launcher(_COUNTING_SORT, 1)

        def by_counting(indices: Buffer) -> tuple[Buffer, Buffer]:
            starts, order = make_starts(), make_order()
            sort(indices, starts, order)
            return starts, order

        return by_counting

    runs = [0, *(1 << power for power in range(max(count - 1, 0).bit_length()))]
    merges = [launcher(_BELOW + _MERGE, count, run) for run in runs]
    find_starts = launcher(_BELOW + _STARTS, rows + 1)

    def by_merging(indices: Buffer) -> tuple[Buffer, Buffer]:
        starts, order, spare = make_starts(), make_order(), make_order()
        for merge in merges:
            merge(indices, order, spare)
            order, spare = spare, order
        find_starts(indices, order, starts)
        return starts, order

    return by_merging


def scatter(device: OpenClDevice, call: Call) -> Callable[..., Buffer]:
    runtime = device._runtime
    (shape, dtype), index = call.outputs[0], call.inputs[1]
    rows, width, count = shape[0], math.prod(shape[1:]), math.prod(index.shape)
    block = 1 if runtime.tiled else 256
    blocks = -(-width // block)
    group = _grouper(runtime, index.dtype, count, rows)
    name = call.op.name
    factor = "T" if dtype.is_floating else "ulong"  # A signed product must not overflow.
    combine = handwritten.launcher(
        runtime,
        handwritten.ADD + _COMBINE_ROWS,
        dtype,
        rows * blocks,
        min(width, block) * (1 + count // max(rows, 1)),
        {"width": width, "blocks": blocks},
        block=block,
        unit=literal(scatter_unit(call), dtype),
        combine=_COMBINE[name].replace("$factor", factor),
    )
    make = runtime.allocator.maker(shape, dtype)

    def kernel(updates: Buffer, indices: Buffer) -> Buffer:
        starts, order = group(device.contiguous(indices))
        updates, out = device.contiguous(updates), make()
        combine(updates, starts, order, out)
        return out

    return kernel

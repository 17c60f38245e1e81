"""Matrix products: on packed panels for CPUs, and on tiles in local memory for GPUs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from plugrad_core.extend import Call, DType
from plugrad_devices.codegen import iteration
from plugrad_devices.codegen.dialect import Dialect
from plugrad_devices.codegen.iteration import Layout, row_major
from plugrad_devices.codegen.program import Apply, Input, Program, Reduce, computed_as
from plugrad_devices.codegen.writer import Writer
from plugrad_devices.opencl import generated, handwritten, movement
from plugrad_devices.opencl.buffers import Buffer, Shape
from plugrad_devices.opencl.runtime import Launch, Runtime

_STRETCH = 512  # Terms that are summed apart before they join the total, which keeps it accurate.
_THIN = 2  # With no more rows or columns than this, a product is a plain reduction.
_CACHED = 1 << 19  # Bytes of the first matrix that stay in the cache while panels pass by.

# Both operands are seen as (..., lines, depth): the rows of the first, the columns of the second.
_PACK = """
/* Lays each $panel lines side by side, padded with zeros, so that the product reads in order. */
__kernel void run(__global const Stored *x, __global const long *offsets, __global T *packed,
                  const Numbers n) {
    EACH_TASK(task) {
        const long matrix = task / n.panels, first = (task - matrix * n.panels) * $panel;
        const int lines = LESSER($panel, n.lines - first);
        __global const Stored *from = x + offsets[matrix] + first * n.across;
        __global T *to = packed + task * n.depth * $panel;
        if (lines == $panel && n.across == 1)
            PLAIN for (long k = 0; k < n.depth; k++, from += n.down, to += $panel) {
                T line[$panel];
                for (int l = 0; l < $panel; l++) line[l] = WIDEN(from[l]);
                for (int l = 0; l < $panel; l++) to[l] = line[l];
            }
        else for (long start = 0; start < n.depth; start += 64) {
            const long stop = LESSER(start + 64, n.depth);
            PLAIN for (int l = 0; l < $panel; l++)
                PLAIN for (long k = start; k < stop; k++)
                    to[k * $panel + l] = l < lines ? WIDEN(from[l * n.across + k * n.down]) : 0;
        }
    }
}
"""

_PANELS = """
typedef $vector V;
#define ROWS(r) _Pragma("unroll") for (int r = 0; r < $rows; r++)
/* A task is one panel of columns, times a band of panels of rows. A tile stays in registers. */
__kernel void run(__global const T *a, __global const V *b, __global const long *matrices,
                  __global Stored *out, const Numbers n) {
    EACH_TASK(task) {
        const long panel = task % n.b_panels, band = task / n.b_panels % n.bands;
        const long matrix = task / n.b_panels / n.bands, column = panel * 2 * $width;
        const int columns = LESSER(2 * $width, n.columns - column);
        for (long i = band * n.band; i < LESSER((band + 1) * n.band, n.a_panels); i++) {
            __global const T *x = a + (matrices[2 * matrix] * n.a_panels + i) * n.depth * $rows;
            __global const V *y = b + (matrices[2 * matrix + 1] * n.b_panels + panel) * n.depth * 2;
            V total[$rows][2];
            ROWS(r) total[r][0] = total[r][1] = 0;
            for (long left = n.depth; left > 0; left -= $stretch) {
                V sum[$rows][2];
                ROWS(r) sum[r][0] = sum[r][1] = 0;
                PLAIN for (int k = LESSER(left, $stretch); k; k--, x += $rows, y += 2)
                    ROWS(r) {
                        sum[r][0] += x[r] * y[0];
                        sum[r][1] += x[r] * y[1];
                    }
                ROWS(r) total[r][0] += sum[r][0], total[r][1] += sum[r][1];
            }
            __global Stored *to = out + (matrix * n.rows + i * $rows) * n.columns + column;
            PLAIN for (int r = 0; r < LESSER($rows, n.rows - i * $rows); r++, to += n.columns) {
                const T *lanes = (const T *)total[r];
                if (columns == 2 * $width)
                    for (int l = 0; l < 2 * $width; l++) to[l] = NARROW(lanes[l]);
                else PLAIN for (int l = 0; l < columns; l++) to[l] = NARROW(lanes[l]);
            }
        }
    }
}
"""

_TILES = """
#define TILE (4 * $side)
#define FOUR_BY_FOUR for (int i = 0; i < 4; i++) for (int j = 0; j < 4; j++)
/* Neighbouring threads read neighbouring elements, whichever way the matrix lies. */
#define FETCH(tile, x, first, lines, across, down) \\
    for (int e = thread; e < TILE * $side; e += $side * $side) { \\
        const int k = down == 1 ? e % $side : e / TILE, l = down == 1 ? e / $side : e % TILE; \\
        const bool inside = first + l < lines && start + k < n.depth; \\
        tile[k][l] = inside ? WIDEN(x[(first + l) * across + (start + k) * down]) : 0; \\
    }
__kernel void run(__global const Stored *a, __global const Stored *b, __global const long *offsets,
                  __global Stored *out, const Numbers n) {
    __local T a_tile[$side][TILE + 1], b_tile[$side][TILE + 1];
    const long task = get_group_id(0), matrix = task / n.b_tiles / n.a_tiles;
    const long row = task / n.b_tiles % n.a_tiles * TILE, column = task % n.b_tiles * TILE;
    const int thread = get_local_id(0), y = thread / $side, x = thread % $side;
    __global const Stored *first = a + offsets[2 * matrix], *second = b + offsets[2 * matrix + 1];
    T total[4][4], sum[4][4];
    FOUR_BY_FOUR total[i][j] = sum[i][j] = 0;
    for (long start = 0; start < n.depth; start += $side) {
        FETCH(a_tile, first, row, n.rows, n.a_across, n.a_down)
        FETCH(b_tile, second, column, n.columns, n.b_across, n.b_down)
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < $side; k++)
            FOUR_BY_FOUR sum[i][j] += a_tile[k][y + i * $side] * b_tile[k][x + j * $side];
        if (start % $stretch == 0) FOUR_BY_FOUR total[i][j] += sum[i][j], sum[i][j] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    FOUR_BY_FOUR {
        const long r = row + y + i * $side, c = column + x + j * $side;
        if (r < n.rows && c < n.columns)
            out[(matrix * n.rows + r) * n.columns + c] = NARROW(total[i][j] + sum[i][j]);
    }
}
"""


@dataclass(frozen=True)
class _Operand:
    """Matrices of `lines` by `depth` elements, which are `across` and `down` apart."""

    batch: Shape
    lines: int
    depth: int
    start: Layout
    across: int
    down: int

    @staticmethod
    def of(shape: Shape, layout: Layout, flipped: bool) -> "_Operand":
        (offset, strides), order = layout, -1 if flipped else 1
        lines, depth = shape[-2:][::order]
        return _Operand(shape[:-2], lines, depth, (offset, strides[:-2]), *strides[-2:][::order])

    def merged(self) -> "_Operand | None":
        """The matrices as one tall matrix, if their layout allows it."""
        shape, lines = (*self.batch, self.lines), math.prod(self.batch) * self.lines
        layout = movement.reshaped((0, (*self.start[1], self.across)), shape, (lines,))
        start = (self.start[0], ())
        return layout and _Operand((), lines, self.depth, start, layout[1][0], self.down)


def _places(layout: Layout, own: Shape, batch: Shape) -> Any:
    """Where each matrix of `batch` is, in an operand whose `own` batch axes have `layout`."""
    offset, strides = iteration.broadcast(layout, own, len(batch))
    grid = np.indices(batch, np.int64).reshape(len(batch), math.prod(batch))
    return offset + np.array(strides, np.int64) @ grid


def _by_reduction(runtime: Runtime, dtype: DType, batch: Shape, a: _Operand, b: _Operand) -> Launch:
    product = Apply("x * y", (0, 1), computed_as(dtype))
    program = Program.of(Input(dtype), Input(dtype), product, Reduce("Sum", 2, dtype))
    shape = (*batch, a.lines, b.lines)
    layouts = [
        iteration.broadcast(
            (x.start[0], (*x.start[1], *strides)), (*x.batch, *sizes), len(shape) + 1
        )
        for x, strides, sizes in [
            (a, (a.across, 0, a.down), (a.lines, 1, a.depth)),
            (b, (0, b.across, b.down), (1, b.lines, b.depth)),
        ]
    ]
    order = 1 if a.lines > b.lines else -1  # The walk follows the first operand's memory.
    layouts = [*layouts[::order], (0, (*row_major(shape), 0))]
    launch = generated.launcher(runtime, program, (*shape, a.depth), layouts, (len(shape),))
    return launch if order == 1 else lambda x, y, out: launch(y, x, out)


def _packer(runtime: Runtime, dtype: DType, x: _Operand, panel: int) -> Callable[[Any], Buffer]:
    panels = -(-x.lines // panel)
    tasks = math.prod(x.batch) * panels
    numbers = {"panels": panels, "lines": x.lines, "depth": x.depth}
    numbers |= {"across": x.across, "down": x.down}
    cost = x.depth * panel
    launch = handwritten.launcher(runtime, _PACK, dtype, tasks, cost, numbers, panel=panel)
    offsets = runtime.allocator.holding(_places(x.start, x.batch, x.batch))
    make = runtime.allocator.maker((tasks, x.depth, panel), computed_as(dtype))

    def pack(memory: Any) -> Buffer:
        packed = make()
        launch(memory, offsets.memory, packed.memory)
        return packed

    return pack


def _by_panels(runtime: Runtime, dtype: DType, batch: Shape, a: _Operand, b: _Operand) -> Launch:
    # A tile's sums take half of 32 registers of 16 floats, or most of 16 registers of 8.
    rows, size = 8 if runtime.dialect.width == 16 else 6, computed_as(dtype).size
    width = runtime.dialect.width * 4 // size
    a_panels, b_panels = -(-a.lines // rows), -(-b.lines // (2 * width))
    others = math.prod(batch) * b_panels
    band = min(_CACHED // (a.depth * rows * size), a_panels * others // (4 * runtime.cores))
    band = max(band, 1)
    bands = -(-a_panels // band)
    numbers = {"rows": a.lines, "columns": b.lines, "depth": a.depth, "bands": bands}
    numbers |= {"band": -(-a_panels // bands), "a_panels": a_panels, "b_panels": b_panels}
    launch = handwritten.launcher(
        runtime,
        _PANELS,
        dtype,
        others * bands,
        numbers["band"] * a.depth * rows,
        numbers,
        contracts=True,
        vector=Writer(runtime.dialect, width).type(dtype),
        rows=rows,
        width=width,
        stretch=_STRETCH,
    )
    pack_a, pack_b = _packer(runtime, dtype, a, rows), _packer(runtime, dtype, b, 2 * width)
    pairs = [_places((0, row_major(x.batch)), x.batch, batch) for x in (a, b)]
    matrices = runtime.allocator.holding(np.stack(pairs, axis=1))

    def multiply(x: Any, y: Any, out: Any) -> None:
        first, second = pack_a(x), pack_b(y)
        launch(first.memory, second.memory, matrices.memory, out)

    return multiply


def _by_tiles(
    runtime: Runtime, dtype: DType, batch: Shape, a: _Operand, b: _Operand, dialect: Dialect
) -> Launch:
    side = math.isqrt(dialect.threads)
    a_tiles, b_tiles = (-(-x.lines // (4 * side)) for x in (a, b))
    numbers = {"rows": a.lines, "columns": b.lines, "depth": a.depth}
    numbers |= {"a_tiles": a_tiles, "a_across": a.across, "a_down": a.down}
    numbers |= {"b_tiles": b_tiles, "b_across": b.across, "b_down": b.down}
    tasks = math.prod(batch) * a_tiles * b_tiles
    launch = handwritten.launcher(
        runtime,
        _TILES,
        dtype,
        tasks,
        1,
        numbers,
        True,
        dialect.threads,
        side=side,
        stretch=_STRETCH,
    )
    pairs = [_places(x.start, x.batch, batch) for x in (a, b)]
    offsets = runtime.allocator.holding(np.stack(pairs, axis=1))
    return lambda x, y, out: launch(x, y, offsets.memory, out)


def matmul(runtime: Runtime, call: Call) -> Callable[..., Buffer]:
    shape, dtype = call.outputs[0]

    def prepare(layouts: tuple[Layout, Layout]) -> Launch:
        a = _Operand.of(call.inputs[0].shape, layouts[0], call.attrs["transpose_a"])
        b = _Operand.of(call.inputs[1].shape, layouts[1], not call.attrs["transpose_b"])
        batch = shape[:-2]
        if a.batch and not b.batch and (tall := a.merged()):  # One tall product beats many.
            a, batch = tall, ()
        thin = min(a.lines, b.lines) <= _THIN or not a.depth * math.prod(shape)
        if thin or not dtype.is_floating:
            return _by_reduction(runtime, dtype, batch, a, b)
        if runtime.tiled:
            return runtime.in_groups_that_fit(partial(_by_tiles, runtime, dtype, batch, a, b))
        return _by_panels(runtime, dtype, batch, a, b)

    launches, make = generated.Memo(prepare), runtime.allocator.maker(shape, dtype)

    def kernel(a: Buffer, b: Buffer) -> Buffer:
        out = make()
        launches[a._layout, b._layout](a.memory, b.memory, out.memory)
        return out

    return kernel

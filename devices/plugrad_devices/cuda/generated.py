"""Runs the generator's programs. What a launch needs is worked out once for each set of strides."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from plugrad_devices.codegen import render, walk
from plugrad_devices.codegen.operands import output_layouts, output_shapes, position_layout
from plugrad_devices.codegen.program import Position, Program
from plugrad_devices.cuda.building import BLOCK
from plugrad_devices.cuda.dialect import CUDA, OPTIONS

if TYPE_CHECKING:
    from plugrad_devices.cuda.device import CudaDevice

Shape = tuple[int, ...]
Launch = Callable[..., None]

# A thread takes one element, so that neighbouring threads read neighbouring memory.
_ELEMENTWISE = walk.Schedule(lanes=1, least=1, items=BLOCK << 30)
_REDUCING = walk.Schedule(lanes=CUDA.threads, least=16, items=2048)


def _launcher(
    device: CudaDevice,
    program: Program,
    shape: Shape,
    layouts: Sequence[walk.Layout],
    reduced: Shape,
    count: int | None = None,
) -> Launch:
    """A function that runs `program` on its input and output buffers, with the GPU current."""
    reduces = bool(program.reductions)
    schedule = _REDUCING if reduces else _ELEMENTWISE
    plan = walk.plan(shape, layouts, schedule, reduced if reduces else None, count)
    if not plan.items:
        return lambda *buffers: None
    first, finishers = program.in_parts() if plan.parts > 1 else (program, {})
    source = render.render(first, CUDA, plan.rank)
    kernel = device._built(source.text, render.NAME, OPTIONS)
    grid, block = (plan.items,), (source.threads,)
    if not reduces:
        grid, block = (-(-plan.items // BLOCK),), (BLOCK,)
    struct = np.frombuffer(plan.argument, f"V{len(plan.argument)}")  # CuPy passes it by value.

    def launch(*buffers: Any) -> None:
        if not source.can_fault:
            kernel(grid, block, (*buffers, struct))
            return
        with device._faults.record() as record:
            kernel(grid, block, (*buffers, record, struct))

    if not finishers:
        return launch
    terms = math.prod(shape[axis] for axis in reduced)
    parts = (plan.parts, math.prod(shape) // terms)
    ends = [(0, walk.row_major(parts)), (0, (0, 1))]
    seconds = {
        place - len(program.outputs): (
            finisher.nodes[0].dtype.dtype,
            _launcher(device, finisher, parts, ends, (0,), count or terms),
        )
        for place, finisher in finishers.items()
    }

    def twice(*buffers: Any) -> None:
        operands = list(buffers)
        for place, (dtype, _) in seconds.items():
            operands[place] = device._cupy.empty(parts, dtype)
        launch(*operands)
        for place, (_, second) in seconds.items():
            second(operands[place], buffers[place])

    return twice


def kernel_of(
    device: CudaDevice,
    program: Program,
    shape: Shape,
    inputs: Sequence[Shape],
    reduced: Shape,
    keep_dims: bool,
) -> Callable[..., Any]:
    """See `codegen.calls.RunsPrograms`. Call it with the GPU current."""
    nodes, rank = program.nodes, len(shape)
    shapes = output_shapes(program, shape, reduced, keep_dims)
    outputs = [(own, nodes[i].dtype.dtype) for own, i in zip(shapes, program.outputs, strict=True)]

    @lru_cache(maxsize=16)
    def launcher(*strides: Shape) -> Launch:
        given, layouts = zip(strides, inputs, strict=True), []
        for node in (nodes[index] for index in program.sources):
            if isinstance(node, Position):
                layouts.append(position_layout(program, shape, reduced))
                continue
            in_bytes, own = next(given)
            steps = tuple(stride // node.dtype.size for stride in in_bytes)
            layouts.append(walk.broadcast((0, steps), own, rank))  # A view has its own pointer.
        layouts += output_layouts(program, shape, reduced)
        return _launcher(device, program, shape, layouts, reduced)

    def run(*buffers: Any) -> Any:
        results = [device._cupy.empty(*output) for output in outputs]
        launcher(*[buffer.strides for buffer in buffers])(*buffers, *results)
        return results if len(results) > 1 else results[0]

    return run

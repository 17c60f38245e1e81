"""Runs the generator's programs. What a launch needs is worked out once for each set of strides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from plugrad_core.extend import DType
from plugrad_devices.codegen import iteration, launching, operands, render
from plugrad_devices.codegen.launching import Launch
from plugrad_devices.codegen.operands import Shape
from plugrad_devices.codegen.program import Program
from plugrad_devices.cuda.building import BLOCK
from plugrad_devices.cuda.dialect import CUDA, OPTIONS

if TYPE_CHECKING:
    from plugrad_devices.cuda.device import CudaDevice

# A thread takes one element, so that neighbouring threads read neighbouring memory.
_ELEMENTWISE = iteration.Schedule(lanes=1, least=1, items=BLOCK << 30)
_REDUCING = iteration.Schedule(lanes=CUDA.threads, least=16, items=2048)


@dataclass(frozen=True)
class _Target:
    """See `launching.Target`."""

    device: CudaDevice
    dialect = CUDA

    def schedule(self, program: Program) -> iteration.Schedule:
        return _REDUCING if program.reductions else _ELEMENTWISE

    def load(
        self, program: Program, source: render.Source, space: iteration.IterationSpace
    ) -> Launch:
        device = self.device
        kernel = device._built(source.text, render.NAME, OPTIONS)
        grid, block = (space.items,), (source.threads,)
        if not program.reductions:
            grid, block = (-(-space.items // BLOCK),), (BLOCK,)
        struct = np.frombuffer(space.argument, f"V{len(space.argument)}")  # Passed by value.

        def launch(*buffers: Any) -> None:
            if not source.can_fault:
                kernel(grid, block, (*buffers, struct))
                return
            with device._faults.record() as record:
                kernel(grid, block, (*buffers, record, struct))

        return launch

    def maker(self, shape: Shape, dtype: DType) -> Callable[[], Any]:
        return partial(self.device._cupy.empty, shape, dtype.dtype)

    def upload(self, array: Any) -> Any:
        return self.device.upload(array)

    def memory_of(self, buffer: Any) -> Any:
        return buffer


def kernel_of(
    device: CudaDevice,
    program: Program,
    shape: Shape,
    inputs: Sequence[Shape],
    reduced: Shape,
    keep_dims: bool,
) -> Callable[..., Any]:
    """See `codegen.calls.RunsPrograms`. Call it with the GPU current."""
    target, shapes = _Target(device), operands.output_shapes(program, shape, reduced, keep_dims)
    makers = [
        target.maker(own, program.nodes[index].dtype)
        for own, index in zip(shapes, program.outputs, strict=True)
    ]

    @lru_cache(maxsize=16)
    def launcher(*strides: Shape) -> Launch:
        given = zip(operands.array_layouts(program, strides), inputs, strict=True)
        layouts = operands.layouts(program, shape, reduced, given)
        return launching.launcher(target, program, shape, layouts, reduced)

    def run(*buffers: Any) -> Any:
        results = [make() for make in makers]
        launcher(*[buffer.strides for buffer in buffers])(*buffers, *results)
        return results if len(results) > 1 else results[0]

    return run

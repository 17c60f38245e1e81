"""Runs the generator's programs. What a launch needs is worked out once for each set of layouts."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from plugrad_core.extend import DType, dtypes
from plugrad_devices.codegen import iteration, launching, operands, render
from plugrad_devices.codegen.dialect import Dialect
from plugrad_devices.codegen.iteration import Layout, row_major
from plugrad_devices.codegen.program import Apply, Input, Program
from plugrad_devices.opencl.buffers import Buffer, Shape
from plugrad_devices.opencl.runtime import Launch, Runtime

Key = TypeVar("Key")
Made = TypeVar("Made")

BITS = {1: dtypes.uint8, 2: dtypes.float16, 4: dtypes.int32, 8: dtypes.int64}
"""A dtype for each size. A kernel that only moves elements serves all dtypes of its size."""

_MOST_LAYOUTS = 512


class Memo(dict[Key, Made]):
    """Makes what is missing. It starts over when full, as each new slice brings a new layout."""

    def __init__(self, make: Callable[[Key], Made]) -> None:
        self._make = make

    def __missing__(self, key: Key) -> Made:
        if len(self) >= _MOST_LAYOUTS:
            self.clear()
        made = self[key] = self._make(key)
        return made


class _Target:
    """See `launching.Target`."""

    def __init__(self, runtime: Runtime, dialect: Dialect) -> None:
        self._runtime, self.dialect = runtime, dialect

    def schedule(self, program: Program) -> iteration.Schedule:
        return self._runtime.schedule(render.lanes(program, self.dialect), bool(program.reductions))

    def load(
        self, program: Program, source: render.Source, space: iteration.IterationSpace
    ) -> Launch:
        own = all(node.vectorizes for node in program.nodes if isinstance(node, Apply))
        kernel = self._runtime.compiler.kernel(source.text, render.NAME, own)
        group = source.threads if source.threads > 1 else None
        return self._runtime.launcher(kernel, space.items, space.argument, source.can_fault, group)

    def maker(self, shape: Shape, dtype: DType) -> Callable[[], Buffer]:
        return self._runtime.allocator.maker(shape, dtype)

    def upload(self, array: Any) -> Buffer:
        return self._runtime.allocator.holding(array)

    def memory_of(self, buffer: Buffer) -> Any:
        return buffer.memory


def launcher(
    runtime: Runtime, program: Program, shape: Shape, layouts: Sequence[Layout], reduced: Shape = ()
) -> Launch:
    """A function that runs `program` on its operands' memory."""
    return runtime.in_groups_that_fit(
        lambda dialect: launching.launcher(
            _Target(runtime, dialect), program, shape, layouts, reduced
        )
    )


def copier(runtime: Runtime, dtype: DType, shape: Shape, source: Layout, target: Layout) -> Launch:
    """A function that copies elements from one block of memory to another."""
    return launcher(runtime, Program.of(Input(BITS[dtype.size])), shape, [source, target])


def packer(runtime: Runtime, shape: Shape, dtype: DType) -> Callable[[Buffer], Buffer]:
    """A function that gives a buffer as it is if contiguous from offset 0, and else a copy."""
    make, packed = runtime.allocator.maker(shape, dtype), (0, row_major(shape))
    copies = Memo[Layout, Launch](lambda layout: copier(runtime, dtype, shape, layout, packed))

    def pack(x: Buffer) -> Buffer:
        if x._layout == packed or (not x.offset and x._is_row_major()):
            return x
        out = make()
        copies[x._layout](x.memory, out.memory)
        return out

    return pack


def kernel(
    runtime: Runtime,
    program: Program,
    shape: Shape,
    inputs: Sequence[Shape],
    reduced: Shape,
    keep_dims: bool,
) -> Callable[..., Any]:
    """See `codegen.calls.RunsPrograms`."""
    results = operands.output_shapes(program, shape, reduced, keep_dims)

    def prepare(own: tuple[Layout, ...]) -> Launch:
        layouts = operands.layouts(program, shape, reduced, zip(own, inputs, strict=True))
        return launcher(runtime, program, shape, layouts, reduced)

    launches = Memo(prepare)
    makers = [
        runtime.allocator.maker(result, program.nodes[i].dtype)
        for result, i in zip(results, program.outputs, strict=True)
    ]
    make = makers[0]

    # Most ops have one or two inputs, and loops over them would add a third to a small op's time.
    def unary(x: Buffer) -> Buffer:
        out = make()
        launches[x._layout,](x.memory, out.memory)
        return out

    def binary(x: Buffer, y: Buffer) -> Buffer:
        out = make()
        launches[x._layout, y._layout](x.memory, y.memory, out.memory)
        return out

    def general(*buffers: Buffer) -> Any:
        outs = [each() for each in makers]
        launch = launches[tuple([x._layout for x in buffers])]
        launch(*[x.memory for x in (*buffers, *outs)])
        return outs if len(outs) > 1 else outs[0]

    if len(makers) == 1 and len(inputs) in (1, 2):
        return unary if len(inputs) == 1 else binary
    return general

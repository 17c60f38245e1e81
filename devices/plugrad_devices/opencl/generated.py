"""Runs the generator's programs. What a launch needs is worked out once for each set of layouts."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from plugrad_core.extend import DType, dtypes
from plugrad_devices.codegen import render, walk
from plugrad_devices.codegen.operands import output_layouts, output_shapes, position_layout
from plugrad_devices.codegen.program import Expression, Input, Position, Program, computed_as
from plugrad_devices.codegen.walk import Layout, row_major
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


def launcher(
    runtime: Runtime,
    program: Program,
    shape: Shape,
    layouts: Sequence[Layout],
    reduced: Shape = (),
    count: int | None = None,
) -> Launch:
    """A function that runs `program` on its operands' memory. See `walk.plan` for the arguments."""
    reduces = bool(program.reductions)
    schedule = runtime.schedule(render.lanes(program, runtime.dialect), reduces)
    route = walk.plan(shape, layouts, schedule, reduced if reduces else None, count)
    if not route.items:
        return lambda *memories: None
    first, finishers = program.in_parts() if route.parts > 1 else (program, {})
    source = render.render(first, runtime.dialect, route.rank)
    own = not any(isinstance(node, Expression) for node in program.nodes)
    kernel = runtime.compiler.kernel(source.text, render.NAME, own)
    launch = runtime.launcher(
        kernel, route.items, route.argument, source.can_fault, source.threads > 1
    )
    if not finishers:
        return launch

    terms = math.prod(shape[axis] for axis in reduced)
    parts = (route.parts, math.prod(shape) // terms)
    ends = [(0, row_major(parts)), (0, (0, 1))]
    steps = [
        (
            place - len(program.outputs),
            runtime.allocator.maker(parts, computed_as(finisher.nodes[0].dtype)),
            launcher(runtime, finisher, parts, ends, (0,), count or terms),
        )
        for place, finisher in finishers.items()
    ]

    def in_parts(*memories: Any) -> None:
        operands, partials = list(memories), [make() for _, make, _ in steps]
        for (place, _, _), partial in zip(steps, partials, strict=True):
            operands[place] = partial.memory
        launch(*operands)
        for (place, _, finish), partial in zip(steps, partials, strict=True):
            finish(partial.memory, memories[place])

    return in_parts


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
    rank, results = len(shape), output_shapes(program, shape, reduced, keep_dims)

    def prepare(layouts: tuple[Layout, ...]) -> Launch:
        given = zip(layouts, inputs, strict=True)
        operands = [
            position_layout(program, shape, reduced)
            if isinstance(program.nodes[index], Position)
            else walk.broadcast(*next(given), rank)
            for index in program.sources
        ]
        operands += output_layouts(program, shape, reduced)
        return launcher(runtime, program, shape, operands, reduced)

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

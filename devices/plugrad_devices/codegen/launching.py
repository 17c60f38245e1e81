"""Launches a program on a device with a queue, in two passes if it has a long reduction."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from plugrad_core.extend import DType, errors
from plugrad_devices.codegen import iteration, render
from plugrad_devices.codegen.dialect import Dialect
from plugrad_devices.codegen.operands import Shape
from plugrad_devices.codegen.program import Apply, Program

Launch = Callable[..., None]


class Target(Protocol):
    """What differs between such devices."""

    @property
    def dialect(self) -> Dialect: ...

    def schedule(self, program: Program) -> iteration.Schedule: ...

    def load(
        self, program: Program, source: render.Source, space: iteration.IterationSpace
    ) -> Launch:
        """A function of the operands' memory that queues the kernel."""

    def maker(self, shape: Shape, dtype: DType) -> Callable[[], Any]:
        """A function that gives a new buffer."""

    def upload(self, array: NDArray[Any]) -> Any: ...

    def memory_of(self, buffer: Any) -> Any: ...


def launcher(
    target: Target,
    program: Program,
    shape: Shape,
    layouts: Sequence[iteration.Layout],
    reduced: Shape = (),
    count: int | None = None,
) -> Launch:
    """A function that runs `program` on its operands' memory. See `iteration.plan`."""
    axes = reduced if program.reductions else None
    space = iteration.plan(shape, layouts, target.schedule(program), axes, count)
    if not space.items:
        return lambda *memories: None
    first, finishers = program.in_parts() if space.parts > 1 else (program, {})
    try:
        launch = target.load(first, render.render(first, target.dialect, space.rank), space)
    except errors.DeviceError as error:
        origins = {node.origin for node in program.nodes if isinstance(node, Apply) and node.origin}
        error.args = ("\n".join([str(error), *(f"It holds {each}." for each in sorted(origins))]),)
        raise
    if constants := program.packed_constants():
        launch = _with_constants(target, launch, constants)
    if not finishers:
        return launch

    terms = math.prod(shape[axis] for axis in reduced)
    parts = (space.parts, math.prod(shape) // terms)
    ends = [(0, iteration.row_major(parts)), (0, (0, 1))]
    steps = [
        (
            place - len(program.outputs),
            target.maker(parts, finisher.nodes[0].dtype),
            launcher(target, finisher, parts, ends, (0,), count or terms),
        )
        for place, finisher in finishers.items()
    ]

    def twice(*memories: Any) -> None:
        operands, partials = list(memories), [make() for _, make, _ in steps]
        for (place, _, _), partial in zip(steps, partials, strict=True):
            operands[place] = target.memory_of(partial)
        launch(*operands)
        for place, _, finish in steps:
            finish(operands[place], memories[place])

    return twice


def _with_constants(target: Target, launch: Launch, constants: bytes) -> Launch:
    """They go in a buffer, since a kernel's arguments have room for only a few."""
    buffer = target.upload(np.frombuffer(constants, np.int64))
    return lambda *memories: launch(target.memory_of(buffer), *memories)

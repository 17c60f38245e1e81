"""Runs the generator's programs on NumPy arrays."""

import ctypes
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from plugrad_core.extend import errors
from plugrad_devices.codegen import expressions, iteration, loops, operands, render
from plugrad_devices.codegen.operands import Shape
from plugrad_devices.codegen.program import Apply, Program, Reduce, computed_as
from plugrad_devices.cpu import building, memory, threads
from plugrad_devices.cpu.dialect import C

Launch = Callable[..., Any]

# Additions' worth of work. Below this, waking a thread costs more than it saves.
_THREADED = 1 << 22
_MOST_LAYOUTS = 64
MOST_NODES = 1 << 14
_MOST_VALUES = 8 * MOST_NODES  # Nodes times lanes, which may all be on the stack at once.
_UFUNCS = {
    "All": np.logical_and,
    "Any": np.logical_or,
    "Max": np.maximum,
    "Min": np.minimum,
    "Prod": np.multiply,
}

# ctypes takes a microsecond to give an array's address, so C reads it from the array object, in
# which NumPy's ABI puts it first.
_DATA_OFFSET = object.__basicsize__
_strides = operator.attrgetter("strides")


def _can_read_addresses() -> bool:
    probe = np.empty(1)
    return bool(ctypes.c_void_p.from_address(id(probe) + _DATA_OFFSET).value == probe.ctypes.data)


def _entry_point(count: int, has_constants: bool) -> str:
    """The constants follow the space in memory, since each argument costs ctypes time."""
    constants = "(const long *)(space + 1), " * has_constants
    arrays = ", ".join(f"char *a{k}" for k in range(count))
    data = ", ".join(f"*(void **)(a{k} + {_DATA_OFFSET})" for k in range(count))
    return (
        f"void run(const IterationSpace *space, int first, int last, {arrays}) {{\n"
        f"    {render.NAME}({constants}{data}, space, first, last);\n"
        "}\n"
    )


def _work(program: Program, shape: Shape) -> int:
    texts = [node.text for node in program.nodes if isinstance(node, Apply)]
    ops = sum(8 if expressions.functions_in(text) else 1 for text in texts)
    return math.prod(shape) * (ops + 2 * (len(program.sources) + len(program.outputs)))


def _lanes(shape: Shape, reduced: Shape) -> int:
    """Few for short rows, so that steps are full. Many for a walk down wide columns."""
    row = next((size for size in reversed(shape) if size > 1), 1)
    if row < 128:
        return 8 if 4 < row <= 8 else 16
    if not reduced or len(shape) - 1 in reduced:
        return 32
    # A row's last step repeats some lanes.
    return next((lanes for lanes in (256, 128) if -row % lanes <= row // 8), 64)


def _maker(shape: Shape, dtype: np.dtype[Any]) -> Callable[[], Any]:
    pooled = math.prod(shape) * dtype.itemsize >= memory.POOLED_BYTES
    return partial(memory.empty if pooled else np.empty, shape, dtype)


def _launcher(
    compiler: tuple[str, ...],
    program: Program,
    shape: Shape,
    layouts: Sequence[iteration.Layout],
    reduced: Shape,
) -> Launch:
    """A function of the input and output arrays that runs `program`."""
    threaded = threads.COUNT > 1 and _work(program, shape) >= _THREADED
    shares = 8 * threads.COUNT if threaded else 1
    lanes = _lanes(shape, reduced)
    while lanes > 8 and lanes * len(program.nodes) > _MOST_VALUES:
        lanes //= 2
    schedule = iteration.Schedule(lanes, 1, shares)
    space = iteration.plan(shape, layouts, schedule, reduced if program.reductions else None)
    first = program.in_parts()[0] if space.parts > 1 else program
    source = loops.render(first, C, loops.Form.of(space, lanes))
    count = len(layouts) + source.can_fault
    constants = program.packed_constants()
    function = building.build(source.text + _entry_point(count, bool(constants)), compiler)["run"]
    function.argtypes = [ctypes.c_char_p, ctypes.c_int, ctypes.c_int, *[ctypes.py_object] * count]
    function.restype = None
    over_range = partial(function, space.argument + constants)
    launch: Launch = partial(over_range, 0, space.items)
    if threaded and space.items > 1:
        launch = partial(_on_threads, over_range, space.items, min(shares, space.items))
    if source.can_fault:
        launch = partial(_with_faults, launch)
    if space.parts > 1:
        terms = math.prod(shape[axis] for axis in reduced)
        places = {len(program.sources) + place: node for place, node in program.reductions.items()}
        launch = partial(_in_parts, launch, space.parts, terms, places)
    return launch


def _on_threads(function: Launch, items: int, shares: int, *arrays: Any) -> None:
    threads.for_each(
        shares, lambda i: function(i * items // shares, (i + 1) * items // shares, *arrays)
    )


def _on_copies(launch: Launch, *arrays: Any) -> None:
    """Outputs are contiguous already, so only inputs are copied."""
    launch(*map(np.ascontiguousarray, arrays))


def _with_faults(launch: Launch, *arrays: Any) -> None:
    faults = np.zeros(3, np.int64)
    launch(*arrays, faults)
    if faults[0]:
        raise expressions.error_for(*faults.tolist())


def _in_parts(
    launch: Launch, parts: int, terms: int, reductions: dict[int, Reduce], *arrays: Any
) -> None:
    """A long reduction gives a partial result for each part. They are few, so NumPy joins them."""
    targets = list(arrays)
    for k, node in reductions.items():
        targets[k] = np.empty((parts, *arrays[k].shape), computed_as(node.dtype).dtype)
    launch(*targets)

    def join(k: int, node: Reduce) -> None:
        wide = np.float64 if node.dtype.is_floating else targets[k].dtype
        result = _UFUNCS.get(node.op, np.add).reduce(targets[k], dtype=wide)
        arrays[k][...] = result / terms if node.op == "Mean" else result

    for k, node in reductions.items():
        threads.quiet().run(join, k, node)


def kernel(
    program: Program, shape: Shape, inputs: Sequence[Shape], reduced: Shape, keep_dims: bool
) -> Launch | None:
    """See `codegen.regions.compile_region`. None if there is no C compiler."""
    compiler = building.find_compiler()
    if compiler is None or not _can_read_addresses():
        return None
    results = operands.output_shapes(program, shape, reduced, keep_dims)
    sizes = [program.nodes[index].dtype.size for index in program.sources]
    makers = [
        _maker(result, program.nodes[index].dtype.dtype)
        for result, index in zip(results, program.outputs, strict=True)
    ]

    def build(strides: tuple[Shape, ...]) -> Launch:
        given = zip(operands.array_layouts(program, strides), inputs, strict=True)
        layouts = operands.layouts(program, shape, reduced, given)
        return _launcher(compiler, program, shape, layouts, reduced)

    # Build now, for the usual layout, so that a compiler's failure is met while it can be survived.
    row_major = tuple(
        tuple(n * size for n in iteration.row_major(own))
        for own, size in zip(inputs, sizes, strict=True)
    )
    contiguous = build(row_major)
    launches = {row_major: contiguous}

    def prepare(strides: tuple[Shape, ...]) -> Launch:
        if len(launches) >= _MOST_LAYOUTS:
            launches.clear()
        try:
            launch = build(strides)
        except (errors.DeviceError, OSError):  # Such as a full disk.
            launch = partial(_on_copies, contiguous)
        launches[strides] = launch
        return launch

    def run(*arrays: Any) -> Any:
        strides, outs = tuple(map(_strides, arrays)), [*map(operator.call, makers)]
        (launches.get(strides) or prepare(strides))(*arrays, *outs)
        return outs

    return run

"""The shapes and layouts of the operands that follow from a program, whichever device runs it.

The program walks over `shape`, and its reductions, if it has any, are over the axes `reduced`.
"""

from collections.abc import Iterable

from plugrad_devices.codegen import iteration
from plugrad_devices.codegen.program import Input, Position, Program

Shape = tuple[int, ...]


def output_shapes(program: Program, shape: Shape, reduced: Shape, keep_dims: bool) -> list[Shape]:
    if keep_dims:
        result = tuple(1 if axis in reduced else size for axis, size in enumerate(shape))
    else:
        result = tuple(size for axis, size in enumerate(shape) if axis not in reduced)
    reductions = program.reductions
    return [result if place in reductions else shape for place in range(len(program.outputs))]


def layouts(
    program: Program,
    shape: Shape,
    reduced: Shape,
    inputs: Iterable[tuple[iteration.Layout, Shape]],
) -> list[iteration.Layout]:
    """Those of all operands, given each input's own layout and shape. Outputs are row-major."""
    given = iter(inputs)
    sources = [
        _position_layout(program, shape, reduced)
        if isinstance(program.nodes[index], Position)
        else iteration.broadcast(*next(given), len(shape))
        for index in program.sources
    ]
    return sources + [_dense(own) for own in output_shapes(program, shape, reduced, True)]


def array_layouts(program: Program, strides: Iterable[Shape]) -> list[iteration.Layout]:
    """Of inputs that are NumPy or CuPy arrays. A view has a pointer of its own, and no offset."""
    sizes = [node.dtype.size for node in program.nodes if isinstance(node, Input)]
    return [
        (0, tuple(stride // size for stride in in_bytes))
        for in_bytes, size in zip(strides, sizes, strict=True)
    ]


def _position_layout(program: Program, shape: Shape, reduced: Shape) -> iteration.Layout:
    """A `Position` counts the elements of the reduced axes, or all if there is no reduction."""
    if not program.reductions:
        return _dense(shape)
    return _dense(tuple(size if axis in reduced else 1 for axis, size in enumerate(shape)))


def _dense(shape: Shape) -> iteration.Layout:
    return iteration.broadcast((0, iteration.row_major(shape)), shape, len(shape))

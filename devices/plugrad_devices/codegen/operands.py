"""The shapes and layouts of the operands that follow from a program, whichever device runs it.

The program walks over `shape`, and its reductions, if it has any, are over the axes `reduced`.
"""

from plugrad_devices.codegen import walk
from plugrad_devices.codegen.program import Program

Shape = tuple[int, ...]


def output_shapes(program: Program, shape: Shape, reduced: Shape, keep_dims: bool) -> list[Shape]:
    if keep_dims:
        result = tuple(1 if axis in reduced else size for axis, size in enumerate(shape))
    else:
        result = tuple(size for axis, size in enumerate(shape) if axis not in reduced)
    reductions = program.reductions
    return [result if place in reductions else shape for place in range(len(program.outputs))]


def output_layouts(program: Program, shape: Shape, reduced: Shape) -> list[walk.Layout]:
    """Outputs are row-major."""
    return [_dense(own) for own in output_shapes(program, shape, reduced, keep_dims=True)]


def position_layout(program: Program, shape: Shape, reduced: Shape) -> walk.Layout:
    """A `Position` counts the elements of the reduced axes, or all if there is no reduction."""
    if not program.reductions:
        return _dense(shape)
    return _dense(tuple(size if axis in reduced else 1 for axis, size in enumerate(shape)))


def _dense(shape: Shape) -> walk.Layout:
    return walk.broadcast((0, walk.row_major(shape)), shape, len(shape))

"""Index arithmetic: places in memory as linear functions of a loop nest's counters."""

import math
from collections.abc import Sequence
from typing import NamedTuple

Shape = tuple[int, ...]
Layout = tuple[int, Shape]
"""A buffer's offset and strides, in elements."""


class Affine(NamedTuple):
    """`offset`, plus each counter times its stride."""

    offset: int
    strides: Shape

    def bounds(self, extents: Sequence[int]) -> tuple[int, int]:
        """Its least and its greatest value."""
        low = high = self.offset
        for stride, extent in zip(self.strides, extents, strict=True):
            if stride < 0:
                low += stride * (extent - 1)
            else:
                high += stride * (extent - 1)
        return low, high

    def at(self, coordinates: Sequence["Affine"], rank: int) -> "Affine":
        """Its value where each counter is itself a function of `rank` others."""
        offset, strides = self.offset, [0] * rank
        for factor, coordinate in zip(self.strides, coordinates, strict=True):
            offset += factor * coordinate.offset
            for axis, stride in enumerate(coordinate.strides):
                strides[axis] += factor * stride
        return Affine(offset, tuple(strides))


def row_major(shape: Sequence[int]) -> Shape:
    """The strides of a contiguous array. An axis of one element has none."""
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step if size > 1 else 0)
        step *= size
    return tuple(strides[::-1])


def is_row_major(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether elements with these strides lie in order, with no gaps."""
    axes = zip(shape, strides, row_major(shape), strict=True)
    return 0 in shape or all(size == 1 or stride == wanted for size, stride, wanted in axes)


def coalesce(extents: Sequence[int], strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """The fewest axes that visit the same places in the same order, for each of `strides`."""
    sizes: list[int] = []
    kept: list[int] = []
    for axis, extent in enumerate(extents):
        if extent == 1:
            continue
        if kept and all(each[kept[-1]] == each[axis] * extent for each in strides):
            sizes[-1], kept[-1] = sizes[-1] * extent, axis
        else:
            sizes.append(extent)
            kept.append(axis)
    return tuple(sizes), [tuple([each[axis] for axis in kept]) for each in strides]


def _digits(number: int, shape: Shape) -> list[int]:
    digits, rest = [], abs(number)
    for size in shape[:0:-1]:
        rest, digit = divmod(rest, size)
        digits.append(digit)
    return [-digit if number < 0 else digit for digit in (rest, *digits[::-1])]


def unravel(place: Affine, extents: Shape, shape: Shape) -> list[Affine] | None:
    """The coordinates in `shape` of a row-major `place`, or None if they are not linear."""
    if not shape:
        return []
    steps = [_digits(stride, shape) for stride in place.strides]
    coordinates = [
        Affine(start, tuple([step[axis] for step in steps]))
        for axis, start in enumerate(_digits(place.offset, shape))
    ]
    for coordinate, size in zip(coordinates, shape, strict=True):
        low, high = coordinate.bounds(extents)
        if low < 0 or high >= size:
            return None
    return coordinates


def wrapping_axis(place: Affine, extents: Shape, shape: Shape) -> tuple[int, int] | None:
    """An axis that runs through several rows of `shape`, and its steps in each, if they divide."""
    for axis, (stride, extent) in enumerate(zip(place.strides, extents, strict=True)):
        for start in range(1, len(shape)):
            steps, rest = divmod(math.prod(shape[start:]), abs(stride) or 1)
            if stride and not rest and 1 < steps < extent and not extent % steps:
                return axis, steps
    return None

"""`IterationSpace`: how a kernel's work items cover a shape, and where each operand's elements are.

A step handles one vector of lanes, all along one axis. The steps are numbered with the reduced
axes innermost, and each work item takes a run of consecutive ones.
"""

import math
import struct
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

Layout = tuple[int, tuple[int, ...]]
"""An operand's offset, and its stride along each axis, in elements."""

FIELDS = ("items", "groups", "span", "chunk", "extent", "along", "results", "count")
"""The start of the kernel's `IterationSpace` argument. All its members are 64-bit integers.

A group is the `span` steps that give one vector of results, or one result if the lanes run
`along` a reduced axis. An item takes a `chunk` of them. `extent` is the size of the lanes' axis,
and `count` what a mean divides by. Then come each axis's size, in steps, and for each operand its
offset, its stride between lanes and its stride along each axis. A last operand counts the lanes.
At rank 4 that is 48 bytes an operand, and OpenCL promises only 1,024 for a kernel's arguments.
"""

_RANK = 4  # Ranks are rounded up to a multiple of this, so that few kernels serve all shapes.
_LONGEST_SUM = 1 << 13  # Steps. Beyond that even a compensated sum drifts.
_LONGEST_COLUMN = 1 << 8  # Steps. Neighbouring columns then find their rows still cached.


@dataclass(frozen=True)
class Schedule:
    """What suits a device.

    Attributes:
        lanes: The elements of a step.
        least: The fewest steps that are worth a work item of their own.
        items: How many work items keep the device busy.
    """

    lanes: int
    least: int
    items: int


class IterationSpace(NamedTuple):
    """A kernel of `rank` is launched with `items` work items, and is passed `argument`.

    If `parts` is above 1, the program must be the first of `Program.in_parts`, and each of its
    reductions fills that many copies of its output, one after the other.
    """

    rank: int
    items: int
    parts: int
    argument: bytes
    lane_strides: tuple[int, ...] = ()  # Each operand's stride between lanes.
    extent: int = 0
    along: bool = False
    by_rows: bool = False  # Each item reduces one whole run along the innermost axis.


class _Axis(NamedTuple):
    size: int
    reduced: bool
    strides: tuple[int, ...]


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of a contiguous buffer."""
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size
    return tuple(reversed(strides))


def broadcast(layout: Layout, own: Sequence[int], rank: int) -> Layout:
    """The layout of an operand of shape `own`, seen from a shape of `rank` axes."""
    strides = (0 if size == 1 else stride for size, stride in zip(own, layout[1], strict=True))
    return layout[0], (*[0] * (rank - len(own)), *strides)


def _merged(axes: list[_Axis]) -> list[_Axis]:
    """`axes`, innermost first, with neighbours joined where every operand allows it."""
    merged: list[_Axis] = []
    for axis in axes:
        last = merged[-1] if merged else None
        if (
            last is not None
            and last.reduced == axis.reduced
            and axis.strides == tuple(stride * last.size for stride in last.strides)
        ):
            merged[-1] = last._replace(size=last.size * axis.size)
        else:
            merged.append(axis)
    return merged


def plan(
    shape: Sequence[int],
    layouts: Sequence[Layout],
    schedule: Schedule,
    reduced: Collection[int] | None = None,
    count: int | None = None,
) -> IterationSpace:
    """The iteration space of `shape`, for operands whose layouts are broadcast to it.

    `reduced` is None for a program without reductions. A reduction's output is contiguous, with
    stride 0 along the reduced axes. `count` replaces the number of elements that a mean is of.
    """
    lanes, reduces, nowhere = schedule.lanes, reduced is not None, (0,) * len(layouts)
    axes = [
        _Axis(size, axis in (reduced or ()), tuple(strides[axis] for _, strides in layouts))
        for axis, size in reversed(list(enumerate(shape)))
        if size != 1
    ]
    results = math.prod(axis.size for axis in axes if not axis.reduced)
    terms = math.prod(axis.size for axis in axes if axis.reduced)
    if not results:
        return IterationSpace(_RANK, 0, 1, b"")
    if reduces:  # The order is free, so follow the memory of the first of the largest operands.
        sizes = [math.prod(a.size for a in axes if a.strides[k]) for k in range(len(layouts))]
        largest = sizes.index(max(sizes))
        axes.sort(key=lambda axis: abs(axis.strides[largest]) or math.inf)
    axes = _merged(axes) or [_Axis(1, False, nowhere)]
    chosen = max(range(len(axes)), key=lambda i: min(axes[i].size, max(lanes // 2, 1)))
    if not terms:  # One step, with no live lanes and strides that keep it from reading.
        axes = [_Axis(0, True, (1,) * len(layouts)), *(axis for axis in axes if not axis.reduced)]
        chosen = 0

    extent, along, between = axes[chosen]
    axes = [axis._replace(strides=(*axis.strides, 0)) for axis in axes]
    axes[chosen] = _Axis(-(-extent // lanes) or 1, along, tuple(lanes * s for s in (*between, 1)))
    if reduces and terms == 1:  # A kernel counts on its innermost axis being a reduced one.
        axes.append(_Axis(1, True, (*nowhere, 0)))
    axes.sort(key=lambda axis: (not axis.reduced, axis.size == 1))
    steps = math.prod(axis.size for axis in axes)
    span = math.prod(axis.size for axis in axes if axis.reduced) if reduces else steps
    groups = steps // span
    chunk = max(schedule.least, -(-steps // schedule.items))
    if reduces:
        chunk = min(chunk, _LONGEST_SUM if along else _LONGEST_COLUMN)
    parts = max(span // chunk, 1)
    chunk = -(-span // parts)
    parts = -(-span // chunk)

    rank = -(-len(axes) // _RANK) * _RANK
    axes += [_Axis(1, False, (*nowhere, 0))] * (rank - len(axes))
    count = terms if count is None else count
    numbers = [groups * parts, groups, span, chunk, extent, along, results, count]
    numbers += [axis.size for axis in axes]
    for operand, (offset, _) in enumerate([*layouts, (0, ())]):
        numbers += [offset, (*between, 1)[operand], *(axis.strides[operand] for axis in axes)]
    argument = struct.pack(f"{len(numbers)}q", *numbers)
    items, by_rows = groups * parts, reduces and parts == 1 and span == axes[0].size
    return IterationSpace(
        rank, items, parts if reduces else 1, argument, between, extent, along, by_rows
    )

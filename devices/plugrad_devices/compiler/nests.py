"""The loop IR, and how a group of values is written in it.

A nest is a box of counters and a straight line of nodes, whose addresses are linear in the
counters. To keep them linear, an axis is split in two where a view wraps around, and a box is cut
where a concatenation changes parts. So the edges of a stencil are nests of their own, and no loop
has a condition in it.
"""

import math
from collections.abc import Collection, Generator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from plugrad_core.extend import DType
from plugrad_devices.compiler.affine import Affine, Shape, row_major, unravel, wrapping_axis
from plugrad_devices.compiler.expressions import Code
from plugrad_devices.compiler.fusion import Group
from plugrad_devices.compiler.values import (
    Concat,
    Constant,
    Iota,
    Map,
    Reduce,
    Take,
    Value,
    View,
    resized,
)

_MOST_BOXES, _MOST_COST = 32, 1024  # Each box may need a build of the whole body.


class Load(NamedTuple):
    """With `row`, a node and a length: so many rows of that length further on."""

    dtype: DType
    buffer: Value
    place: Affine
    row: tuple[int, int] | None = None


class Position(NamedTuple):
    dtype: DType
    place: Affine


class Apply(NamedTuple):
    dtype: DType
    code: Code
    args: tuple[int, ...]


class Store(NamedTuple):
    """With an `operator`, what it stores is the node's total along the reduced axes."""

    buffer: Value
    place: Affine
    node: int
    operator: str = ""


Node = Load | Position | Apply | Constant


@dataclass
class Nest:
    """Nodes refer to earlier ones by index."""

    extents: Shape
    reduced: tuple[bool, ...]
    nodes: list[Node] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)

    @property
    def accesses(self) -> list[Load | Store]:
        return [*(node for node in self.nodes if isinstance(node, Load)), *self.stores]


class NotLinearError(Exception):
    """`value` cannot be computed in place, and has to be stored by a nest of its own."""

    def __init__(self, value: Value) -> None:
        self.value = value


class _Box(NamedTuple):
    """A part of a group's domain, with its places in all of that and in a reduction's result."""

    extents: Shape
    reduced: tuple[bool, ...]
    place: Affine
    total: Affine

    def split(self, axis: int, inner: int) -> "_Box":
        places = [
            Affine(offset, resized(strides, axis, strides[axis] * inner, strides[axis]))
            for offset, strides in self[2:]
        ]
        reduced = (*self.reduced[: axis + 1], *self.reduced[axis:])
        extents = resized(self.extents, axis, self.extents[axis] // inner, inner)
        return _Box(extents, reduced, *places)

    def part(self, axis: int, start: int, end: int) -> "_Box":
        places = [
            Affine(offset + start * strides[axis], resized(strides, axis, strides[axis] * many))
            for offset, strides in self[2:]
            for many in [end - start > 1]
        ]
        return _Box(resized(self.extents, axis, end - start), self.reduced, *places)


class _DivideError(Exception):
    """The box has to be replaced by `boxes`, because of `value`."""

    def __init__(self, value: Value, *boxes: _Box) -> None:
        self.value, self.boxes = value, boxes


def nests_of(group: Group, written: Collection[Value]) -> list[Nest]:
    """Nests that together store the members of `group` that are among `written`."""
    assert group.domain is not None
    extents, reduced = group.domain
    kept = [1 if is_reduced else size for size, is_reduced in zip(extents, reduced, strict=True)]
    boxes = [_Box(extents, reduced, Affine(0, row_major(extents)), Affine(0, row_major(kept)))]
    nests, room = [], min(_MOST_BOXES, _MOST_COST // max(group.cost, 1))
    while boxes:
        try:
            nests.append(_Builder(group, boxes.pop()).nest(written))
        except _DivideError as error:
            room -= 0 if group.members == [error.value] else len(error.boxes) - 1
            if room < 0:
                raise NotLinearError(error.value) from None
            boxes += error.boxes[::-1]
    return nests


Steps = Generator[tuple[Value, Affine], int, int]


class _Builder:
    def __init__(self, group: Group, box: _Box) -> None:
        self._group, self._box, self._nest = group, box, Nest(box.extents, box.reduced)
        self._found: dict[tuple[Value, Affine], int] = {}

    def nest(self, written: Collection[Value]) -> Nest:
        box, stores = self._box, self._nest.stores
        for value in self._group.members:
            if isinstance(value, Reduce):
                node = self._node(value.args[0], box.place)
                stores.append(Store(value, box.total, node, value.operator))
            elif value in written:
                stores.append(Store(value, box.place, self._node(value, box.place)))
            elif isinstance(value, Map) and value.code.can_fault:
                self._node(value, box.place)
        return self._nest

    def _node(self, value: Value, place: Affine) -> int:
        """The node for the elements of `value` at `place`. A chain may be too long to recurse."""
        stack, answer = [((value, place), self._steps(value, place))], None
        while stack:
            key, steps = stack[-1]
            try:
                if key in self._found:
                    raise StopIteration(self._found[key])
                wanted = steps.send(answer)  # type: ignore[arg-type]
            except StopIteration as done:
                answer = self._found[key] = done.value
                stack.pop()
            else:
                stack.append((wanted, self._steps(*wanted)))
                answer = None
        return self._found[value, place]

    def _steps(self, value: Value, place: Affine) -> Steps:
        """Yields the arguments that it needs, and is sent their nodes."""
        rank, dtype = len(self._box.extents), value.dtype
        node: Node
        if value in self._group.reads:
            node = Load(dtype, value, place)
        elif isinstance(value, View):
            shape, own = value.coalesced
            return (yield value.args[0], own.at(self._unravel(value, place, shape), rank))
        elif isinstance(value, Concat):
            return (yield self._part(value, place))
        elif isinstance(value, Take):
            rows, indices = value.args
            length = value.size // indices.size
            index, within = self._unravel(value, place, (indices.size, length))
            node = Load(dtype, rows, within, ((yield indices, index), length))
        elif isinstance(value, Map):
            args = []
            for arg in value.args:
                args.append((yield arg, place))
            node = Apply(dtype, value.code, tuple(args))
        elif isinstance(value, Iota):
            node = Position(dtype, place)
        else:
            assert isinstance(value, Constant)
            node = value
        self._nest.nodes.append(node)
        return len(self._nest.nodes) - 1

    def _unravel(self, value: Value, place: Affine, shape: Shape) -> Sequence[Affine]:
        box = self._box
        if (coordinates := unravel(place, box.extents, shape)) is not None:
            return coordinates
        if (found := wrapping_axis(place, box.extents, shape)) is None:
            raise NotLinearError(value)
        raise _DivideError(value, box.split(*found))

    def _part(self, value: Concat, place: Affine) -> tuple[Value, Affine]:
        box, axis = self._box, value.axis
        outer, inner = math.prod(value.shape[:axis]), math.prod(value.shape[axis + 1 :])
        before, along, after = self._unravel(value, place, (outer, value.shape[axis], inner))
        low, high = along.bounds(box.extents)
        starts = [*accumulate((part.shape[axis] for part in value.args), initial=0)]
        if not (edges := [start for start in starts if low < start <= high]):
            start, part = [
                pair for pair in zip(starts, value.args, strict=False) if pair[0] <= low
            ][-1]
            own = Affine(-start * inner, (part.shape[axis] * inner, inner, 1))
            return part, own.at([before, along, after], len(box.extents))
        moving = [each for each, stride in enumerate(along.strides) if stride]
        if len(moving) > 1 or box.reduced[moving[0]]:
            raise NotLinearError(value)
        stride, gaps = along.strides[moving[0]], [edge - along.offset for edge in edges]
        cuts: Any = {-(-gap // stride) if stride > 0 else gap // stride + 1 for gap in gaps}
        cuts = [0, *sorted(cuts), box.extents[moving[0]]]
        raise _DivideError(value, *(box.part(moving[0], *ends) for ends in pairwise(cuts)))

"""The compiler's tensors. Each is a formula for its elements, in row-major order.

Nothing here says what is stored. A slice, a transpose, a broadcast and a sliding window are all one
`View`, and a view of a view is folded where that is linear.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any

from plugrad_core.extend import DType
from plugrad_devices.compiler.affine import Affine, Shape, coalesce, row_major, unravel
from plugrad_devices.compiler.expressions import Code
from plugrad_devices.compiler.tasks import Task

_serials = count()


@dataclass(eq=False, repr=False)
class Value:
    shape: Shape
    dtype: DType
    args: tuple["Value", ...] = ()

    def __post_init__(self) -> None:
        self.size, self.serial = math.prod(self.shape), next(_serials)


@dataclass(eq=False, repr=False)
class Input(Value):
    """Memory that the caller gives, or that holds `array`."""

    array: Any = None


@dataclass(eq=False, repr=False)
class Constant(Value):
    """A scalar. A literal is written into the source, so each new one costs a build."""

    value: float = 0
    is_literal: bool = False


class Iota(Value):
    """Each element is its own place."""


@dataclass(eq=False, repr=False)
class Map(Value):
    """`code` of the elements of `args`, which have the same shape."""

    code: Code = field(kw_only=True)


@dataclass(eq=False, repr=False)
class View(Value):
    """The elements of its argument at `place`, which is a function of the view's coordinates."""

    place: Affine = field(kw_only=True)

    @cached_property
    def coalesced(self) -> tuple[Shape, Affine]:
        shape, (strides,) = coalesce(self.shape, [self.place.strides])
        return shape, Affine(self.place.offset, strides)

    @cached_property
    def is_reshape(self) -> bool:
        return self.size == self.args[0].size and self.place == (0, row_major(self.shape))


@dataclass(eq=False, repr=False)
class Concat(Value):
    axis: int = 0


class Take(Value):
    """The rows of its first argument at the indices in its second, which are in range."""


@dataclass(eq=False, repr=False)
class Reduce(Value):
    """Its argument combined by `+`, `*`, `max` or `min`, along the axes where its shape is 1."""

    operator: str = "+"


@dataclass(eq=False, repr=False)
class Template(Value):
    """Written by a task of its own, whose operands are `args` and then this."""

    task: Task = field(kw_only=True)


@dataclass(eq=False, repr=False)
class Control(Value):
    """A loop or a branch. It has no elements, and writes its `results`."""

    kind: str = ""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    results: list["Result"] = field(default_factory=list)


class Result(Value):
    """An output of the `Control` that is its argument."""


def in_order(outputs: Iterable[Value]) -> list[Value]:
    """`outputs` and all that they are made from, in the order in which they were made."""
    stack = [*outputs]
    found = {*stack}
    while stack:
        new = {*stack.pop().args} - found
        found |= new
        stack += new
    return sorted(found, key=lambda value: value.serial)


def view(x: Value, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Value:
    shape = tuple(shape)
    if not math.prod(shape):
        return full(shape, 0, x.dtype)
    pairs = zip(strides, shape, strict=True)
    place = Affine(offset, tuple([stride if size > 1 else 0 for stride, size in pairs]))
    while isinstance(x, View) and (found := unravel(place, shape, x.coalesced[0])) is not None:
        place, x = x.coalesced[1].at(found, len(shape)), x.args[0]
    made = View(shape, x.dtype, (x,), place=place)
    return x if made.is_reshape and shape == x.shape else made


def layout(x: Value) -> tuple[Value, Affine]:
    """What `x` is a view of, and where its elements are in that."""
    return (x.args[0], x.place) if isinstance(x, View) else (x, Affine(0, row_major(x.shape)))


def flat(x: Value) -> Value:
    """`x` without its reshapes, for use as a buffer."""
    while isinstance(x, View) and x.is_reshape:
        x = x.args[0]
    return x


def full(shape: Sequence[int], number: float, dtype: DType, is_literal: bool = False) -> Value:
    scalar = Constant((), dtype, value=number, is_literal=is_literal)
    return View(tuple(shape), dtype, (scalar,), place=Affine(0, (0,) * len(shape)))


def reshape(x: Value, shape: Sequence[int]) -> Value:
    return view(x, shape, row_major(shape))


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    if x.shape == tuple(shape):
        return x
    return view(x, shape, (0,) * (len(shape) - len(x.shape)) + row_major(x.shape))


def transpose(x: Value, order: Sequence[int]) -> Value:
    strides = row_major(x.shape)
    return view(x, [x.shape[axis] for axis in order], [strides[axis] for axis in order])


def sliced(x: Value, ranges: Mapping[int, range]) -> Value:
    """The elements in `ranges`, by axis."""
    shape, strides, offset = [*x.shape], [*row_major(x.shape)], 0
    for axis, taken in ranges.items():
        offset += strides[axis] * taken.start
        shape[axis], strides[axis] = len(taken), strides[axis] * taken.step
    return view(x, shape, strides, offset)


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with `sizes` in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def concat(parts: Sequence[Value], axis: int) -> Value:
    shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    filled = tuple([part for part in parts if part.size])
    if not filled:
        return full(shape, 0, parts[0].dtype)
    return Concat(shape, parts[0].dtype, filled, axis) if len(filled) > 1 else filled[0]


def pad(x: Value, widths: Mapping[int, Sequence[int]], number: float = 0) -> Value:
    """`widths` are before and after, by axis. A negative one cuts elements off."""
    for axis, (before, after) in sorted(widths.items(), reverse=True):
        total = before + x.shape[axis] + after
        x = sliced(x, {axis: range(max(-before, 0), x.shape[axis] - max(-after, 0))})
        before = min(max(before, 0), total)
        sizes = before, total - before - x.shape[axis]
        first, last = (full(resized(x.shape, axis, size), number, x.dtype) for size in sizes)
        x = concat([first, x, last], axis)
    return x


def interleave(parts: Sequence[Value], axis: int) -> Value:
    """An element of each part in turn, along `axis`."""
    shape = parts[0].shape
    columns = [reshape(part, resized(shape, axis, shape[axis], 1)) for part in parts]
    return reshape(concat(columns, axis + 1), resized(shape, axis, shape[axis] * len(parts)))

"""Shapes, and the checks on them that many ops share."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from plugrad_core.types.dtypes import DType
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError, OutOfRangeError


class TensorShape(tuple[int, ...]):
    """A tuple of sizes that also equals, and adds to, a list."""

    __slots__ = ()

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self)

    ndims = rank

    def as_list(self) -> list[int]:
        """The sizes as a list."""
        return list(self)

    def num_elements(self) -> int:
        """The product of the sizes."""
        return math.prod(self)

    def __getitem__(self, key: Any) -> Any:
        item = tuple.__getitem__(self, key)
        return TensorShape(item) if type(key) is slice else item

    def __add__(self, other: Iterable[Any]) -> "TensorShape":
        return TensorShape((*self, *other))

    def __radd__(self, other: Iterable[Any]) -> "TensorShape":
        return TensorShape((*other, *self))

    def __eq__(self, other: object) -> bool:
        return tuple.__eq__(self, tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


class Spec(NamedTuple):
    """A tensor's shape and dtype: what an op's `infer` function takes and returns."""

    shape: tuple[int, ...]
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def as_int(value: Any, what: str) -> int:
    """`value` as a Python int; `what` names it in the error."""
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise ArgumentTypeError(f"{what} must be an integer, not {value!r}.")


def as_ints(values: Any, what: str) -> tuple[int, ...]:
    """One integer or a sequence of them as a tuple; `what` names it in the error."""
    if isinstance(values, Iterable) and getattr(values, "ndim", 1) != 0 and type(values) is not str:
        return tuple(as_int(value, f"Each entry of {what}") for value in values)
    return (as_int(values, what),)


def as_open_sizes(sizes: Iterable[Any], what: str) -> tuple[int | None, ...]:
    """Sizes of which some may be None, for any size; `what` names one in the error."""
    return tuple(None if size is None else as_int(size, what) for size in sizes)


def shapes_agree(first: Sequence[int | None], second: Sequence[int | None]) -> bool:
    """Whether some shape fits both, where a size of None fits any."""
    return len(first) == len(second) and all(
        a is None or b is None or a == b for a, b in zip(first, second, strict=True)
    )


def as_axis(axis: Any, rank: int) -> int:
    """`axis` counted from the front, checked against `rank`."""
    index = as_int(axis, "axis")
    if not -rank <= index < rank:
        raise OutOfRangeError(f"axis {index} is out of range for {rank} dimensions.")
    return index % rank


def as_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis, several, or None for all, as a sorted tuple counted from the front."""
    if axes is None:
        return tuple(range(rank))
    found = sorted(as_axis(axis, rank) for axis in as_ints(axes, "axis"))
    if len(set(found)) < len(found):
        raise InvalidArgumentError(f"axis {axes} names an axis twice.")
    return tuple(found)


def broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape to which all of `shapes` broadcast."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                listed = " and ".join(str(tuple(each)) for each in shapes)
                raise InvalidArgumentError(f"shapes {listed} do not broadcast together.")
    return tuple(result)

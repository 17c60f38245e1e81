"""Sequences, which are lists of tensors, and optionals, which are None if empty."""

from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad.extend import as_axis
from plugrad_onnx._importing.program import Body
from plugrad_onnx._importing.table import op, ops, require, scalar

ops(
    ConcatFromSequence=lambda xs, *, axis, new_axis: (pg.stack if new_axis else pg.concat)(
        xs, axis
    ),
    Optional=lambda x=None, *, type=None: x,
    OptionalHasElement=lambda x=None: pg.constant(x is not None),
    SequenceConstruct=lambda *xs: [*xs],
    SequenceEmpty=lambda *, dtype=None: [],
    SequenceLength=lambda xs: pg.constant(len(xs), pg.int64),
)


@op("OptionalGetElement")
def _optional_get_element(x: Any) -> Any:
    require(x is not None, "The optional is empty.")
    return x


def _place(xs: list[Tensor], position: Any, last: int) -> int:
    """`last` is the largest position, and the default."""
    place: int = last if position is None else scalar(position)
    if not -len(xs) <= place <= last:
        raise pg.errors.OutOfRangeError(f"A sequence of {len(xs)} has no position {place}.")
    return place + len(xs) if place < 0 else place


@op("SequenceAt", static="position")
def _sequence_at(xs: list[Tensor], position: Any) -> Any:
    return xs[_place(xs, position, len(xs) - 1)]


@op("SequenceErase", static="position")
def _sequence_erase(xs: list[Tensor], position: Any = None) -> Any:
    place = _place(xs, position, len(xs) - 1)
    return xs[:place] + xs[place + 1 :]


@op("SequenceInsert", static="position")
def _sequence_insert(xs: list[Tensor], x: Tensor, position: Any = None) -> Any:
    place = _place(xs, position, len(xs))
    return [*xs[:place], x, *xs[place:]]


@op("SequenceMap")
def _sequence_map(xs: list[Tensor], *others: Any, body: Body) -> Any:
    columns = [each if isinstance(each, list) else [each] * len(xs) for each in others]
    require(all(len(each) == len(xs) for each in columns), "The sequences differ in length.")
    rows = [*map(body, xs, *columns)]
    return tuple([row[i] for row in rows] for i in range(len(body.program.outputs)))


@op("SplitToSequence", static="split")
def _split_to_sequence(x: Tensor, split: Any = None, *, axis: int, keepdims: int) -> Any:
    if split is None and not keepdims:
        return pg.unstack(x, axis=axis)
    if not isinstance(split, list):
        size, step = x.shape[as_axis(axis, x.ndim)], 1 if split is None else split
        require(step > 0, f"A tensor cannot be split into parts of {step}.")
        split = [min(step, size - start) for start in range(0, size, step)]
    return pg.split(x, split, axis) if split else []

"""NumPy's functions that select, sort and search."""

import math
from typing import Any

import numpy as np
from keras.src.backend.common.backend_utils import canonicalize_axis

import plugrad as pg
from keras_plugrad.src.conversion import cast, convert_to_tensor, promote
from keras_plugrad.src.ops.numpy.shapes import moveaxis, ravel, reshape
from keras_plugrad.src.ops.operands import as_bool, as_index, as_number, as_numbers, keeping_bools


def where(condition: Any, x1: Any = None, x2: Any = None) -> Any:
    if x1 is None and x2 is None:
        return nonzero(condition)
    x1, x2 = promote(x1, x2)
    return pg.where(as_bool(condition), x1, x2)


def select(condlist: Any, choicelist: Any, default: Any = 0) -> pg.Tensor:
    if len(condlist) != len(choicelist):
        raise pg.errors.InvalidArgumentError(
            f"select has {len(condlist)} conditions, but {len(choicelist)} choices."
        )
    result, *choices = promote(default, *choicelist)
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = pg.where(as_bool(condition), choice, result)
    return result


def nonzero(x: Any) -> tuple[pg.Tensor, ...]:
    return tuple(pg.unstack(pg.cast(pg.where(as_bool(x)), pg.int32), axis=1))


def _from_start(indices: Any, length: int) -> pg.Tensor:
    """Indices with the negative ones counted from the end. Those out of range stay as they are."""
    i = as_index(indices)
    return pg.where((i < 0) & (i >= -length), i + length, i)


def take(x: Any, indices: Any, axis: int | None = None) -> pg.Tensor:
    x = ravel(x) if axis is None else convert_to_tensor(x)
    axis = canonicalize_axis(axis or 0, x.ndim)
    return pg.gather(x, _from_start(indices, x.shape[axis]), axis=axis)


def take_along_axis(x: Any, indices: Any, axis: int | None = None) -> pg.Tensor:
    x, indices = convert_to_tensor(x), as_index(indices)
    if axis is None:
        x, axis = ravel(x), 0
    if x.ndim != indices.ndim:
        raise pg.errors.InvalidArgumentError(
            f"`x` and `indices` must have the same number of dimensions, unlike {x.shape} and "
            f"{indices.shape}."
        )
    x, indices = moveaxis(x, axis, -1), moveaxis(indices, axis, -1)
    batch = np.broadcast_shapes(tuple(x.shape[:-1]), tuple(indices.shape[:-1]))
    x, indices = (pg.broadcast_to(each, (*batch, each.shape[-1])) for each in (x, indices))
    taken = pg.gather(x, _from_start(indices, x.shape[-1]), axis=-1, batch_dims=len(batch))
    return moveaxis(taken, -1, axis)


def unravel_index(indices: Any, shape: Any) -> tuple[pg.Tensor, ...]:
    if None in (shape := tuple(shape)):
        raise pg.errors.InvalidArgumentError(f"`shape` argument cannot contain `None`: {shape}.")
    indices = convert_to_tensor(indices)
    rows = pg.unstack(pg.unravel_index(ravel(as_index(indices)), [int(n) for n in shape]))
    return tuple(pg.cast(reshape(row, indices.shape), indices.dtype) for row in rows)


def sort(x: Any, axis: int | None = -1) -> pg.Tensor:
    x = ravel(x) if axis is None else convert_to_tensor(x)
    return convert_to_tensor(keeping_bools(lambda y: pg.sort(y, axis or 0), x))


def argsort(x: Any, axis: int | None = -1) -> pg.Tensor:
    x = as_number(x)
    if axis is None or not x.ndim:
        x, axis = ravel(x), 0
    return pg.argsort(x, axis, stable=True)


def searchsorted(sorted_sequence: Any, values: Any, side: str = "left") -> pg.Tensor:
    sequence, values = as_numbers(sorted_sequence, values)
    if sequence.ndim != 1:
        raise pg.errors.InvalidArgumentError(
            f"`searchsorted` only supports 1-D sorted sequences, not shape {sequence.shape}. "
            "`keras.ops.vectorized_map` extends it to more."
        )
    return reshape(pg.searchsorted(sequence, ravel(values), side), values.shape)


def digitize(x: Any, bins: Any) -> pg.Tensor:
    bins = as_number(bins)
    rising = searchsorted(bins, x, "right")
    if len(bins) < 2:
        return rising
    return pg.where(bins[0] <= bins[-1], rising, len(bins) - searchsorted(bins[::-1], x, "right"))


def isin(x1: Any, x2: Any, assume_unique: bool = False, invert: bool = False) -> pg.Tensor:
    x, known = promote(x1, x2)
    known = sort(known, None)
    if len(known):
        found = pg.gather(known, pg.minimum(searchsorted(known, x), len(known) - 1)) == x
    else:
        found = pg.zeros_like(x, pg.bool)
    return ~found if invert else found


def unique(
    x: Any,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """The result is sorted even if it need not be. With `size`, no shape depends on the values."""
    x = convert_to_tensor(x)
    items = ravel(x) if axis is None else moveaxis(x, axis, 0)
    count = len(items)
    rows = as_number(pg.reshape(items, [count, math.prod(items.shape[1:])]))
    order = pg.range(count)
    for column in pg.unstack(rows, axis=1)[::-1]:
        order = pg.gather(order, argsort(pg.gather(column, order)))
    rows = pg.gather(rows, order)
    groups = pg.cumsum(pg.pad(as_number(pg.reduce_any(rows[1:] != rows[:-1], 1)), [(1, 0)]))[:count]
    if size is None:
        size = int(groups[-1]) + 1 if count else 0
    starts = searchsorted(groups, pg.range(size + 1))
    counts = starts[1:] - starts[:-1]
    # The places beyond the last group point at one more item, which is the filling.
    first = pg.gather(pg.pad(order, [(0, 1)], constant_values=count), starts[:-1])
    filling = cast(0 if fill_value is None else fill_value, x.dtype.name)
    items = pg.concat([items, pg.broadcast_to(filling, (1, *items.shape[1:]))], 0)
    results = [moveaxis(pg.gather(items, first), 0, axis or 0)]
    if return_index:
        results.append(pg.where(counts > 0, first, 1))  # Keras pads these with ones.
    if return_inverse:
        inverse = pg.gather(groups, argsort(order))
        results.append(reshape(inverse, x.shape) if axis is None else inverse)
    if return_counts:
        results.append(counts)
    return tuple(results) if len(results) > 1 else results[0]

"""NumPy's functions that rearrange, join, split and pad arrays."""

import itertools
import math
from typing import Any

import numpy as np
from keras.src.backend.common import standardize_dtype
from keras.src.backend.common.backend_utils import (
    canonicalize_axes,
    canonicalize_axis,
    normalize_shift_and_axis,
    slice_along_axis,
)

import plugrad as pg
from keras_plugrad.src.conversion import convert_to_tensor, promote
from keras_plugrad.src.ops.operands import as_tuple


def ndim(x: Any) -> int:
    return convert_to_tensor(x).ndim


def size(x: Any) -> int:
    return math.prod(convert_to_tensor(x).shape)


def reshape(x: Any, newshape: Any) -> pg.Tensor:
    return pg.reshape(convert_to_tensor(x), as_tuple(newshape))


def ravel(x: Any) -> pg.Tensor:
    return reshape(x, -1)


def broadcast_to(x: Any, shape: Any) -> pg.Tensor:
    return pg.broadcast_to(convert_to_tensor(x), as_tuple(shape))


def expand_dims(x: Any, axis: Any) -> pg.Tensor:
    x, axes = convert_to_tensor(x), as_tuple(axis)
    for each in sorted(_distinct(axes, x.ndim + len(axes))):
        x = pg.expand_dims(x, each)
    return convert_to_tensor(x)


def squeeze(x: Any, axis: Any = None) -> pg.Tensor:
    x = convert_to_tensor(x)
    if axis is None:
        return pg.squeeze(x)
    axes = _distinct(axis, x.ndim)
    for each in axes:
        if x.shape[each] != 1:
            raise pg.errors.InvalidArgumentError(
                f"Cannot squeeze axis={each} of shape {x.shape}, because the dimension is not 1."
            )
    return pg.reshape(x, [n for i, n in enumerate(x.shape) if i not in axes])


def _distinct(axis: Any, rank: int) -> tuple[int, ...]:
    axes: tuple[int, ...] = canonicalize_axes(as_tuple(axis), rank)
    if len(set(axes)) < len(axes):
        raise pg.errors.InvalidArgumentError(f"There is a repeated axis in {axis}.")
    return axes


def transpose(x: Any, axes: Any = None) -> pg.Tensor:
    x = convert_to_tensor(x)
    return pg.transpose(x, None if axes is None else _distinct(axes, x.ndim))


def moveaxis(x: Any, source: Any, destination: Any) -> pg.Tensor:
    x = convert_to_tensor(x)
    sources, destinations = _distinct(source, x.ndim), _distinct(destination, x.ndim)
    if len(sources) != len(destinations):
        raise pg.errors.InvalidArgumentError(
            f"`source` and `destination` must have the same length, unlike {source} and "
            f"{destination}."
        )
    moved = dict(zip(destinations, sources, strict=True))
    rest = (i for i in range(x.ndim) if i not in sources)
    order = [moved[i] if i in moved else next(rest) for i in range(x.ndim)]
    return convert_to_tensor(x) if order == sorted(order) else pg.transpose(x, order)


def swapaxes(x: Any, axis1: int, axis2: int) -> pg.Tensor:
    x = convert_to_tensor(x)
    a, b = canonicalize_axes((axis1, axis2), x.ndim)
    return pg.transpose(x, [{a: b, b: a}.get(i, i) for i in range(x.ndim)])


def flip(x: Any, axis: Any = None) -> pg.Tensor:
    x = convert_to_tensor(x)
    return pg.reverse(x, _distinct(range(x.ndim) if axis is None else axis, x.ndim))


def rot90(array: Any, k: int = 1, axes: Any = (0, 1)) -> pg.Tensor:
    x = convert_to_tensor(array)
    if x.ndim < 2:
        raise pg.errors.InvalidArgumentError(
            f"Input array must have at least 2 dimensions, unlike shape {x.shape}."
        )
    if len(axes) != 2 or len(set(canonicalize_axes(axes, x.ndim))) != 2:
        raise pg.errors.InvalidArgumentError(f"Invalid axes: {axes}. Give two different ones.")
    a, b = axes
    flipped = flip(x, [(), b, (a, b), a][k % 4])
    return swapaxes(flipped, a, b) if k % 2 else flipped


def roll(x: Any, shift: Any, axis: Any = None) -> pg.Tensor:
    x = convert_to_tensor(x)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    for amount, each in zip(*normalize_shift_and_axis(as_tuple(shift), axis), strict=True):
        x = pg.roll(x, amount, each)
    return convert_to_tensor(x)


def tile(x: Any, repeats: Any) -> pg.Tensor:
    x, repeats = convert_to_tensor(x), as_tuple(repeats)
    x = expand_dims(x, range(len(repeats) - x.ndim))
    return pg.tile(x, [*[1] * (x.ndim - len(repeats)), *repeats])


def repeat(x: Any, repeats: Any, axis: int | None = None) -> pg.Tensor:
    return pg.repeat(convert_to_tensor(x), repeats, axis)


def view(x: Any, dtype: Any = None) -> pg.Tensor:
    x = convert_to_tensor(x)
    new = x.dtype if dtype is None else pg.as_dtype(standardize_dtype(dtype))
    if new == x.dtype:
        return convert_to_tensor(x)
    if x.dtype.is_bool or new.is_bool:
        raw = pg.cast(x, pg.uint8) if x.dtype.is_bool else view(x, "uint8")
        return raw != 0 if new.is_bool else view(raw, dtype)
    if new.size == x.dtype.size:
        return pg.bitcast(x, new)
    if not x.ndim or x.shape[-1] * x.dtype.size % new.size:
        raise pg.errors.InvalidArgumentError(
            f"Cannot view array of shape {x.shape} and dtype {x.dtype.name} as {new.name}: the "
            f"bytes of its last axis are not divisible by {new.size}."
        )
    shape = (*x.shape[:-1], x.shape[-1] * x.dtype.size // new.size)
    if new.size > x.dtype.size:
        x = reshape(x, (*shape, new.size // x.dtype.size))
    return reshape(pg.bitcast(x, new), shape)


def concatenate(xs: Any, axis: int | None = 0) -> pg.Tensor:
    tensors = promote(*xs)
    return pg.concat([ravel(x) for x in tensors] if axis is None else tensors, axis or 0)


def append(x1: Any, x2: Any, axis: int | None = None) -> pg.Tensor:
    return concatenate([x1, x2], axis)


def stack(x: Any, axis: int = 0) -> pg.Tensor:
    return pg.stack(promote(*x), axis)


def hstack(xs: Any) -> pg.Tensor:
    tensors = [expand_dims(x, range(1 - x.ndim)) for x in promote(*xs)]
    return pg.concat(tensors, int(tensors[0].ndim > 1))


def vstack(xs: Any) -> pg.Tensor:
    return pg.concat([expand_dims(x, range(2 - x.ndim)) for x in promote(*xs)], 0)


def column_stack(xs: Any) -> pg.Tensor:
    return pg.concat([x if x.ndim > 1 else reshape(x, (-1, 1)) for x in promote(*xs)], 1)


def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[pg.Tensor]:
    x = convert_to_tensor(x)
    axis = canonicalize_axis(axis, x.ndim)
    if not np.ndim(indices_or_sections):
        return pg.split(x, int(indices_or_sections), axis)
    edges = [None, *map(int, indices_or_sections), None]
    pieces = [range(x.shape[axis])[a:b] for a, b in itertools.pairwise(edges)]
    if sum(map(len, pieces)) == x.shape[axis]:
        return pg.split(x, [len(piece) for piece in pieces], axis)
    return [slice_along_axis(x, piece.start, piece.stop, axis=axis) for piece in pieces]


def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> pg.Tensor:
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    return pg.linalg.diag_part(x[..., max(-offset, 0) :, max(offset, 0) :])


def diag(x: Any, k: int = 0) -> pg.Tensor:
    x = convert_to_tensor(x)
    if x.ndim not in (1, 2):
        raise pg.errors.InvalidArgumentError(f"diag takes 1 or 2 dimensions, not shape {x.shape}.")
    if x.ndim == 2:
        return diagonal(x, k)
    above, below = max(k, 0), max(-k, 0)
    return pg.pad(pg.linalg.diag(x), [(below, above), (above, below)])

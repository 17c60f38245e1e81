"""Ops that make tensors, or rearrange their elements by shape alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad import Tensor
from plugrad.extend import as_axes, as_axis, broadcast_shapes
from plugrad_onnx._importing.protos import dtype_of
from plugrad_onnx._importing.table import chosen, op, ops, require, scalar

Ints = Sequence[int]

ops(
    Concat=lambda *xs, axis: pg.concat(xs, axis),
    Identity=lambda x: x,
    Shape=lambda x, *, start=0, end=None: pg.constant(np.array(x.shape[start:end], np.int64)),
    Size=lambda x: pg.constant(math.prod(x.shape), pg.int64),
    Transpose=lambda x, *, perm=None: pg.transpose(x, perm),
)
op("Expand", static="shape")(lambda x, shape: pg.broadcast_to(x, broadcast_shapes(x.shape, shape)))
op("Squeeze", static="axes")(lambda x, axes=None: pg.squeeze(x, axes))
op("Tile", static="repeats")(lambda x, repeats: pg.tile(x, repeats))


def move_axis(x: Tensor, source: int, target: int) -> Any:
    order = [*range(x.ndim)]
    order.insert(as_axis(target, x.ndim), order.pop(as_axis(source, x.ndim)))
    return x if order == sorted(order) else pg.transpose(x, order)


def along(x: Any, axis: int, rank: int) -> Any:
    """A vector, shaped to broadcast along one axis of a tensor."""
    return pg.reshape(x, [-1 if i == as_axis(axis, rank) else 1 for i in range(rank)])


def sliced(x: Tensor, axis: int, part: slice) -> Any:
    return x[(slice(None),) * as_axis(axis, x.ndim) + (part,)]


def as_matrix(x: Tensor, axis: int) -> Any:
    require(-x.ndim <= axis <= x.ndim, f"The axis {axis} is out of range for {x.shape}.")
    return pg.reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


ops(Flatten=lambda x, *, axis: as_matrix(x, axis))


@op("Reshape", static="shape")
def _reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Any:
    if not allowzero:
        require(0 not in shape[x.ndim :], f"{shape} copies a size that {x.shape} lacks.")
        shape = [size or x.shape[i] for i, size in enumerate(shape)]
    return pg.reshape(x, shape)


@op("Unsqueeze", static="axes")
def _unsqueeze(x: Tensor, axes: Any) -> Any:
    shape, axes = [*x.shape], np.ravel(axes).tolist()
    for axis in as_axes(axes, x.ndim + len(axes)):
        shape.insert(axis, 1)
    return pg.reshape(x, shape)


@op("Slice", static="starts ends axes steps")
def _slice(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Any:
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps), "Slice's lists differ in length.")
    parts = [slice(None)] * x.ndim
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        axis = as_axis(axis, x.ndim)
        # Going backwards from before the first element takes that one, unlike in Python.
        parts[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(parts)]


@op("Split", static="split")
def _split(
    x: Tensor, split: Ints | None = None, *, axis: int, output_count: int, num_outputs: int = 0
) -> Any:
    if not split:
        size, count = x.shape[as_axis(axis, x.ndim)], num_outputs or output_count
        split = [-(-size // count)] * (count - 1)
        split.append(size - sum(split))
        require(split[-1] >= 0, f"{size} elements cannot be split into {count} parts.")
    return tuple(pg.split(x, split, axis))


def padded(x: Tensor, pairs: Sequence[Ints], value: Any = None) -> Any:
    """With a constant before and after each axis. A negative amount removes elements."""
    added = [[max(amount, 0) for amount in pair] for pair in pairs]
    if any(map(any, added)):
        x = pg.pad(x, added, constant_values=pg.zeros([], x.dtype) if value is None else value)
    for axis, (before, after) in enumerate(pairs):
        if min(before, after) < 0:
            start, end = max(-before, 0), x.shape[axis] + min(after, 0)
            require(start <= end, f"The padding {pairs} removes more than there is.")
            x = sliced(x, axis, slice(start, end))
    return x


@op("Pad", static="pads axes", frozen="value")
def _pad(
    x: Tensor, pads: Ints, value: Tensor | None = None, axes: Ints | None = None, *, mode: str
) -> Any:
    axes = range(x.ndim) if axes is None else axes
    require(len(pads) == 2 * len(axes), f"{len(axes)} axes need two pads each, unlike {pads}.")
    pairs = [(0, 0)] * x.ndim
    for i, axis in enumerate(axes):
        pairs[as_axis(axis, x.ndim)] = pads[i], pads[len(axes) + i]
    if chosen("mode", mode, {"constant": True, "edge": False, "reflect": False, "wrap": False}):
        return padded(x, pairs, value if value is None else pg.reshape(value, []))
    x = padded(x, np.minimum(pairs, 0).tolist())
    for axis, pair in enumerate(np.maximum(pairs, 0)):
        if pair.any():
            require(x.shape[axis], f"An empty axis cannot be padded in the mode {mode!r}.")
            x = pg.gather(x, np.pad(np.arange(x.shape[axis]), pair, mode), axis=axis)  # type: ignore[call-overload]
    return x


@op("ConstantOfShape", static="shape")
def _constant_of_shape(shape: Ints, *, value: Any = None) -> Any:
    return pg.broadcast_to(pg.constant(0.0 if value is None else value.reshape(())), shape)


@op("Range", read="start limit delta")
def _range(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Any:
    first, end, step = (scalar(each.numpy().tolist()) for each in (start, limit, delta))
    require(step, "The step of a Range must not be zero.")
    count = -((first - end) // step) if start.dtype.is_integer else math.ceil((end - first) / step)
    values = first + np.arange(max(count, 0)) * step
    return pg.constant(values.astype(start.dtype.as_numpy_dtype))


@op("EyeLike")
def _eye_like(x: Tensor, *, k: int, dtype: int = 0) -> Any:
    require(x.ndim == 2, f"EyeLike takes a matrix, not {x.shape}.")
    return pg.cast(_diagonals(x) == k, dtype_of(dtype) if dtype else x.dtype)


def _diagonals(x: Tensor) -> Any:
    """The number of the diagonal on which each element of a matrix lies."""
    rows, columns = (pg.range(size, dtype=pg.int64) for size in x.shape[-2:])
    return columns - rows[:, None]


@op("Trilu")
def _trilu(x: Tensor, k: Tensor | None = None, *, upper: int) -> Any:
    limit = 0 if k is None else pg.reshape(k, [])
    kept = _diagonals(x) >= limit if upper else _diagonals(x) <= limit
    return pg.where(kept, x, pg.zeros([], x.dtype))


@op("DepthToSpace")
def _depth_to_space(x: Tensor, *, blocksize: int, mode: str) -> Any:
    (n, c, h, w), b = x.shape, blocksize
    blocks, order = chosen(
        "mode",
        mode,
        {
            "DCR": ([b, b, c // b**2], [0, 3, 4, 1, 5, 2]),
            "CRD": ([c // b**2, b, b], [0, 1, 4, 2, 5, 3]),
        },
    )
    x = pg.transpose(pg.reshape(x, [n, *blocks, h, w]), order)
    return pg.reshape(x, [n, c // b**2, h * b, w * b])


@op("SpaceToDepth")
def _space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Any:
    (n, c, h, w), b = x.shape, blocksize
    order = chosen("mode", mode, {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]})
    x = pg.transpose(pg.reshape(x, [n, c, h // b, b, w // b, b]), order)
    return pg.reshape(x, [n, c * b * b, h // b, w // b])

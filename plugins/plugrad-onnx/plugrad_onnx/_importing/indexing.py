"""Gathers, scatters and selections by value. A negative index counts from the end."""

import math
from typing import Any

import numpy as np

import plugrad as pg
from plugrad import Tensor
from plugrad.extend import as_axis
from plugrad_onnx._importing.shapes import along, move_axis
from plugrad_onnx._importing.table import chosen, op, ops, require, scalar


def wrapped(indices: Tensor, sizes: Any) -> Any:
    """What is out of range stays as it is, for the op's error."""
    sizes = pg.constant(np.array(sizes, indices.dtype.as_numpy_dtype))
    return pg.where((indices < 0) & (indices >= -sizes), indices + sizes, indices)


@op("Gather")
def _gather(x: Tensor, indices: Tensor, *, axis: int) -> Any:
    return pg.gather(x, wrapped(indices, x.shape[as_axis(axis, x.ndim)]), axis=axis)


def _points(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Any:
    sizes = x.shape[batch_dims : batch_dims + indices.shape[-1]]
    require(len(sizes) == indices.shape[-1], f"{indices.shape} indexes more axes than {x.shape}.")
    return wrapped(indices, sizes)


def _element_points(x: Tensor, indices: Tensor, axis: int) -> Any:
    """The coordinates of each element of `indices`, with its value in place of that on `axis`."""
    require(x.ndim == indices.ndim, f"The indices {indices.shape} need the rank of {x.shape}.")
    places = [
        along(pg.range(size, dtype=indices.dtype), i, x.ndim)
        for i, size in enumerate(indices.shape)
    ]
    places[as_axis(axis, x.ndim)] = wrapped(indices, x.shape[axis])
    return pg.stack([pg.broadcast_to(each, indices.shape) for each in places], -1)


def _scatter_product(x: Tensor, points: Tensor, updates: Tensor) -> Any:
    sizes, rest = x.shape[: points.shape[-1]], x.shape[points.shape[-1] :]
    count = math.prod(sizes)
    rows = pg.gather_nd(pg.reshape(pg.range(count), sizes), points)
    return x * pg.reshape(pg.math.unsorted_segment_prod(updates, rows, count), [*sizes, *rest])


def _scatter_mean(x: Tensor, points: Tensor, updates: Tensor) -> Any:
    wide = pg.int64 if x.dtype.is_integer else pg.float64 if x.dtype == pg.float64 else pg.float32
    first, rest = pg.cast(x, wide), pg.cast(updates, wide)
    total = pg.tensor_scatter_nd_add(first, points, rest)
    count = pg.tensor_scatter_nd_add(pg.ones_like(first), points, pg.ones_like(rest))
    return pg.cast(total // count if x.dtype.is_integer else total / count, x.dtype)


_SCATTERS: dict[str, Any] = {
    "none": pg.tensor_scatter_nd_update,
    "add": pg.tensor_scatter_nd_add,
    "mul": _scatter_product,
    "max": pg.tensor_scatter_nd_max,
    "min": pg.tensor_scatter_nd_min,
    "mean": _scatter_mean,
}


def _scatter(x: Tensor, points: Tensor, updates: Tensor, reduction: str) -> Any:
    if x.dtype.is_bool and reduction != "none":
        return _scatter(pg.cast(x, pg.int32), points, pg.cast(updates, pg.int32), reduction) > 0
    return chosen("reduction", reduction, _SCATTERS)(x, points, updates)


@op("Scatter")
@op("ScatterElements")
def _scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Any:
    return _scatter(x, _element_points(x, indices, axis), updates, reduction)


ops(
    GatherElements=lambda x, indices, *, axis: pg.gather_nd(x, _element_points(x, indices, axis)),
    GatherND=lambda x, indices, *, batch_dims=0: pg.gather_nd(
        x, _points(x, indices, batch_dims), batch_dims
    ),
    NonZero=lambda x: pg.transpose(pg.where(pg.cast(x, pg.bool))),
    ReverseSequence=lambda x, lengths, *, batch_axis, time_axis: pg.reverse_sequence(
        x, lengths, time_axis, batch_axis
    ),
    ScatterND=lambda x, indices, updates, *, reduction="none": _scatter(
        x, _points(x, indices), updates, reduction
    ),
)


@op("TensorScatter")
def _tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str
) -> Any:
    cache, update = move_axis(cache, axis, 1), move_axis(update, axis, 1)
    batch, length = (pg.range(size, dtype=pg.int64) for size in update.shape[:2])
    places = length + (0 * batch if starts is None else starts)[:, None]
    if chosen("mode", mode, {"linear": False, "circular": True}):
        places %= cache.shape[1]
    points = pg.stack([pg.broadcast_to(batch[:, None], places.shape), places], -1)
    return move_axis(pg.tensor_scatter_nd_update(cache, points, update), 1, axis)


@op("OneHot", static="depth", frozen="indices values")
def _one_hot(indices: Tensor, depth: Any, values: Tensor, *, axis: int) -> Any:
    depth = int(scalar(depth))
    hot = wrapped(pg.cast(indices, pg.int64), depth)[..., None] == pg.range(depth, dtype=pg.int64)
    return pg.where(move_axis(hot, -1, axis), values[1], values[0])


@op("Compress")
def _compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Any:
    x = pg.reshape(x, [-1]) if axis is None else x
    return pg.gather(x, pg.where(condition)[:, 0], axis=axis or 0)


@op("TopK", static="k")
def _top_k(x: Tensor, k: Any, *, axis: int, largest: int, sorted: int) -> Any:
    x = move_axis(x, axis, -1)
    keys = x if largest else ~x if x.dtype.is_integer else -x
    indices = pg.math.top_k(keys, scalar(k), index_type=pg.int64).indices
    values = pg.gather(x, indices, batch_dims=x.ndim - 1)
    return move_axis(values, -1, axis), move_axis(indices, -1, axis)


@op("Unique")
def _unique(x: Tensor, *, sorted: int, axis: int | None = None) -> Any:
    x, axis = (pg.reshape(x, [-1]), 0) if axis is None else (x, as_axis(axis, x.ndim))
    # Ranks stand for the values, since NumPy cannot sort rows of every dtype.
    array = x.numpy().astype(np.float32) if x.dtype == pg.bfloat16 else x.numpy()
    ranks = np.unique(array, return_inverse=True)[1].reshape(x.shape)
    _, first, inverse, counts = np.unique(ranks, True, True, True, axis)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    found = first[order], np.argsort(order)[inverse.ravel()], counts[order]
    return pg.gather(x, found[0], axis=axis), *(pg.constant(y, pg.int64) for y in found)

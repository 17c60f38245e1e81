"""Reading and writing parts of tensors."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import plugrad as pg
from keras_plugrad.src.conversion import convert_to_tensor

_SCATTERS: dict[str | None, Callable[..., pg.Tensor]] = {
    None: pg.tensor_scatter_nd_update,
    "add": pg.tensor_scatter_nd_add,
    "max": pg.tensor_scatter_nd_max,
    "min": pg.tensor_scatter_nd_min,
}


def shape(x: Any) -> tuple[int, ...]:
    return tuple(x.shape if hasattr(x, "shape") else convert_to_tensor(x).shape)


def _coordinates(indices: Any, sizes: Any) -> pg.Tensor:
    """Negative ones count from the end."""
    points = convert_to_tensor(indices, "int32")
    return pg.where(points < 0, points + list(sizes[: points.shape[-1]]), points)


def scatter(indices: Any, values: Any, shape: Any) -> pg.Tensor:
    return pg.scatter_nd(_coordinates(indices, shape), convert_to_tensor(values), shape)


def scatter_update(inputs: Any, indices: Any, updates: Any, reduction: str | None = None) -> Any:
    x = convert_to_tensor(inputs)
    points = _coordinates(indices, x.shape)
    indexed, rest = x.shape[: points.shape[-1]], x.shape[points.shape[-1] :]
    new = pg.broadcast_to(convert_to_tensor(updates, x.dtype), (*points.shape[:-1], *rest))
    if reduction in _SCATTERS:
        return _SCATTERS[reduction](x, points, new)
    if reduction != "mul":
        raise pg.errors.InvalidArgumentError(
            f'Unsupported reduction: {reduction!r}. It is None, "add", "max", "min" or "mul".'
        )
    count = math.prod(indexed)
    segments = pg.gather_nd(pg.reshape(pg.range(count), indexed), points)
    return x * pg.reshape(pg.math.unsorted_segment_prod(new, segments, count), x.shape)


def _corner(x: pg.Tensor, start_indices: Any, sizes: Any) -> Any:
    """Where a block of these sizes starts: a list, or a tensor if a replay may find another."""
    if len(sizes) != x.ndim:
        raise pg.errors.InvalidArgumentError(
            "The number of dimensions in `inputs` must match the number of dimensions in `shape`, "
            f"unlike {x.shape} and {tuple(sizes)}."
        )
    if len(start_indices) != x.ndim:
        raise pg.errors.InvalidArgumentError(
            "The number of dimensions in `start_indices` must match the number of dimensions in "
            f"`inputs`, unlike {len(start_indices)} and {x.ndim}."
        )
    corner = _coordinates(start_indices, x.shape)
    known = pg.get_static_value(corner)
    return corner if known is None else known.tolist()


def slice(inputs: Any, start_indices: Any, shape: Any) -> pg.Tensor:
    x = convert_to_tensor(inputs)
    return pg.slice(x, _corner(x, start_indices, shape), [int(size) for size in shape])


def slice_update(inputs: Any, start_indices: Any, updates: Any) -> pg.Tensor:
    x = convert_to_tensor(inputs)
    new = convert_to_tensor(updates, x.dtype)
    corner = convert_to_tensor(_corner(x, start_indices, new.shape), "int32")
    # Axes at the end that the block fills are written whole.
    depth = max((i + 1 for i in range(x.ndim) if new.shape[i] != x.shape[i]), default=0)
    if not depth:
        return new
    offsets = np.moveaxis(np.indices(new.shape[:depth], np.int32), 0, -1)
    return pg.tensor_scatter_nd_update(x, corner[:depth] + offsets, new)


def unstack(x: Any, num: int | None = None, axis: int = 0) -> list[pg.Tensor]:
    return pg.unstack(convert_to_tensor(x), num, axis)

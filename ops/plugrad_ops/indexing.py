"""Ops that read or write at positions that a tensor gives. An index out of range is an error."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from plugrad_core.extend import (
    REQUIRED,
    Record,
    Sample,
    Sampler,
    Spec,
    Tensor,
    as_axis,
    as_int,
    dtypes,
    errors,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops import attributes
from plugrad_ops.batching import all_batched
from plugrad_ops.define import (
    BUT_STRINGS,
    EVERY_DTYPE,
    INDEX_DTYPES,
    NUMERIC,
    as_integers,
    define,
    parse,
    require,
    require_dtype,
)
from plugrad_ops.measures import BATCH, LENGTH, TOKENS, WIDTH, no_flops, per_element, picked_bytes
from plugrad_ops.shapes import Shape, as_shape
from plugrad_ops.tensors import cast, move_axis, reshape

_BATCH_DIMS = {"batch_dims": "int: how many first axes `params` and `indices` share, not negative."}


def indexed(heading: str, **fields: Any) -> None:
    """Register an op that has an input called `indices`. By default it is linear in its values."""
    fields = {"family": "linear", "dtypes": EVERY_DTYPE, "own_dtype": ["indices"], **fields}
    define(heading, **fields)


def require_integers(spec: Spec, what: str = "indices") -> None:
    if not spec.dtype.is_integer:
        raise errors.ArgumentTypeError(f"{what} must be integers, not {spec.dtype}.")


def as_index(x: Tensor) -> Tensor:
    """Any integers as int32 or int64, which the primitives take. None wraps around."""
    if x.dtype in INDEX_DTYPES:
        return x
    if x.dtype is dtypes.uint64:
        x = raw.Minimum(x, int(dtypes.int64.max))
    return cast(x, dtypes.int32 if x.dtype.size < 4 else dtypes.int64)


def in_range(indices: Tensor, size: int, stride: int = 1) -> Any:
    """`indices * stride` as int32, by a lookup, so that one outside `range(size)` is refused."""
    table = raw.Iota(size=size)
    return raw.Gather(table if stride == 1 else table * stride, as_index(indices))


def _flat_rows(indices: Tensor, batch: Shape, size: int) -> Any:
    """Rows of a table whose leading axes `(*batch, size)` have been merged into one."""
    starts = raw.Iota(size=math.prod(batch)) * size
    return reshape(starts, *batch, *[1] * (indices.ndim - len(batch))) + in_range(indices, size)


def _gather_infer(params: Spec, indices: Spec) -> Spec:
    require_dtype(indices, INDEX_DTYPES, "indices")
    require(params.shape, "a scalar has no rows.")
    return Spec((*indices.shape, *params.shape[1:]), params.dtype)


def _gather_batch(inputs: list[Tensor], batched: list[bool]) -> Any:
    if not batched[0]:
        return raw.Gather(*inputs)
    return raw.GatherV2(*inputs, axis=1, batch_dims=int(batched[1]))


def _gathers_gradient(ops: Sequence[Record], upstream: Sequence[Tensor]) -> Any:
    rows, *rest = ops[0].inputs[0].shape
    if len(ops) == 1:
        return raw.ScatterAddRows(upstream[0], ops[0].inputs[1], rows=rows)
    indices = [reshape(op.inputs[1], math.prod(op.inputs[1].shape)) for op in ops]
    widest = max((each.dtype for each in indices), key=lambda dtype: dtype.size)
    updates = [reshape(g, len(own), *rest) for g, own in zip(upstream, indices, strict=True)]
    return raw.ScatterAddRows(
        raw.ConcatV2(*updates, axis=0),
        raw.ConcatV2(*(cast(each, widest) for each in indices), axis=0),
        rows=rows,
    )


indexed(
    "Gather(params, indices): `params[indices]`: rows, for indices of any shape. A negative index "
    "is out of range.",
    infer=_gather_infer,
    gradient=lambda op, g: (_gathers_gradient([op], [g]), None),
    joint=_gathers_gradient,
    reads=["indices"],
    batch=_gather_batch,
    samples=lambda s: [
        Sample(s.values(s.m, s.n), s.indices(s.m, s.m)),
        Sample(s.values(s.n), s.indices(s.n, s.m, 2).astype(np.int64)),
        Sample(s.values(3, 2, s.n), s.indices(3)),
    ],
    primitive=True,
    flops=no_flops,
    bytes_moved=picked_bytes,
    sizes={"gpt2": lambda s: Sample(s.values(1024, WIDTH), s.indices(1024, BATCH, LENGTH))},
)


def _scatter_infer(updates: Spec, indices: Spec, rows: int) -> Spec:
    require_dtype(indices, INDEX_DTYPES, "the indices")
    rank = len(indices.shape)
    require(
        updates.shape[:rank] == indices.shape, "the values' shape must start with the indices'."
    )
    return Spec((*as_shape(rows), *updates.shape[rank:]), updates.dtype)


def row_samples(s: Sampler, **domain: float) -> list[Sample]:
    values = partial(s.values, **domain)
    return [
        Sample(values(s.m, s.n), s.indices(s.m // 2 + 1, s.m), rows=s.m // 2 + 1),
        Sample(values(s.m, s.n), s.indices(5, s.m, s.n).astype(np.int64), rows=5),
        Sample(values(s.n), s.indices(2), rows=2),
    ]


def row_scatter(heading: str, **fields: Any) -> None:
    """Register an op that combines the updates for each of `rows` rows."""

    def batch(inputs: list[Tensor], batched: list[bool], rows: int) -> Any:
        updates, indices = all_batched(inputs, batched)
        size, op = len(indices), getattr(raw, parse(heading)[0])
        flat = op(updates, _flat_rows(indices, (size,), rows), rows=size * rows)
        return reshape(flat, size, rows, *flat.shape[1:])

    indexed(
        heading,
        attrs={"rows": REQUIRED},
        attr_docs={"rows": "int: the size of the result's first axis."},
        normalize=lambda updates, indices, rows: {"rows": as_int(rows, "rows")},
        infer=_scatter_infer,
        batch=batch,
        **{"family": "other", "samples": row_samples, **fields},
    )


row_scatter(
    "ScatterAddRows(updates, indices): `rows` rows of zeros, with each update added at its index: "
    "the transpose of Gather. Half precision is summed in float32.",
    family="linear",
    dtypes=NUMERIC,
    gradient=lambda op, g: (raw.Gather(g, op.inputs[1]), None),
    reads=["indices"],
    primitive=True,
    flops=per_element(1),
    sizes={"gpt2": lambda s: Sample(s.values(TOKENS, WIDTH), s.indices(1024, TOKENS), rows=1024)},
)


def _set_row_infer(x: Spec, indices: Spec, row: Spec) -> Spec:
    require_dtype(indices, INDEX_DTYPES, "the index")
    require(x.shape and not indices.shape, "it takes a tensor with rows, and one index.")
    require(row.shape == x.shape[1:], f"a row has the shape {x.shape[1:]}.")
    return x


def _set_row(x: Tensor, indices: Tensor, row: Tensor) -> Any:
    places = raw.Iota(size=len(x))
    chosen = places == raw.Gather(places, indices)  # The lookup refuses an index out of range.
    return raw.SelectV2(reshape(chosen, len(x), *[1] * row.ndim), row, x)


def _set_row_gradient(op: Record, g: Tensor) -> Any:
    row = raw.Gather(g, index := op.inputs[1])
    return raw.SetRow(g, index, raw.ZerosLike(row)) if op.needs[0] else None, None, row


indexed(
    "SetRow(x, indices, row): `x` with `row` at one index.",
    infer=_set_row_infer,
    decomposition=_set_row,
    gradient=_set_row_gradient,
    reads=["indices"],
    samples=lambda s: [Sample(s.values(3, s.m, s.n), s.indices(3), s.values(s.m, s.n))],
)


def _gather_v2_attrs(params: Spec, indices: Spec, axis: Any, batch_dims: Any) -> dict[str, Any]:
    require_integers(indices)
    dims = as_int(batch_dims, "batch_dims")
    dims += len(indices.shape) if dims < 0 else 0
    axis = as_axis(dims if axis is None else axis, len(params.shape))
    require(
        0 <= dims <= min(axis, len(indices.shape)) and params.shape[:dims] == indices.shape[:dims],
        f"the first {batch_dims} axes of params and indices must agree, and come before the axis.",
    )
    return {"axis": axis, "batch_dims": dims}


def _gather_v2(params: Tensor, indices: Tensor, axis: int, batch_dims: int) -> Any:
    table = move_axis(params, axis, batch_dims)
    if batch_dims:
        indices = _flat_rows(indices, params.shape[:batch_dims], params.shape[axis])
        table = reshape(
            table, math.prod(table.shape[: batch_dims + 1]), *table.shape[batch_dims + 1 :]
        )
    rows = raw.Gather(table, as_index(indices))
    if axis == batch_dims:
        return rows
    order = list(range(rows.ndim))
    outer = slice(indices.ndim, indices.ndim + axis - batch_dims)
    order[batch_dims : outer.stop] = order[outer] + order[batch_dims : outer.start]
    return raw.Transpose(rows, perm=order)


indexed(
    "GatherV2(params, indices): Gathers along `axis`, for each of the first `batch_dims` axes "
    "separately.",
    attrs={"axis": None, "batch_dims": 0},
    attr_docs={**_BATCH_DIMS, "axis": "int: the axis of `params`, at least `batch_dims`."},
    normalize=_gather_v2_attrs,
    infer=lambda params, indices, axis, batch_dims: Spec(
        (*params.shape[:axis], *indices.shape[batch_dims:], *params.shape[axis + 1 :]), params.dtype
    ),
    decomposition=_gather_v2,
    samples=lambda s: [
        Sample(s.values(s.m, s.n), s.indices(s.n, s.n), axis=1),
        Sample(s.values(s.m, s.n), s.indices(s.n, s.m), batch_dims=1),
        Sample(s.values(2, s.m, s.n), s.indices(s.n, 2, 3, 2), axis=2, batch_dims=1),
    ],
    flops=no_flops,
    bytes_moved=picked_bytes,
    sizes={"gpt2": lambda s: Sample(s.values(1024, WIDTH), s.indices(1024, BATCH, LENGTH))},
)


def points_shape(shape: Shape, indices: Spec, batch_dims: int = 0) -> Shape:
    """The shape of what `indices` picks, whose last axis holds coordinates."""
    require_integers(indices)
    require(
        0 <= batch_dims < len(indices.shape) and shape[:batch_dims] == indices.shape[:batch_dims],
        "indices needs a last axis of coordinates, after any batch axes, which must agree.",
    )
    depth = batch_dims + indices.shape[-1]
    require(depth <= len(shape), f"{indices.shape[-1]} coordinates are too many.")
    return (*indices.shape[:-1], *shape[depth:])


def as_table(x: Tensor, indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, Any]:
    """`x` with its indexed axes merged into one, and the rows that the coordinates come to."""
    depth = batch_dims + indices.shape[-1]
    if (batch_dims, depth) == (0, 1):  # The op that takes the rows checks them.
        return x, as_index(reshape(indices, *indices.shape[:-1]))
    count = math.prod(x.shape[:depth])
    require(count <= dtypes.int32.max, f"{count} places are too many to number in int32.")
    batch, sizes = x.shape[:batch_dims], x.shape[batch_dims:depth]
    starts = raw.Iota(size=math.prod(batch)) * math.prod(sizes)
    rows = reshape(starts, *batch, *[1] * (indices.ndim - 1 - batch_dims))
    rows = raw.BroadcastTo(rows, shape=indices.shape[:-1])
    for axis, size in enumerate(sizes):
        rows = rows + in_range(indices[..., axis], size, math.prod(sizes[axis + 1 :]))
    return reshape(x, count, *x.shape[depth:]), rows


def points(s: Sampler, sizes: Sequence[int], *shape: int) -> Any:
    return np.stack([s.indices(size, *shape) for size in sizes], axis=-1)


indexed(
    "GatherNd(params, indices): Gathers at the coordinates in the last axis of `indices`.",
    attrs={"batch_dims": 0},
    attr_docs=_BATCH_DIMS,
    normalize=as_integers,
    infer=lambda params, indices, batch_dims: Spec(
        points_shape(params.shape, indices, batch_dims), params.dtype
    ),
    decomposition=lambda params, indices, batch_dims: raw.Gather(
        *as_table(params, indices, batch_dims)
    ),
    samples=lambda s: [
        Sample(s.values(s.m, s.n), points(s, (s.m, s.n), s.m)),
        Sample(s.values(2, s.m, s.n), points(s, (s.m,), 2, s.m), batch_dims=1),
    ],
    flops=no_flops,
    bytes_moved=picked_bytes,
)


def _segment_sum_infer(data: Spec, ids: Spec, num_segments: Any) -> Spec:
    require_integers(ids, "segment_ids")
    return _scatter_infer(data, Spec(ids.shape, dtypes.int64), num_segments)


def segment_rows(segment_ids: Tensor, num_segments: int) -> Any:
    """Each id plus 1. Row 0 takes the values that are dropped. An id past the end is an error."""
    ids = as_index(segment_ids)
    kept = ids >= 0
    rows = in_range(raw.SelectV2(kept, ids, 0), max(num_segments, 1))
    return raw.SelectV2(kept, rows + 1, 0)


def _segment_sum(data: Tensor, segment_ids: Tensor, num_segments: int) -> Any:
    rows = segment_rows(segment_ids, num_segments)
    return raw.ScatterAddRows(data, rows, rows=num_segments + 1)[1:]


indexed(
    "UnsortedSegmentSum(data, segment_ids): Sums the rows of each segment. Rows with a negative "
    "id are dropped.",
    attrs={"num_segments": REQUIRED},
    attr_docs={"num_segments": "int: the size of the result's first axis."},
    normalize=as_integers,
    dtypes=NUMERIC,
    own_dtype=["segment_ids"],
    infer=_segment_sum_infer,
    decomposition=_segment_sum,
    samples=lambda s: [Sample(s.values(s.m, s.n), s.indices(4, s.m) - 1, num_segments=3)],
)


def _one_hot_attrs(
    indices: Spec, on_value: Spec, off_value: Spec, depth: Any, axis: Any
) -> dict[str, Any]:
    require_integers(indices)
    require(on_value.shape == off_value.shape == (), "on_value and off_value must be scalars.")
    return {
        "depth": as_shape(as_int(depth, "depth"))[0],
        "axis": as_axis(axis, len(indices.shape) + 1),
    }


def _one_hot(indices: Tensor, on_value: Tensor, off_value: Tensor, depth: int, axis: int) -> Any:
    indices = as_index(indices)
    classes = reshape(
        cast(raw.Iota(size=depth), indices.dtype), depth, *[1] * (indices.ndim - axis)
    )
    return raw.SelectV2(raw.ExpandDims(indices, axis=axis) == classes, on_value, off_value)


indexed(
    "OneHot(indices, on_value, off_value): `on_value` at each index along a new axis. An index "
    "out of range gives only `off_value`.",
    attrs={"depth": REQUIRED, "axis": -1},
    attr_docs={**attributes.NEW_AXIS, "depth": "int: the size of the new axis."},
    normalize=_one_hot_attrs,
    infer=lambda indices, on, off, depth, axis: Spec(
        (*indices.shape[:axis], depth, *indices.shape[axis:]), on.dtype
    ),
    decomposition=_one_hot,
    samples=lambda s: [
        Sample(s.indices(s.n, s.m), s.values(), s.values(), depth=s.n),
        Sample(s.indices(5, s.m, 2) - 1, s.values(), s.values(), depth=3, axis=1),
    ],
)


def _true_positions(mask: Tensor) -> Any:
    """The flat positions of the true elements. Only their count is read from the device."""
    flat = reshape(mask, math.prod(mask.shape))
    ones = cast(flat, dtypes.int32)
    count = int(raw.Sum(ones))
    places = raw.SelectV2(flat, raw.Cumsum(ones, exclusive=True), count)
    return raw.ScatterAddRows(raw.Iota(size=len(flat)), places, rows=count + 1)[:count]


def _mask_infer(tensor: Spec, mask: Spec) -> Spec:
    require_dtype(mask, [dtypes.bool], "the mask")
    rank = len(mask.shape)
    require(tensor.shape[:rank] == mask.shape, "the tensor's shape must start with the mask's.")
    open_shape: Any = (None, *tensor.shape[rank:])
    return Spec(open_shape, tensor.dtype)


def _mask_gradient(op: Record, g: Tensor) -> Any:
    tensor, mask = op.inputs
    rows = raw.ScatterAddRows(g, _true_positions(mask), rows=math.prod(mask.shape))
    return reshape(rows, *tensor.shape), None


indexed(
    "BooleanMask(tensor, mask): `tensor[mask]`: the entries where the mask is true.",
    own_dtype=["mask"],
    data_dependent=True,
    infer=_mask_infer,
    decomposition=lambda tensor, mask: raw.Gather(
        reshape(tensor, math.prod(mask.shape), *tensor.shape[mask.ndim :]), _true_positions(mask)
    ),
    gradient=_mask_gradient,
    reads=["mask"],
    samples=lambda s: [
        Sample(s.values(s.m, s.n), s.mask(s.m, s.n)),
        Sample(s.values(s.m, s.n), s.mask(s.m)),
    ],
)


def _coordinates(condition: Tensor) -> Tensor:
    is_true = condition != 0 if condition.dtype.is_complex else cast(condition, dtypes.bool)
    flat = reshape(_true_positions(is_true), -1, 1)
    shape = [max(size, 1) for size in condition.shape]
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return cast(flat // strides % shape, dtypes.int64)


define(
    "Where(condition): The coordinates of the nonzero elements, a row each.",
    dtypes=BUT_STRINGS,
    data_dependent=True,
    infer=lambda condition: Spec((None, len(condition.shape)), dtypes.int64),  # type: ignore[arg-type]
    decomposition=_coordinates,
    differentiable=False,
)

"""Sorting and searching. Equal elements always keep their order, and NaN counts as the largest."""

from typing import Any, NamedTuple

from plugrad._api.arrays import gather
from plugrad._api.creation import cast
from plugrad._api.indices import index_dtype
from plugrad_core.extend import Tensor, as_axis, as_int, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.types.errors import InvalidArgumentError
from plugrad_ops.tensors import move_axis


class TopKV2(NamedTuple):
    """What `top_k` returns."""

    values: Tensor
    indices: Tensor


class Unique(NamedTuple):
    """What `unique` returns."""

    y: Tensor
    idx: Tensor


class UniqueWithCounts(NamedTuple):
    """What `unique_with_counts` returns."""

    y: Tensor
    idx: Tensor
    count: Tensor  # type: ignore[assignment]


def _order(values: Any, axis: Any, direction: str) -> tuple[Tensor, Tensor, int]:
    """The values with `axis` last, the positions that sort them, and where that axis was."""
    if direction not in ("ASCENDING", "DESCENDING"):
        raise InvalidArgumentError(f'direction is "ASCENDING" or "DESCENDING", not {direction!r}.')
    x = conversion.convert(values)
    axis = as_axis(axis, x.ndim)
    rows = move_axis(x, axis, x.ndim - 1)
    return rows, raw.ArgSort(rows, descending=direction == "DESCENDING"), axis


def sort(
    values: Any, axis: Any = -1, direction: str = "ASCENDING", name: str | None = None
) -> Tensor:
    """`values` in order along `axis`. NaN counts as the largest."""
    rows, order, axis = _order(values, axis, direction)
    last = rows.ndim - 1
    return move_axis(gather(rows, order, batch_dims=last), last, axis)


def argsort(
    values: Any,
    axis: Any = -1,
    direction: str = "ASCENDING",
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """The int32 positions that `sort` takes its elements from. The sort is always stable."""
    _, order, axis = _order(values, axis, direction)
    return move_axis(order, order.ndim - 1, axis)


def top_k(
    input: Any,
    k: Any = 1,
    sorted: bool = True,
    index_type: Any = dtypes.int32,
    name: str | None = None,
) -> TopKV2:
    """The `k` largest along the last axis, largest first: `(values, indices)`.

    Of equal elements the earlier comes first. NaN counts as the largest.
    """
    dtype, x = index_dtype(index_type, "top_k: index_type"), conversion.convert(input)
    order = raw.ArgSort(x, k=as_int(k, "k"), descending=True)
    return TopKV2(gather(x, order, batch_dims=x.ndim - 1), cast(order, dtype))


def searchsorted(
    sorted_sequence: Any,
    values: Any,
    side: str = "left",
    out_type: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Where each value goes in an ascending sequence: to the `side` of those equal to it.

    The axes before the last are a batch. One sequence alone serves values of any shape. NaN counts
    as the largest.
    """
    if side not in ("left", "right"):
        raise InvalidArgumentError(f'searchsorted: side is "left" or "right", not {side!r}.')
    dtype = index_dtype(out_type, "searchsorted: out_type")
    return cast(raw.SearchSorted(sorted_sequence, values, right=side == "right"), dtype)


def unique(x: Any, out_idx: Any = dtypes.int32, name: str | None = None) -> Unique:
    """The distinct elements `y` of a vector in order of appearance, and `idx` with `y[idx] == x`.

    No NaN equals another. The gradient goes to each element's first appearance.
    """
    dtype, x = index_dtype(out_idx, "unique: out_idx"), conversion.convert(x)
    firsts, numbers = raw.ArgUnique(x)
    return Unique(gather(x, firsts), cast(numbers, dtype))


def unique_with_counts(
    x: Any, out_idx: Any = dtypes.int32, name: str | None = None
) -> UniqueWithCounts:
    """Like `unique`, and the `count` of each distinct element."""
    y, idx = unique(x, out_idx)
    return UniqueWithCounts(y, idx, raw.ScatterAddRows(raw.OnesLike(idx), idx, rows=len(y)))

"""Reductions over segments."""

# mypy: disable-error-code="no-any-return"
from collections.abc import Callable
from typing import Any

import numpy as np

from plugrad._api.arguments import on_device_of
from plugrad._api.creation import cast
from plugrad._api.indices import as_indices
from plugrad._api.truncation import truncatediv
from plugrad_core.extend import Tensor, as_int, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.types.errors import InvalidArgumentError, OutOfRangeError
from plugrad_ops.indexing import segment_rows
from plugrad_ops.precision import at_least_float32
from plugrad_ops.scatters import min_rows
from plugrad_ops.tensors import filled, reshape

Reduction = Callable[[Tensor, Tensor, int], Tensor]
"""Takes the data, the segment of each of its rows, and the number of segments."""


def _sorted(reduce: Reduction, data: Any, segment_ids: Any) -> Tensor:
    with on_device_of(data, segment_ids):
        x, ids = conversion.convert(data), as_indices(segment_ids, "segment_ids")
        if ids.ndim != 1 or x.shape[:1] != ids.shape:
            raise InvalidArgumentError(
                f"segment_ids needs an id for each row of shape {x.shape}, and has {ids.shape}."
            )
        values = ids.numpy()
        if (lowest := values.min(initial=0)) < 0:
            raise OutOfRangeError(f"A sorted segment's id cannot be negative, as {lowest} is.")
        if (np.diff(values) < 0).any():
            raise InvalidArgumentError(
                "segment_ids must ascend. The unsorted_segment functions take any order."
            )
        return reduce(x, ids, int(values.max(initial=-1)) + 1)


def _unsorted(reduce: Reduction, data: Any, segment_ids: Any, num_segments: Any) -> Tensor:
    count = as_int(num_segments, "num_segments")
    with on_device_of(data, segment_ids):
        x, ids = conversion.convert(data), as_indices(segment_ids, "segment_ids")
        if x.shape[: ids.ndim] != ids.shape or count < 0:
            raise InvalidArgumentError(
                f"The data's shape {x.shape} must start with that of segment_ids, {ids.shape}, and "
                f"num_segments, {count}, cannot be negative."
            )
        if reduce is _prod:  # A NaN among the dropped rows would reach the others' gradients.
            x = raw.SelectV2(reshape(ids >= 0, *ids.shape, *[1] * (x.ndim - ids.ndim)), x, 1)
        return reduce(x, segment_rows(ids, count), count + 1)[1:]


def _sum(x: Tensor, ids: Tensor, count: int) -> Tensor:
    return raw.ScatterAddRows(x, ids, rows=count)


def _prod(x: Tensor, ids: Tensor, count: int) -> Tensor:
    return raw.ScatterMulRows(x, ids, rows=count)


def _sizes(x: Tensor, ids: Tensor, count: int) -> Tensor:
    """The number of rows in each segment, in a shape that broadcasts against the result."""
    sizes = _sum(filled(1, ids.shape, dtypes.int32), ids, count)
    return reshape(sizes, count, *[1] * (x.ndim - ids.ndim))


def _mean(x: Tensor, ids: Tensor, count: int) -> Tensor:
    is_whole = x.dtype.is_integer
    is_narrow = is_whole and x.dtype.size < dtypes.int64.size
    total = _sum(cast(x, dtypes.int64) if is_narrow else at_least_float32(x), ids, count)
    sizes = cast(raw.Maximum(_sizes(x, ids, count), 1), total.dtype)
    return cast(truncatediv(total, sizes) if is_whole else total / sizes, x.dtype)


def _true_mean(x: Tensor, ids: Tensor, count: int) -> Tensor:
    """Integers become the floats that `/` makes of them."""
    floating = dtypes.float32 if x.dtype.size < dtypes.int32.size else dtypes.float64
    return _mean(cast(x, floating) if x.dtype.is_integer else x, ids, count)


def _extreme(largest: bool, empty: float | None = None) -> Reduction:
    """An `empty` segment is by default the finite value that loses to all others."""

    def reduce(x: Tensor, ids: Tensor, count: int) -> Tensor:
        found = raw.ScatterMaxRows(x, ids, rows=count) if largest else min_rows(x, ids, count)
        limit = x.dtype.min if largest else x.dtype.max
        return raw.SelectV2(_sizes(x, ids, count) > 0, found, limit if empty is None else empty)

    return reduce


def segment_sum(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """The sum of the rows of each segment, for ids that ascend. An empty segment gives 0.

    The number of segments depends on the ids, which are read. In a `function` whose ids vary, use
    the `unsorted_segment` functions.
    """
    return _sorted(_sum, data, segment_ids)


def segment_mean(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """The mean of each segment, as for `segment_sum`. That of integers drops the fraction."""
    return _sorted(_mean, data, segment_ids)


def segment_prod(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """The product of each segment, as for `segment_sum`. An empty segment gives 1."""
    return _sorted(_prod, data, segment_ids)


def segment_max(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """The maximum of each segment, as for `segment_sum`. Ties share the gradient equally."""
    return _sorted(_extreme(True, 0), data, segment_ids)


def segment_min(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    """The minimum of each segment, as for `segment_sum`. Ties share the gradient equally."""
    return _sorted(_extreme(False, 0), data, segment_ids)


def unsorted_segment_mean(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """The mean of the rows of each segment, as floats, and 0 for an empty one.

    Rows with a negative id are dropped.
    """
    return _unsorted(_true_mean, data, segment_ids, num_segments)


def unsorted_segment_prod(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """The product of the rows of each segment. Rows with a negative id are dropped."""
    return _unsorted(_prod, data, segment_ids, num_segments)


def unsorted_segment_max(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """The maximum of the rows of each segment, and `dtype.min` for an empty one.

    Rows with a negative id are dropped. Ties share the gradient equally.
    """
    return _unsorted(_extreme(True), data, segment_ids, num_segments)


def unsorted_segment_min(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """The minimum of the rows of each segment, and `dtype.max` for an empty one.

    Rows with a negative id are dropped. Ties share the gradient equally.
    """
    return _unsorted(_extreme(False), data, segment_ids, num_segments)

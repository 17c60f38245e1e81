"""Dealing a tensor out into parts, and putting it together again."""

# mypy: disable-error-code="no-any-return"
from typing import Any

import numpy as np

from plugrad._api.arguments import at_least, listed, on_device_of
from plugrad._api.creation import cast, zeros
from plugrad._api.indices import as_indices, covering_size
from plugrad_core.extend import Tensor, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.host import registry
from plugrad_core.types.errors import InvalidArgumentError
from plugrad_ops.indexing import in_range
from plugrad_ops.tensors import reshape


def _as_rows(data: Tensor, indices: Tensor, function: str) -> Tensor:
    """`data` with the axes that `indices` covers merged into one."""
    if data.shape[: indices.ndim] != indices.shape:
        raise InvalidArgumentError(
            f"{function}: the data's shape {data.shape} must start with the indices' "
            f"{indices.shape}."
        )
    return reshape(data, indices.size, *data.shape[indices.ndim :])


def dynamic_partition(
    data: Any, partitions: Any, num_partitions: int, name: str | None = None
) -> list[Tensor]:
    """The slices of `data` dealt out, in order, to the parts that `partitions` names for them.

    The parts' sizes depend on the values of `partitions`, which are read.
    """
    count = at_least(1, num_partitions, "dynamic_partition: num_partitions")
    with on_device_of(data, partitions):
        ids = as_indices(partitions, "partitions")
        rows = _as_rows(conversion.convert(data), ids, "dynamic_partition")
        parts = np.ravel(in_range(ids, count).numpy())
        ordered = raw.Gather(rows, np.argsort(parts, kind="stable").astype(np.int32))
        return raw.SplitV(ordered, size_splits=np.bincount(parts, minlength=count).tolist())


def dynamic_stitch(indices: Any, data: Any, name: str | None = None) -> Tensor:
    """One tensor in which row `indices[m][i]` is `data[m][i]`. It undoes `dynamic_partition`.

    Of several slices for one row the last stays, and a row with none is zero. The number of rows
    depends on the indices, which are read.
    """
    indices, data = listed(indices), listed(data)
    if not data or len(indices) != len(data):
        raise InvalidArgumentError(
            "dynamic_stitch takes as many tensors of indices as of data, and at least one, not "
            f"{len(indices)} and {len(data)}."
        )
    with on_device_of(*data, *indices):
        places = [cast(as_indices(each, "indices"), dtypes.int64) for each in indices]
        pairs = zip(
            conversion.operands(registry.current().op("ConcatV2"), data), places, strict=True
        )
        rows = raw.ConcatV2(*(_as_rows(*pair, "dynamic_stitch") for pair in pairs), axis=0)
        points = raw.ConcatV2(*(reshape(each, each.size, 1) for each in places), axis=0)
        blank = zeros((covering_size(*places), *rows.shape[1:]), rows.dtype)
        return raw.TensorScatterUpdate(blank, points, rows)

"""Sorting and searching. The ops give positions, and gathering at those is differentiated."""

import math
from typing import Any

import numpy as np

from plugrad_core.extend import Sample, Sampler, Spec, Tensor, as_int, dtypes
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.batching import all_batched
from plugrad_ops.define import EVERY_DTYPE, REAL, as_flags, define, require
from plugrad_ops.tensors import filled, reshape


def _attrs(values: Spec, k: Any, descending: Any) -> dict[str, Any]:
    require(values.shape, "a scalar has no axis to sort.")
    size = values.shape[-1]
    k = size if k is None else as_int(k, "k")
    require(0 <= k <= size, f"k must lie between 0 and the {size} of the last axis, not {k}.")
    require(size <= dtypes.int32.max, f"{size} elements are too many for int32.")
    return {"k": k, "descending": bool(descending)}


define(
    "ArgSort(values): The positions of the first `k` elements in order along the last axis, by "
    "default of all. Equal elements keep their order, and NaN is the largest.",
    attrs={"k": None, "descending": False},
    attr_docs={
        "k": "int: from 0 to the size of the last axis.",
        "descending": "bool: the largest comes first.",
    },
    dtypes=REAL,
    normalize=_attrs,
    infer=lambda values, k, descending: Spec((*values.shape[:-1], k), dtypes.int32),
    differentiable=False,
    on_host=True,
    batch=lambda inputs, batched, **attrs: raw.ArgSort(*inputs, **attrs),
    samples=lambda s: [
        Sample(s.values(s.m, s.n)),
        Sample(s.values(s.n), descending=True),
        Sample(s.values(2, s.m, s.n), k=min(s.n, 2), descending=True),
    ],
)


def _search_infer(sorted_sequence: Spec, values: Spec, right: bool) -> Spec:
    require(sorted_sequence.shape, "a scalar is no sequence.")
    *batch, size = sorted_sequence.shape
    require(
        not batch or (values.shape and [*values.shape[:-1]] == batch),
        "the sequences and the values must agree in all axes but the last.",
    )
    require(size <= dtypes.int32.max, f"{size} elements are too many for int32.")
    return Spec(values.shape, dtypes.int32)


def _precedes(x: Tensor, y: Tensor) -> Any:
    return (x < y) | (raw.IsNan(y) & (x == x)) if x.dtype.is_floating else x < y


def _search(sorted_sequence: Tensor, values: Tensor, right: bool) -> Any:
    """A binary search, which finds one bit of all the positions in each round."""
    *batch, size = sorted_sequence.shape
    table = reshape(sorted_sequence, math.prod(batch) * size)
    before_start = reshape(raw.Iota(size=math.prod(batch)) * size - 1, *batch, *[1] * bool(batch))
    found = filled(0, values.shape, dtypes.int32)
    for power in reversed(range(size.bit_length())):
        tried = raw.Minimum(found + (1 << power), size)
        last = raw.Gather(table, before_start + tried)
        passes = ~_precedes(values, last) if right else _precedes(last, values)
        found = raw.SelectV2(passes, tried, found)
    return found


def _search_batch(inputs: list[Tensor], batched: list[bool], right: bool) -> Any:
    if inputs[0].ndim == 1 and not batched[0]:
        return raw.SearchSorted(*inputs, right=right)
    sequences, values = all_batched(inputs, batched)
    leading = sequences.shape[:-1]
    rows = reshape(values, *leading, math.prod(values.shape[len(leading) :]))
    return reshape(raw.SearchSorted(sequences, rows, right=right), *values.shape)


def _search_samples(s: Sampler) -> list[Sample]:
    rows = s.values(s.m, s.n)
    rows = np.take_along_axis(
        rows, np.argsort(rows.astype(float) if s.dtype.is_floating else rows), -1
    )
    return [
        Sample(rows, s.values(s.m, 2)),
        Sample(rows, rows[:, ::-1], right=True),
        *[Sample(row, s.values(s.m, s.n)) for row in rows[:1]],
    ]


define(
    "SearchSorted(sorted_sequence, values): How many of a sequence lie below each value, or with "
    "`right` not above it. NaN is the largest. The axes before the last are a batch.",
    attrs={"right": False},
    attr_docs={"right": "bool: equal elements count too."},
    dtypes=REAL,
    normalize=as_flags,
    infer=_search_infer,
    decomposition=_search,
    differentiable=False,
    batch=_search_batch,
    samples=_search_samples,
)


def _distinct_infer(x: Spec) -> list[Spec]:
    require(len(x.shape) == 1, "it takes a vector.")
    open_shape: Any = (None,)
    return [Spec(open_shape, dtypes.int32), Spec(x.shape, dtypes.int32)]


define(
    "ArgUnique(x): The position at which each distinct element first appears, in order, and for "
    "each element the number of its own among those. No NaN equals another.",
    dtypes=EVERY_DTYPE,
    data_dependent=True,
    infer=_distinct_infer,
    differentiable=False,
    on_host=True,
    samples=lambda s: [Sample(np.tile(s.values(s.m, s.n), 2).ravel())],
)

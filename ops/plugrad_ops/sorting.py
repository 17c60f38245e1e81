"""Sorting. The op gives positions, and gathering at those is what is differentiated."""

from typing import Any

from plugrad_core.extend import Sample, Spec, as_int, dtypes
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import REAL, define, require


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

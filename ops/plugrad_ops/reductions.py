"""Reductions over axes."""

import math
from collections.abc import Sequence
from typing import Any

from plugrad_core.extend import Record, Sample, Sampler, Spec, Tensor, as_axes, as_axis, dtypes
from plugrad_core.extend import raw_ops as raw
from plugrad_ops import attributes
from plugrad_ops.batching import batch_along_axis
from plugrad_ops.define import INDEX_DTYPES, NUMERIC, REAL, define, require, require_dtype
from plugrad_ops.measures import per_element
from plugrad_ops.precision import in_float32
from plugrad_ops.shapes import reduced_shape, with_size
from plugrad_ops.tensors import cast, filled, narrow, reshape

Axes = tuple[int, ...]


def _samples(s: Sampler, low: float = -2.0, high: float = 2.0) -> list[Sample]:
    calls: list[tuple[Axes, dict[str, Any]]] = [
        ((s.m, s.n), {"axis": -1}),
        ((s.m, s.n), {}),
        ((s.m, s.n), {"axis": 0, "keep_dims": True}),
        ((s.m, 2, s.n), {"axis": (0, 2)}),
        ((), {}),
        ((2, s.n), {"axis": ()}),
    ]
    return [Sample(s.values(*shape, low=low, high=high), **attrs) for shape, attrs in calls]


def reduction(name: str, doc: str, **fields: Any) -> None:
    """Register a reduction. Its kernels and rule see `axis` as a sorted tuple."""
    fields = {"dtypes": REAL, "samples": _samples, **fields}
    define(
        f"{name}(input): {doc}",
        family="reduction",
        attrs={"axis": None, "keep_dims": False},
        attr_docs={**attributes.AXES, "keep_dims": "bool: the reduced axes stay, with size 1."},
        normalize=lambda x, axis, keep_dims: {
            "axis": as_axes(axis, len(x.shape)),
            "keep_dims": bool(keep_dims),
        },
        **fields,
    )


def _broadcastable(reduced: Tensor, op: Record) -> Tensor:
    """A tensor shaped like the output, in a shape that broadcasts against the input."""
    axis = op.get_attr("axis")
    if not axis or axis[-1] == len(axis) - 1:  # Leading axes need no placeholders.
        return reduced
    return reshape(reduced, *reduced_shape(op.inputs[0].shape, axis))


def _sum_gradient(op: Record, g: Tensor) -> Any:
    return raw.BroadcastTo(_broadcastable(g, op), shape=tuple(op.inputs[0].shape))


def _count(shape: Sequence[int], axis: Axes) -> int:
    return math.prod([shape[i] for i in axis])


def _mean(x: Tensor, axis: Axes, keep_dims: bool) -> Any:
    count = _count(x.shape, axis)
    if not x.dtype.is_integer:
        return raw.Sum(x, axis=axis, keep_dims=keep_dims) / count
    if x.dtype is dtypes.uint64:
        return raw.Sum(x, axis=axis, keep_dims=keep_dims) // max(count, 1)
    total = raw.Sum(cast(x, dtypes.int64), axis=axis, keep_dims=keep_dims)
    return cast(raw.Sign(total) * (abs(total) // max(count, 1)), x.dtype)


def _mean_gradient(op: Record, g: Tensor) -> Any:
    count = max(_count(op.inputs[0].shape, op.get_attr("axis")), 1)
    return _sum_gradient(op, in_float32(lambda wide: wide / count)(g))  # A count overflows float16.


def _extreme_gradient(op: Record, g: Tensor) -> Any:
    """Tied elements share the gradient equally. If one is NaN, so are all their gradients."""
    hit = op.inputs[0] == _broadcastable(op.outputs[0], op)
    ties = raw.Sum(cast(hit, dtypes.int32), axis=op.get_attr("axis"), keep_dims=True)
    share = in_float32(lambda wide: wide / cast(ties, wide.dtype))(_broadcastable(g, op))
    return raw.SelectV2(hit, share, raw.SelectV2(ties == 0, math.nan, raw.ZerosLike(share)))


def _min(x: Tensor, **attrs: Any) -> Any:
    if x.dtype.is_floating:
        return -raw.Max(-x, **attrs)
    mirror = int(x.dtype.min) + int(x.dtype.max)  # Reverses the order without an overflow.
    return mirror - raw.Max(mirror - x, **attrs)


def _as_rows(x: Tensor, axis: Axes) -> tuple[Tensor, list[int]]:
    """A matrix with the reduced axes merged into its first, and the order that they were put in."""
    others = [i for i in range(x.ndim) if i not in axis]
    order = [*axis, *others]
    rows, columns = _count(x.shape, axis), _count(x.shape, tuple(others))
    return reshape(raw.Transpose(x, perm=order), rows, columns), order


def _prod(x: Tensor, axis: Axes, keep_dims: bool) -> Any:
    rows, _ = _as_rows(x, axis)
    while len(rows) != 1:
        if len(rows) % 2 or not len(rows):
            rows = raw.ConcatV2(rows, filled(1, (1, rows.shape[1]), x.dtype), axis=0)
        if half := len(rows) // 2:
            rows = narrow(rows, 0, None, half) * narrow(rows, 0, half, None)
    return reshape(rows, *reduced_shape(x.shape, axis, keep_dims))


def _prod_gradient(op: Record, g: Tensor) -> Any:
    """The product of the others, without a division, so that zeros are no trouble."""
    (x,) = op.inputs
    rows, order = _as_rows(x, op.get_attr("axis"))
    others = raw.Cumprod(rows, exclusive=True) * raw.Cumprod(rows, exclusive=True, reverse=True)
    others = reshape(others, *(x.shape[i] for i in order))
    return _broadcastable(g, op) * raw.Transpose(
        others, perm=[order.index(i) for i in range(x.ndim)]
    )


def _near_one(s: Sampler) -> list[Sample]:
    """Factors whose product stays in range, however many there are."""
    spread = min(0.8, 4 / max(s.m * s.n, 1)) if s.dtype.is_differentiable else 0.5
    return _samples(s, 1 - spread, 1 + spread)


reduction(
    "Sum",
    "The sum. Half precision is summed in float32.",
    dtypes=NUMERIC,
    gradient=_sum_gradient,
    primitive=True,
)
reduction(
    "Mean",
    "The mean. That of integers drops the fraction.",
    dtypes=NUMERIC,
    decomposition=in_float32(_mean),
    gradient=_mean_gradient,
)
reduction(
    "Max",
    "The maximum: NaN if there is one, and the lowest value if there is no element.",
    gradient=_extreme_gradient,
    reads=["input", "outputs"],
    primitive=True,
)
reduction(
    "Min",
    "The minimum.",
    decomposition=_min,
    gradient=_extreme_gradient,
    reads=["input", "outputs"],
)
reduction(
    "Prod",
    "The product.",
    dtypes=NUMERIC,
    decomposition=in_float32(_prod),
    gradient=_prod_gradient,
    wide=True,
    holomorphic=True,
    reads=["input"],
    samples=_near_one,
)
reduction(
    "Any",
    "Whether any element is true.",
    dtypes=[dtypes.bool],
    decomposition=lambda x, **attrs: raw.Max(cast(x, dtypes.int32), **attrs) > 0,
    differentiable=False,
)
reduction(
    "All",
    "Whether all elements are true.",
    dtypes=[dtypes.bool],
    decomposition=lambda x, **attrs: ~raw.Any(~x, **attrs),
    differentiable=False,
)


def _arg_extreme_infer(x: Spec, axis: int, output_type: dtypes.DType) -> Spec:
    require(x.shape[axis], f"axis {axis} is empty, so no element is the answer.")
    output = Spec(with_size(x.shape, axis), output_type)
    require_dtype(output, INDEX_DTYPES, "output_type")
    return output


def _arg_extreme(name: str, doc: str) -> None:
    def formula(x: Tensor, axis: int, output_type: dtypes.DType) -> Tensor:
        x = cast(x, dtypes.int32) if x.dtype.is_bool else x
        size = x.shape[axis]
        places = reshape(raw.Iota(size=size), size, *[1] * (x.ndim - 1 - axis))
        extreme = getattr(raw, name.removeprefix("Arg"))
        hit = (x == extreme(x, axis=axis, keep_dims=True)) | (x != x)
        return cast(raw.Min(raw.SelectV2(hit, places, size), axis=axis), output_type)

    define(
        f"{name}(input): {doc}",
        attrs={"axis": 0, "output_type": dtypes.int64},
        attr_docs={**attributes.AXIS, "output_type": "DType: that of the result, an integer."},
        dtypes=[dtypes.bool, *REAL],
        normalize=lambda x, axis, output_type: {
            "axis": as_axis(axis, len(x.shape)),
            "output_type": dtypes.as_dtype(output_type),
        },
        infer=_arg_extreme_infer,
        decomposition=formula,
        differentiable=False,
        flops=per_element(1),
        sizes={"imagenet": (256, 1000)},
        batch=batch_along_axis(name),
        samples=lambda s: [
            Sample(s.values(s.m, s.n), axis=-1, output_type=dtypes.int32),
            Sample(s.values(s.m, 2, s.n)),
        ],
    )


_arg_extreme("ArgMax", "The index of the first maximum, or of the first NaN.")
_arg_extreme("ArgMin", "The index of the first minimum, or of the first NaN.")

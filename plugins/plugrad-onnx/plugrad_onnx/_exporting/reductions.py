"""Exporters of reductions, running sums, sorting and matrix products."""

import math
from functools import partial
from typing import Any

import plugrad as pg
from plugrad.extend import Spec
from plugrad_onnx._exporting.builder import Builder, Value
from plugrad_onnx._exporting.table import FLOAT32, computes

Axes = tuple[int, ...]
_FLOATS = (pg.float32, pg.float64)


def reduce(b: Builder, op_type: str, x: Value, axis: Axes, keep_dims: bool = False) -> Value:
    return b.op(op_type, x, axis, keepdims=int(keep_dims)) if axis else x


def _running(b: Builder, op_type: str, x: Value, axis: int, exclusive: bool, reverse: bool) -> Any:
    """The result of adding or multiplying all rows along an axis, and the running results."""
    row = Spec((*x.shape[:axis], *x.shape[axis + 1 :]), x.dtype)
    with b.body([row, row]) as body:
        after = b.op(op_type, *body.inputs)
        after.shape = row.shape
        body.outputs = [after, body.inputs[0] if exclusive else after]
    sides = {f"scan_{side}_axes": [axis] for side in ("input", "output")}
    sides |= {f"scan_{side}_directions": [int(reverse)] for side in ("input", "output")}
    start = b.full(int(op_type == "Mul"), row.shape, x.dtype)
    how: Any = {"body": body, "num_scan_inputs": 1, **sides}
    return b.node("Scan", start, x, dtypes=[x.dtype] * 2, **how)


def _total(b: Builder, x: Value, axis: Axes, keep_dims: bool, unit: int) -> Value:
    """onnxruntime reduces integers in float64, so those take the last of their running results."""
    (result,) = b.results
    if 0 in x.shape:
        return b.full(unit, result.shape, x.dtype)
    if x.dtype.is_floating or not axis:
        return reduce(b, "ReduceProd" if unit else "ReduceSum", x, axis, keep_dims)
    order = [*axis, *(i for i in range(len(x.shape)) if i not in axis)]
    shape = math.prod(x.shape[i] for i in axis), *result.shape
    rows = b.reshape(b.transpose(x, order), shape)
    rows.shape = shape
    if unit:
        return _running(b, "Mul", rows, 0, False, False)[0]  # type: ignore[no-any-return]
    return b.op("Gather", b.op("CumSum", rows, 0), -1)


computes("Sum")(partial(_total, unit=0))
computes("Prod")(partial(_total, unit=1))
computes("Mean", _FLOATS)(
    lambda b, x, **how: NotImplemented if 0 in x.shape else reduce(b, "ReduceMean", x, **how)
)
computes("Cumprod")(lambda b, x, **how: _running(b, "Mul", x, **how)[1])
computes("Cumsum")(
    lambda b, x, axis, exclusive, reverse: b.op(
        "CumSum", x, axis, exclusive=int(exclusive), reverse=int(reverse)
    )
)


def _extreme(b: Builder, x: Value, axis: Axes, keep_dims: bool, is_max: bool) -> Value:
    """onnxruntime passes over a NaN, so the sum of those is added."""
    (result,) = b.results
    if 0 in x.shape:
        limits = pg.int64 if result.dtype is pg.uint64 else result.dtype
        ends = (limits.max, limits.min) if limits.is_integer else (math.inf, -math.inf)
        return b.full(ends[is_max], result.shape, x.dtype)
    y = reduce(b, "ReduceMax" if is_max else "ReduceMin", x, axis, keep_dims)
    if x.dtype.is_floating:
        y += reduce(b, "ReduceSum", b.where(b.op("IsNaN", x), x, 0), axis, keep_dims)
    return y


computes("Max", uint64="orders")(partial(_extreme, is_max=True))
computes("Min", uint64="orders")(partial(_extreme, is_max=False))


def _position(op_type: str, b: Builder, x: Value, axis: int, output_type: Any) -> Value:
    place = b.op(op_type, b.cast(x, pg.int32) if x.dtype.is_bool else x, axis=axis, keepdims=0)
    if not x.dtype.is_floating:
        return place
    nans = b.cast(b.op("IsNaN", x), pg.uint8)
    first = b.op("ArgMax", nans, axis=axis, keepdims=0)
    return b.where(reduce(b, "ReduceMax", nans, (axis,)) > 0, first, place)


computes("ArgMax", uint64="orders")(partial(_position, "ArgMax"))
computes("ArgMin", uint64="orders")(partial(_position, "ArgMin"))


@computes("ArgSort", uint64="orders")
def _order(b: Builder, x: Value, k: int, descending: bool) -> Value:
    """TopK is stable. It has no place for NaN, so a second sort moves those to their end."""

    def top(keys: Value, count: int) -> Value:
        return b.node("TopK", keys, [count], largest=int(descending), dtypes=[None, None])[1]

    if not x.dtype.is_floating:
        return top(x, k)
    nans = b.op("IsNaN", x)
    order = top(b.where(nans, math.inf, x), x.shape[-1])
    flags = b.op("GatherElements", b.cast(nans, pg.int32), order, axis=-1)
    return b.op("GatherElements", order, top(flags, k), axis=-1)


@computes("MatMul")
def _product(b: Builder, x: Value, y: Value, transpose_a: bool, transpose_b: bool) -> Value:
    def flipped(z: Value) -> Value:
        *batch, rows, columns = range(len(z.shape))
        return b.transpose(z, [*batch, columns, rows])

    if 0 in x.shape:
        return b.full(0, b.results[0].shape, x.dtype)
    return b.op("MatMul", flipped(x) if transpose_a else x, flipped(y) if transpose_b else y)


@computes("Einsum", _FLOATS)
def _einsum(b: Builder, *inputs: Value, equation: str) -> Any:
    """The order in which plugrad contracts three or more operands depends on their sizes."""
    if len(inputs) < 3 or "." in equation or any(0 in x.shape for x in inputs):
        return NotImplemented
    return b.op("Einsum", *inputs, equation="".join(equation.split()))


computes("MatrixDeterminant", FLOAT32)(
    lambda b, x: b.op("Det", x) if x.shape[-1] else b.full(1, x.shape[:-2], x.dtype)
)


@computes("AdjustContrastv2")
def _contrast(b: Builder, images: Value, factor: Value) -> Value:
    mean = reduce(b, "ReduceMean", images, (-3, -2), keep_dims=True)
    return (images - mean) * b.cast(factor, images.dtype) + mean

"""Exporters of the ops that make, move, gather and scatter elements."""

import math
from functools import partial
from typing import Any

import plugrad as pg
from plugrad_onnx._exporting.builder import LARGEST, Builder, Value
from plugrad_onnx._exporting.table import computes, moves

Sizes = tuple[int, ...]

moves("Reshape")(Builder.reshape)
moves("Transpose")(Builder.transpose)
moves("BroadcastTo")(Builder.expand)
moves("ExpandDims")(lambda b, x, axis: b.op("Unsqueeze", x, [axis]))
moves("Squeeze")(lambda b, x, axis: b.op("Squeeze", x, axis) if axis else x)
moves("ConcatV2")(lambda b, *values, axis: b.op("Concat", *values, axis=axis))
moves("SplitV")(
    lambda b, x, size_splits, axis: b.node(
        "Split", x, size_splits, axis=axis, dtypes=[x.dtype] * len(size_splits)
    )
)
moves("Iota")(lambda b, size: b.op("Range", 0, b.constant(size, pg.int32), 1))
moves("Gather")(lambda b, x, indices: b.op("Gather", x, b.indices(indices)))
moves("GatherV2")(
    lambda b, x, indices, axis, batch_dims: (
        NotImplemented if batch_dims else b.op("Gather", x, b.indices(indices), axis=axis)
    )
)
moves("SetRow")(
    lambda b, x, index, row: b.op("ScatterND", x, b.reshape(b.indices(index), [1]), row)
)


@moves("StridedSlice")
def _slice(b: Builder, x: Value, begin: Sizes, end: Any, strides: Sizes) -> Value:
    ends = [-LARGEST if each is None else each for each in end]
    return b.op("Slice", x, begin, ends, [*range(len(begin))], strides) if begin else x


def pads(pairs: Any, leading: int = 0) -> list[int]:
    """ONNX lists all the amounts before, and then all those after. The `leading` axes get none."""
    return [pair[side] for side in (0, 1) for pair in [*[(0, 0)] * leading, *pairs]]


@computes("Pad")
def _pad(b: Builder, x: Value, paddings: Any) -> Value:
    return b.op("Pad", x, pads(paddings)) if paddings else x


@computes("StridedSliceGrad")
def _embed(b: Builder, dy: Value, shape: Sizes, begin: Sizes, end: Any, strides: Sizes) -> Any:
    if set(strides) != {1}:
        return NotImplemented
    places = zip(shape, begin, dy.shape, strict=True)
    return _pad(b, dy, [(start, size - start - length) for size, start, length in places])


def _scatter(b: Builder, updates: Value, indices: Value, rows: int, reduction: str) -> Value:
    """By ScatterElements, which unlike ScatterND takes repeated indices in order."""
    dtype, rest = b.results[0].dtype, updates.shape[len(indices.shape) :]
    shape = math.prod(indices.shape), *rest
    places = b.expand(b.reshape(b.indices(indices), [shape[0], *[1] * len(rest)]), shape)

    def scattered(values: Value, unit: Any, reduction: str) -> Value:
        start, values = b.full(unit, [rows, *rest], values.dtype), b.reshape(values, shape)
        return b.op("ScatterElements", start, places, values, reduction=reduction)

    if reduction != "max":
        return scattered(updates, int(reduction == "mul"), reduction)
    if dtype.is_integer:
        return scattered(updates, pg.int64.min if dtype is pg.uint64 else dtype.min, "max")
    nans = scattered(b.where(b.op("IsNaN", updates), updates, 0), 0, "add")
    return scattered(updates, -math.inf, "max") + nans


computes("ScatterAddRows")(partial(_scatter, reduction="add"))
computes("ScatterMulRows")(partial(_scatter, reduction="mul"))
computes("ScatterMaxRows", uint64="orders")(partial(_scatter, reduction="max"))

"""Exporters of the fused ops. ONNX has an image's channels before its places."""

import math
from typing import Any

import plugrad as pg
from plugrad_onnx._exporting.arrays import Sizes, pads
from plugrad_onnx._exporting.builder import Builder, Value
from plugrad_onnx._exporting.reductions import reduce
from plugrad_onnx._exporting.table import FLOAT32, computes, same

_HEADS_FIRST = (0, 2, 1, 3)


def _channels_first(b: Builder, x: Value) -> Value:
    *others, channels = range(len(x.shape))
    return b.transpose(x, [0, channels, *others[1:]])


def _channels_last(b: Builder, y: Value) -> Value:
    return b.transpose(y, [0, *range(2, len(b.results[0].shape)), 1])


def _filter(b: Builder, w: Value) -> Value:
    *taps, inputs, outputs = range(len(w.shape))
    return b.transpose(w, [outputs, inputs, *taps])


def _slide(
    b: Builder, op_type: str, *inputs: Value, image: Sizes, padding: Any, **attrs: Any
) -> Value:
    """Padding that is "SAME" for a stride changes with the image's size, which `pads` cannot."""
    totals = [
        (-size % stride) + taps - stride
        for size, taps, stride in zip(image, attrs["kernel_shape"], attrs["strides"], strict=True)
    ]
    halves = tuple((max(n, 0) // 2, max(n, 0) - max(n, 0) // 2) for n in totals)
    is_same = padding == halves and set(attrs.get("dilations", [1])) == {1}
    y = b.op(op_type, *inputs, **attrs)
    automatic = {"auto_pad": "SAME_UPPER"} if is_same else None
    b.bodies[-1].nodes[-1].choices = [{"pads": pads(padding)}, automatic]
    return y


@computes("Conv2D Conv3D", FLOAT32)
def _convolution(b: Builder, x: Value, w: Value, **geometry: Any) -> Any:
    if 0 in x.shape:
        return NotImplemented
    geometry |= {"kernel_shape": w.shape[:-2], "group": x.shape[-1] // w.shape[-2]}
    y = _slide(b, "Conv", _channels_first(b, x), _filter(b, w), image=x.shape[1:-1], **geometry)
    return _channels_last(b, y)


@computes("Conv2DBackpropInput Conv3DBackpropInput", FLOAT32)
def _for_input(b: Builder, w: Value, g: Value, input_sizes: Sizes, padding: Any, **way: Any) -> Any:
    """A Pad, with negative amounts where it crops, fits the whole transpose to the input."""
    if 0 in g.shape:
        return NotImplemented
    groups = input_sizes[-1] // w.shape[-2]
    whole = b.op("ConvTranspose", _channels_first(b, g), _filter(b, w), group=groups, **way)
    fit = []
    for i, (before, _) in enumerate(padding):
        size = (g.shape[i + 1] - 1) * way["strides"][i] + (w.shape[i] - 1) * way["dilations"][i] + 1
        fit.append((-before, input_sizes[i + 1] + before - size))
    return _channels_last(b, b.op("Pad", whole, pads(fit, 2)))


@computes("Conv2DBackpropFilter Conv3DBackpropFilter", FLOAT32)
def _for_filter(
    b: Builder, x: Value, g: Value, filter_sizes: Sizes, padding: Any, strides: Any, dilations: Any
) -> Any:
    """A convolution by `g`, in which the batch and a group's channels have changed places."""
    if 0 in (*x.shape, *g.shape):
        return NotImplemented
    (batch, *image, channels), (*taps, width, _) = x.shape, filter_sizes
    groups, places = channels // width, range(1, len(image) + 1)
    x = b.reshape(x, [batch, *image, groups, width])
    x = b.transpose(x, [len(image) + 2, len(image) + 1, 0, *places])
    x = b.op("Pad", b.reshape(x, [width, groups * batch, *image]), pads(padding, 2))
    g = b.transpose(g, [len(image) + 1, 0, *places])
    y = b.op("Conv", x, g, group=groups, strides=dilations, dilations=strides)
    axes = [i + 1 for i in places]
    return b.transpose(b.op("Slice", y, [0] * len(taps), taps, axes), [*axes, 0, 1])


def _pool(b: Builder, op_type: str, x: Value, image: Sizes, ksize: Sizes, **geometry: Any) -> Value:
    return _slide(b, op_type, x, image=image, kernel_shape=ksize, **geometry)


@computes("AvgPool AvgPool3D", FLOAT32)
def _average_pool(b: Builder, x: Value, **geometry: Any) -> Value:
    y = _pool(b, "AveragePool", _channels_first(b, x), x.shape[1:-1], **geometry)
    return _channels_last(b, y)


@computes("MaxPool MaxPool3D", FLOAT32)
def _max_pool(b: Builder, x: Value, **geometry: Any) -> Value:
    """onnxruntime passes over a NaN, and gives a finite number for -inf.

    So a second pool finds the windows with a NaN, marked 1, and those with only -inf, marked -1.
    """
    image, x = x.shape[1:-1], _channels_first(b, x)
    marks = b.cast(b.op("IsNaN", x), x.dtype) - b.cast(b.op("Equal", x, -math.inf), x.dtype)
    y, mark = (_pool(b, "MaxPool", each, image, **geometry) for each in (x, marks))
    return _channels_last(b, b.where(mark > 0, math.nan, b.where(mark < 0, -math.inf, y)))


computes("Softmax", FLOAT32)(same("Softmax"))
computes("LogSoftmax", FLOAT32)(same("LogSoftmax"))


@computes("SparseSoftmaxCrossEntropy", (pg.float32, pg.int32, pg.int64))
def _cross_entropy(b: Builder, logits: Value, labels: Value) -> Value:
    rows = math.prod(labels.shape)
    flat = b.reshape(logits, [rows, logits.shape[-1]]), b.reshape(b.indices(labels), [rows])
    return b.reshape(b.op("SoftmaxCrossEntropyLoss", *flat, reduction="none"), labels.shape)


@computes("LayerNorm", FLOAT32)
def _layer_norm(b: Builder, x: Value, *weights: Value, axis: Sizes, epsilon: float) -> Any:
    if 0 in x.shape or not axis or axis[0] != len(x.shape) - len(axis):
        return NotImplemented
    dtypes = [x.dtype] * 3
    return b.node("LayerNormalization", x, *weights, axis=axis[0], epsilon=epsilon, dtypes=dtypes)


@computes("BatchNorm", FLOAT32)
def _batch_norm(b: Builder, x: Value, *weights: Value, axis: int, epsilon: float) -> Any:
    if 0 in x.shape or len(x.shape) < 2:
        return NotImplemented
    others = tuple(i for i in range(len(x.shape)) if i != axis)
    mean = reduce(b, "ReduceMean", x, others, keep_dims=True)
    variance = reduce(b, "ReduceMean", (centered := x - mean) * centered, others)
    mean = b.op("Squeeze", mean, others) + reduce(b, "ReduceMean", centered, others)
    order = [others[0], axis, *others[1:]]
    y = b.op("BatchNormalization", b.transpose(x, order), *weights, mean, variance, epsilon=epsilon)
    y = b.transpose(y, map(order.index, range(len(order))))
    return y, mean, variance, 1 / b.op("Sqrt", variance + epsilon)


@computes("Attention", FLOAT32)
def _attention(b: Builder, *inputs: Value, is_causal: bool, scale: float) -> Any:
    """A query that sees no key gets zeros, which ONNX does not promise."""
    if b.opset < 23 or scale <= 0 or any(0 in x.shape for x in inputs):
        return NotImplemented  # ONNX takes the root of the scale.
    operands = [b.transpose(x, _HEADS_FIRST) for x in inputs[:3]]
    if len(inputs) == 3:
        y = b.op("Attention", *operands, is_causal=int(is_causal), scale=scale)
        return b.transpose(y, _HEADS_FIRST)
    mask, queries, keys = inputs[3], inputs[0].shape[1], inputs[1].shape[1]
    if mask.dtype.is_bool:
        mask = b.where(mask, b.constant(0, pg.float32), -math.inf)
    mask = b.expand(mask, [1, 1, queries, keys])
    if is_causal:
        mask = b.where(
            b.op("Trilu", b.full(True, [queries, keys], pg.bool), upper=0), mask, -math.inf
        )
    hidden = b.op("Equal", mask, -math.inf)
    is_blind = reduce(b, "ReduceMin", hidden, (3,), keep_dims=True)
    y = b.op("Attention", *operands, mask, scale=scale)
    return b.transpose(b.where(is_blind, 0, y), _HEADS_FIRST)

"""The softmax cross-entropies. The tape keeps only their inputs."""

from typing import Any

import numpy as np

from plugrad_core.extend import (
    FLOATS,
    Record,
    Sample,
    Sampler,
    Spec,
    Tensor,
    as_axis,
    broadcast_shapes,
    unbroadcast,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops import attributes
from plugrad_ops.define import INDEX_DTYPES, Function, define, require, require_dtype
from plugrad_ops.precision import at_least_float32
from plugrad_ops.shapes import with_size
from plugrad_ops.tensors import cast, reshape


def _backward_infer(forward: Function) -> Function:
    def infer(dloss: Spec, logits: Spec, labels: Spec, **attrs: Any) -> Spec:
        shape = forward(logits, labels, **attrs).shape
        require(dloss.shape == shape, f"dloss must have the shape {shape}.")
        return logits

    return infer


def _sparse_infer(logits: Spec, labels: Spec) -> Spec:
    require_dtype(labels, INDEX_DTYPES, "labels")
    require(logits.shape, "logits need an axis of classes.")
    require(labels.shape == logits.shape[:-1], f"labels must have the shape {logits.shape[:-1]}.")
    return Spec(labels.shape, logits.dtype)


def _sparse(logits: Tensor, labels: Tensor) -> Tensor:
    chosen = raw.GatherV2(logits, labels, batch_dims=labels.ndim)  # It refuses a bad label.
    wide = at_least_float32(logits)
    peak = raw.Max(raw.StopGradient(wide), axis=-1, keep_dims=True)
    total = raw.Sum(raw.Exp(wide - peak), axis=-1)
    return cast(
        raw.Log(total) - (at_least_float32(chosen) - reshape(peak, *labels.shape)), logits.dtype
    )


def _sparse_grad(dloss: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    column, softmax = (*labels.shape, 1), raw.Softmax(at_least_float32(logits))
    classes = raw.Iota(size=logits.shape[-1])
    # The gather refuses a bad label, also in a graph that has dropped the unused loss.
    hit = classes == reshape(raw.GatherV2(classes, labels), *column)
    errors = raw.SelectV2(hit, softmax - 1, softmax)
    return cast(errors * reshape(at_least_float32(dloss), *column), logits.dtype)


def _sparse_samples(s: Sampler) -> list[Sample]:
    return [
        Sample(s.values(s.m, s.n), s.indices(s.n, s.m)),
        Sample(s.values(2, s.m, s.n), s.indices(s.n, 2, s.m).astype(np.int64)),
        Sample(s.values(s.n), s.indices(s.n)),
    ]


define(
    "SparseSoftmaxCrossEntropy(logits, labels): The loss of each row of `logits`, given its class. "
    "The classes are the last axis, which `labels` and the result lack.",
    own_dtype=["labels"],
    infer=_sparse_infer,
    decomposition=_sparse,
    gradient=lambda op, g: (raw.SparseSoftmaxCrossEntropyGrad(g, *op.inputs), None),
    reads=["inputs"],
    samples=_sparse_samples,
    sizes={"imagenet": (256, 1000)},
)
define(
    "SparseSoftmaxCrossEntropyGrad(dloss, logits, labels): The gradient of "
    "SparseSoftmaxCrossEntropy's logits. `dloss` has the shape of `labels`.",
    own_dtype=["labels"],
    infer=_backward_infer(_sparse_infer),
    decomposition=_sparse_grad,
    samples=lambda s: [
        Sample(s.values(*each.inputs[1].shape), *each.inputs) for each in _sparse_samples(s)
    ],
    sizes={"imagenet": (256, 1000)},
)


def _dense_infer(logits: Spec, labels: Spec, axis: int) -> Spec:
    require_dtype(labels, FLOATS, "labels")
    fits = broadcast_shapes(labels.shape, logits.shape) == logits.shape
    require(fits, "labels must broadcast to the shape of logits.")
    return Spec(with_size(logits.shape, axis), logits.dtype)


def _class_losses(logits: Tensor, labels: Tensor, axis: int) -> Any:
    """-log_softmax(logits), and 0 where that is infinite for a class whose label is 0."""
    losses = -raw.LogSoftmax(at_least_float32(logits), axis=axis)
    return raw.SelectV2((labels == 0) & raw.IsInf(losses), 0, losses)


def _dense(logits: Tensor, labels: Tensor, axis: int) -> Tensor:
    losses = _class_losses(logits, labels, axis)
    return cast(raw.Sum(cast(labels, losses.dtype) * losses, axis=axis), logits.dtype)


def _dense_gradient(op: Record, g: Tensor) -> Any:
    (logits, labels), axis = op.inputs, op.get_attr("axis")
    for_logits = for_labels = None
    if op.needs[0]:
        for_logits = raw.SoftmaxCrossEntropyGrad(g, logits, labels, axis=axis)
    if op.needs[1]:
        terms = raw.ExpandDims(at_least_float32(g), axis=axis) * _class_losses(logits, labels, axis)
        for_labels = cast(unbroadcast(terms, labels.shape), labels.dtype)
    return for_logits, for_labels


def _dense_grad(dloss: Tensor, logits: Tensor, labels: Tensor, axis: int) -> Tensor:
    softmax = raw.Softmax(at_least_float32(logits), axis=axis)
    labels = cast(labels, softmax.dtype)
    if labels.shape != logits.shape:
        labels = raw.BroadcastTo(labels, shape=logits.shape)
    errors = softmax * raw.Sum(labels, axis=axis, keep_dims=True) - labels
    return cast(errors * raw.ExpandDims(at_least_float32(dloss), axis=axis), logits.dtype)


def _dense_samples(s: Sampler) -> list[Sample]:
    return [
        Sample(s.values(s.m, s.n), s.values(s.m, s.n, low=0, high=1), axis=1),
        Sample(s.values(2, s.m, s.n), s.values(s.m, s.n, low=0, high=1), axis=1),
    ]


define(
    "SoftmaxCrossEntropy(logits, labels): The sum of -labels * log_softmax(logits) along `axis`. "
    "`labels` broadcasts to `logits`, and the result keeps the axis with size 1.",
    attrs={"axis": -1},
    attr_docs=attributes.AXIS,
    own_dtype=["labels"],
    normalize=lambda logits, labels, axis: {"axis": as_axis(axis, len(logits.shape))},
    infer=_dense_infer,
    decomposition=_dense,
    gradient=_dense_gradient,
    reads=["inputs"],
    samples=_dense_samples,
    sizes={"imagenet": (256, 1000)},
)
define(
    "SoftmaxCrossEntropyGrad(dloss, logits, labels): The gradient of SoftmaxCrossEntropy's logits. "
    "`dloss` has the shape of the loss. The labels need not sum to 1.",
    attrs={"axis": -1},
    attr_docs=attributes.AXIS,
    own_dtype=["labels"],
    normalize=lambda dloss, logits, labels, axis: {"axis": as_axis(axis, len(logits.shape))},
    infer=_backward_infer(_dense_infer),
    decomposition=_dense_grad,
    samples=lambda s: [
        Sample(s.values(*np.delete(each.inputs[0].shape, 1)), *each.inputs, axis=1)
        for each in _dense_samples(s)
    ],
    sizes={"imagenet": (256, 1000)},
)

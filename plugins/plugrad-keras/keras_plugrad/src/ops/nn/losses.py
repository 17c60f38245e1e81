"""Losses, and encodings of their labels."""

from typing import Any

from keras.src.backend.common import standardize_dtype
from keras.src.backend.common.backend_utils import canonicalize_axis
from keras.src.backend.config import epsilon

import plugrad as pg
from keras_plugrad.src.conversion import cast, convert_to_tensor
from keras_plugrad.src.ops import numpy as knp
from keras_plugrad.src.ops.operands import as_float, as_floats, as_index, widened


def one_hot(
    x: Any, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> pg.Tensor:
    x = as_index(convert_to_tensor(x, sparse=sparse))
    axis = canonicalize_axis(axis, x.ndim + 1)
    return pg.one_hot(x, num_classes, axis=axis, dtype=standardize_dtype(dtype))


def multi_hot(
    x: Any, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> pg.Tensor:
    hot = one_hot(x, num_classes, axis, "bool", sparse)
    return cast(pg.reduce_any(hot, int(hot.ndim > 2)), dtype)


def _check_shapes(target: pg.Tensor, output: pg.Tensor, least_rank: int = 0) -> None:
    if target.shape != output.shape:
        what = "shape" if target.ndim == output.ndim else "shape, and so the same rank"
        raise pg.errors.InvalidArgumentError(
            f"Arguments `target` and `output` must have the same {what}. Received: "
            f"target.shape={target.shape}, output.shape={output.shape}"
        )
    if output.ndim < least_rank:
        raise pg.errors.InvalidArgumentError(
            "Arguments `target` and `output` must be at least rank 1, but are scalars."
        )


def _clipped(probabilities: pg.Tensor) -> pg.Tensor:
    return knp.clip(probabilities, epsilon(), 1 - epsilon())


def categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> pg.Tensor:
    target, output = as_floats(target, output)
    _check_shapes(target, output, least_rank=1)
    if from_logits:
        return pg.nn.softmax_cross_entropy_with_logits(target, output, axis)
    wide = widened(output)
    logarithms = pg.math.log(_clipped(wide / pg.reduce_sum(wide, axis, keepdims=True)))
    return pg.cast(-pg.reduce_sum(widened(target) * logarithms, axis), output.dtype)


def sparse_categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> pg.Tensor:
    """A label that is not one of the classes is an error."""
    target, output = as_index(target), as_float(output)
    if not output.ndim:
        raise pg.errors.InvalidArgumentError("Argument `output` must be at least rank 1.")
    if target.ndim == output.ndim and target.shape[axis] == 1:
        target = pg.squeeze(target, axis)
    rows = knp.moveaxis(output, axis, -1)
    if target.shape != rows.shape[:-1]:
        raise pg.errors.InvalidArgumentError(
            "Arguments `target` and `output` must have the same shape up until the last dimension, "
            f"or but for `axis`: target.shape={target.shape}, output.shape={output.shape}"
        )
    if from_logits:
        return pg.nn.sparse_softmax_cross_entropy_with_logits(target, rows)
    rows = widened(rows)
    chosen = pg.gather(rows, target, axis=-1, batch_dims=target.ndim)
    return pg.cast(-pg.math.log(_clipped(chosen / pg.reduce_sum(rows, -1))), output.dtype)


def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> pg.Tensor:
    target, output = as_floats(target, output)
    _check_shapes(target, output)
    if from_logits:
        return pg.nn.sigmoid_cross_entropy_with_logits(target, output)
    y, p = widened(target), _clipped(widened(output))
    return pg.cast(-(y * pg.math.log(p) + (1 - y) * pg.math.log1p(-p)), output.dtype)


def psnr(x1: Any, x2: Any, max_val: Any) -> pg.Tensor:
    a, b = as_floats(x1, x2)
    if a.shape != b.shape:
        raise pg.errors.InvalidArgumentError(
            f"Input shapes {a.shape} and {b.shape} must match for PSNR calculation."
        )
    error = pg.reduce_mean(pg.square(widened(a) - widened(b)))
    return pg.cast(20 * knp.log10(cast(max_val, error.dtype.name)) - 10 * knp.log10(error), a.dtype)


def ctc_loss(
    target: Any, output: Any, target_length: Any, output_length: Any, mask_index: int = 0
) -> pg.Tensor:
    """Labels that their frames are too few for have an infinite loss, and a gradient of 0."""
    labels, frames = (knp.ravel(as_index(each)) for each in (target_length, output_length))
    logits = widened(as_float(output))
    return pg.nn.ctc_loss(as_index(target), logits, labels, frames, False, blank_index=mask_index)

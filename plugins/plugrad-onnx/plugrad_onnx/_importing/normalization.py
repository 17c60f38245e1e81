"""Normalizations and softmaxes. Channels are on the second axis."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad.extend import as_axis
from plugrad_onnx._importing.elementwise import widened
from plugrad_onnx._importing.protos import dtype_of
from plugrad_onnx._importing.reductions import log_sum_exp_parts
from plugrad_onnx._importing.shapes import along, as_matrix, padded
from plugrad_onnx._importing.table import chosen, op, require


def _hardmax(x: Tensor, axis: int) -> Any:
    return pg.one_hot(pg.argmax(x, axis), x.shape[axis], axis=axis, dtype=x.dtype)


def _log_softmax(x: Tensor, axis: int) -> Any:
    largest, rest = log_sum_exp_parts(wide := widened(x), axis)
    return pg.cast(wide - largest - rest, x.dtype)


def _softmax(x: Tensor, axis: int) -> Any:
    if x.dtype != pg.float16 or x.shape[axis] > x.dtype.max:
        return pg.nn.softmax(x, axis)
    # The standard's body rounds each step, and its tests allow float16 less than one rounding.
    powers = pg.exp(x - pg.stop_gradient(pg.reduce_max(x, axis, True)))
    return powers / pg.reduce_sum(powers, axis, True)


def _add_softmax(name: str, function: Callable[[Tensor, int], Any]) -> None:
    @op(name)
    def run(x: Tensor, *, axis: int, opset: int, is_guarded: int = 0) -> Any:
        axis = as_axis(axis, x.ndim)
        if opset < 13 and axis < x.ndim - 1:
            y = run(as_matrix(x, axis), axis=1, opset=opset, is_guarded=is_guarded)
            return pg.reshape(y, x.shape)
        if not is_guarded:
            return function(x, axis)
        # A row that is masked whole is still NaN, and has a gradient of zero.
        is_masked = pg.reduce_all(x == -math.inf, axis, keepdims=True)
        return pg.where(is_masked, math.nan, function(pg.where(is_masked, 0, x), axis))


_add_softmax("Hardmax", _hardmax)
_add_softmax("LogSoftmax", _log_softmax)
_add_softmax("Softmax", _softmax)


def _by_channel(vector: Tensor, x: Tensor) -> Any:
    channels = x.shape[1] if x.ndim > 1 else 1
    require(
        vector.shape == (channels,), f"{vector.shape} is not a value for each channel of {x.shape}."
    )
    return along(pg.cast(vector, x.dtype), min(1, x.ndim - 1), x.ndim)


@op("BatchNormalization", frozen="mean variance")
def _batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    output_count: int,
    training_mode: int = 0,
) -> Any:
    if output_count > 1 and not training_mode:
        raise pg.errors.UnimplementedError("BatchNormalization trains only from opset 14 on.")
    wide, running = widened(x), []
    if training_mode:
        moments = pg.nn.moments(wide, [0, *range(2, x.ndim)])
        for old, new in zip((mean, variance), moments, strict=True):
            running.append(old * momentum + pg.cast(new, old.dtype) * (1 - momentum))
        mean, variance = moments
    scale, bias, mean, variance = (_by_channel(v, wide) for v in (scale, bias, mean, variance))
    y = (wide - mean) * (scale * pg.math.rsqrt(variance + epsilon)) + bias
    return pg.cast(y, x.dtype), *running


@op("InstanceNormalization")
def _instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Any:
    y = pg.nn.layer_norm(x, None, None, [*range(2, x.ndim)], epsilon)
    return y * _by_channel(scale, x) + _by_channel(bias, x)


@op("LayerNormalization")
def _layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    output_count: int,
) -> Any:
    axes = [*range(as_axis(axis, x.ndim), x.ndim)]
    if all(each is None or each.shape == x.shape[axis:] for each in (scale, bias)):
        y = pg.nn.layer_norm(x, scale, bias, axes, epsilon)
    else:
        y = pg.nn.layer_norm(x, None, None, axes, epsilon) * scale + (0 if bias is None else bias)
    if output_count == 1:
        return y
    mean, variance = pg.nn.moments(widened(x), axes, keepdims=True)
    return y, *(pg.cast(v, dtype_of(stash_type)) for v in (mean, pg.math.rsqrt(variance + epsilon)))


@op("LpNormalization")
def _lp_normalization(x: Tensor, *, axis: int, p: int) -> Any:
    return pg.math.divide_no_nan(x, pg.norm(x, chosen("p", p, {1: 1, 2: 2}), axis, keepdims=True))


@op("LRN")
def _lrn(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Any:
    wide = widened(x)
    squares = padded(wide * wide, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    total = reduce(pg.add, (squares[:, i : i + x.shape[1]] for i in range(size)))
    return pg.cast(wide / (bias + alpha / size * total) ** beta, x.dtype)

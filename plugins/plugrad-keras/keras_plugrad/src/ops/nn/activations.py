"""Activation functions."""

from typing import Any

from keras.src.backend.common.backend_utils import canonicalize_axis

import plugrad as pg
from keras_plugrad.src.conversion import cast, convert_to_tensor
from keras_plugrad.src.ops import numpy as knp
from keras_plugrad.src.ops.operands import as_float, as_number, unary, widened

relu = unary(pg.nn.relu, as_number)
relu6 = unary(pg.nn.relu6, as_number)
sigmoid = unary(pg.sigmoid)
tanh = unary(pg.tanh)
softplus = unary(pg.nn.softplus)
softsign = unary(pg.nn.softsign)
silu = unary(pg.nn.silu)
selu = unary(pg.nn.selu)
log_sigmoid = unary(pg.math.log_sigmoid)
tanh_shrink = unary(lambda x: x - pg.tanh(x))
hard_tanh = unary(lambda x: knp.clip(x, -1, 1), as_number)
hard_sigmoid = unary(lambda x: pg.nn.relu6(x + 3) / 6)
hard_silu = unary(lambda x: x * hard_sigmoid(x))
sparse_sigmoid = unary(lambda x: (hard_tanh(x) + 1) / 2)
sparse_plus = unary(lambda x: pg.where(x < 1, pg.square(sparse_sigmoid(x)), x))


def leaky_relu(x: Any, negative_slope: Any = 0.2) -> pg.Tensor:
    x = as_float(x)
    if isinstance(negative_slope, int | float):
        return pg.nn.leaky_relu(x, negative_slope)
    return pg.where(x > 0, x, x * cast(negative_slope, x.dtype.name))


def elu(x: Any, alpha: Any = 1.0) -> pg.Tensor:
    y = pg.nn.elu(as_float(x))
    if isinstance(alpha, int | float) and alpha == 1:
        return y
    return pg.where(y > 0, y, y * cast(alpha, y.dtype.name))


def celu(x: Any, alpha: Any = 1.0) -> pg.Tensor:
    x = as_float(x)
    alpha = cast(alpha, x.dtype.name)
    return pg.where(x > 0, x, alpha * pg.math.expm1(pg.minimum(x, 0) / alpha))


def gelu(x: Any, approximate: bool = True) -> pg.Tensor:
    return pg.nn.gelu(as_float(x), approximate)


def glu(x: Any, axis: int = -1) -> pg.Tensor:
    x = as_float(x)
    if x.shape[canonicalize_axis(axis, x.ndim)] % 2:
        raise pg.errors.InvalidArgumentError(
            f"axis size must be divisible by 2, unlike axis {axis} of shape {x.shape}."
        )
    value, gate = pg.split(x, 2, axis)
    return value * pg.sigmoid(gate)


def soft_shrink(x: Any, threshold: Any = 0.5) -> pg.Tensor:
    x = as_float(x)
    return knp.subtract(x, knp.clip(x, -threshold, threshold))


def hard_shrink(x: Any, threshold: Any = 0.5) -> pg.Tensor:
    x = as_number(x)
    return pg.where(knp.less_equal(knp.absolute(x), threshold), 0, x)


def threshold(x: Any, threshold: Any, default_value: Any) -> pg.Tensor:
    return convert_to_tensor(knp.where(knp.greater(x, threshold), x, default_value))


def softmax(x: Any, axis: int | None = -1) -> pg.Tensor:
    x = as_float(x)
    return pg.reshape(softmax(knp.ravel(x)), x.shape) if axis is None else pg.nn.softmax(x, axis)


def log_softmax(x: Any, axis: int | None = -1) -> pg.Tensor:
    x = as_float(x)
    if axis is None:
        return pg.reshape(log_softmax(knp.ravel(x)), x.shape)
    return pg.nn.log_softmax(x, axis)


def sparsemax(x: Any, axis: int = -1) -> pg.Tensor:
    x = as_float(x)
    rows = knp.moveaxis(widened(x), axis, -1)
    rows -= pg.stop_gradient(pg.reduce_max(rows, -1, keepdims=True))
    # The level above which the values sum to 1 is the highest that any top k of them propose.
    counts = knp.arange(1, rows.shape[-1] + 1, dtype=rows.dtype.name)
    levels = (pg.cumsum(pg.sort(rows, direction="DESCENDING"), -1) - 1) / counts
    above = pg.nn.relu(rows - pg.reduce_max(levels, -1, keepdims=True))
    return pg.cast(knp.moveaxis(above, -1, axis), x.dtype)

"""Moments, and the normalizations that use them."""

from typing import Any

from keras.src.backend.common.backend_utils import canonicalize_axes
from keras.src.backend.config import epsilon as default_epsilon

import plugrad as pg
from keras_plugrad.src.conversion import cast, convert_to_tensor
from keras_plugrad.src.ops.operands import as_float, widened


def moments(
    x: Any, axes: Any, keepdims: bool = False, synchronized: bool = False
) -> tuple[pg.Tensor, pg.Tensor]:
    """There is one replica, so `synchronized` changes nothing."""
    x = as_float(x)
    mean, variance = pg.nn.moments(widened(x), axes, keepdims=keepdims)
    if x.dtype == pg.float16:
        variance = pg.minimum(variance, float(x.dtype.max))
    return pg.cast(mean, x.dtype), pg.cast(variance, x.dtype)


def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    axis: int,
    offset: Any = None,
    scale: Any = None,
    epsilon: float = 1e-3,
) -> pg.Tensor:
    x = as_float(x)
    (axis,) = canonicalize_axes(axis, x.ndim)
    shape = [x.shape[axis], *[1] * (x.ndim - 1 - axis)]
    mean, variance, offset, scale = (
        None if each is None else pg.reshape(convert_to_tensor(each), shape)
        for each in (mean, variance, offset, scale)
    )
    return pg.nn.batch_normalization(x, mean, variance, offset, scale, epsilon)


def layer_normalization(
    x: Any, gamma: Any = None, beta: Any = None, axis: Any = -1, epsilon: float | None = None
) -> pg.Tensor:
    x = as_float(x)
    axes = canonicalize_axes(axis, x.ndim)
    epsilon = default_epsilon() if epsilon is None else epsilon
    gamma, beta = (None if each is None else cast(each, x.dtype.name) for each in (gamma, beta))
    sizes = tuple(x.shape[i] for i in sorted(axes))
    if all(each is None or each.shape == sizes for each in (gamma, beta)):
        return pg.nn.layer_norm(x, gamma, beta, sorted(axes), epsilon)

    def spread(weights: pg.Tensor) -> pg.Tensor:
        shape = [n if i in axes else 1 for i, n in enumerate(x.shape)]
        is_flat = weights.ndim != x.ndim and axes != (x.ndim - 1,)
        return pg.reshape(weights, shape) if is_flat else weights

    y = pg.nn.layer_norm(x, None, None, sorted(axes), epsilon)
    y = y if gamma is None else y * spread(gamma)
    return y if beta is None else y + spread(beta)

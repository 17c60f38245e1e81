"""Activations, losses and the other building blocks of neural networks."""

# mypy: disable-error-code="no-any-return"
import math
import re
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from plugrad._api import op_functions as pm
from plugrad._api.arrays import gather, where
from plugrad._api.clipping import clip_by_norm
from plugrad._api.creation import as_float, at_least_float32, cast, on_device_of
from plugrad._api.math import log_softmax, reduce_variance, softplus
from plugrad._api.op_functions import sigmoid
from plugrad_core.extend import DType, broadcast_shapes, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Operand, Tensor, unary
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError, UnimplementedError

# TensorFlow rounds the last two to float32 whatever the dtype, and float64 results should match.
_GELU_SCALE = math.sqrt(2 / math.pi)
_GELU_CUBIC, _ROOT_HALF = np.array([0.044715, math.sqrt(0.5)], np.float32).tolist()
# Beyond these, float64 rounds the function to 0 or 1.
_SIGMOID_REACH, _NORMAL_REACH = 800.0, 40.0


def relu(features: Any, name: str | None = None) -> Tensor:
    """max(features, 0)."""
    return unary("Relu", features)


def leaky_relu(features: Any, alpha: float = 0.2, name: str | None = None) -> Tensor:
    """`features` where positive, else `alpha` times them."""
    x = conversion.convert(features)
    x = cast(x, dtypes.float32) if x.dtype.is_integer else x
    if isinstance(alpha, Operand):
        return where(x > 0, x, where(x > 0, 0, x) * alpha)
    return relu(x) if isinstance(alpha, Real) and alpha == 0 else raw.LeakyRelu(x, alpha=alpha)


def elu(features: Any, name: str | None = None) -> Tensor:
    """`features` where positive, else exp(features) - 1."""
    return unary("Elu", features)


def silu(features: Any, beta: Any = 1.0, name: str | None = None) -> Tensor:
    """features * sigmoid(beta * features)."""
    x = conversion.convert(features)
    wide = at_least_float32(x)
    if type(beta) is float and beta == 1:
        return cast(_gated(wide, sigmoid, _SIGMOID_REACH), x.dtype)
    with on_device_of(x):
        beta = as_float(beta, wide.dtype)
    far = abs(beta * wide) > _SIGMOID_REACH
    near = where(far, 0, wide)
    return cast(where(far, where(beta * wide > 0, wide, 0), near * sigmoid(beta * near)), x.dtype)


swish = silu


def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Tensor:
    """`features` times the normal distribution function, or with `approximate` its tanh form."""
    x = conversion.convert(features)
    gate = _nearly_normal_distribution if approximate else _normal_distribution
    return cast(_gated(at_least_float32(x), gate, _NORMAL_REACH), x.dtype)


def _normal_distribution(x: Tensor) -> Tensor:
    return 0.5 * pm.erfc(x * -_ROOT_HALF)


def _nearly_normal_distribution(x: Tensor) -> Tensor:
    """(1 + tanh(z)) / 2 as sigmoid(2 z), which does not cancel in the lower tail."""
    return sigmoid(x * (2 * _GELU_SCALE + 2 * _GELU_SCALE * _GELU_CUBIC * pm.square(x)))


def _gated(x: Tensor, gate: Callable[[Tensor], Tensor], reach: float) -> Tensor:
    """x * gate(x), for a gate that is 0 or 1 beyond `reach`. No infinity meets a zero there."""
    x = where(x < -reach, -reach, x)
    return x * gate(where(x > reach, reach, x))


def _labels_and_logits(what: str, labels: Any, logits: Any) -> tuple[Tensor, Tensor, DType]:
    """Both at least in float32, but for sparse labels, and the dtype of the loss."""
    if labels is None or logits is None:
        raise InvalidArgumentError(f"{what} needs both labels and logits.")
    logits = conversion.convert(logits)
    dtype, logits = logits.dtype, at_least_float32(logits)
    with on_device_of(logits):
        labels = conversion.convert(labels) if "sparse" in what else as_float(labels, logits.dtype)
    wanted = logits.shape[:-1] if "sparse" in what else logits.shape
    fits = labels.shape == wanted
    if what.startswith("softmax") and not fits:  # One row of labels may serve a whole batch.
        fits = labels.shape[-1:] == wanted[-1:] and broadcast_shapes(labels.shape, wanted) == wanted
    if not fits:
        raise InvalidArgumentError(
            f"{what}: logits of shape {logits.shape} need labels of shape {wanted}, "
            f"not {labels.shape}."
        )
    return labels, logits, dtype


def _weighted(weights: Tensor, losses: Tensor) -> Tensor:
    """A class that an infinite logit rules out, and that has no weight, adds nothing."""
    return weights * where((weights == 0) & pm.is_inf(losses), 0, losses)


def sparse_softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, name: str | None = None
) -> Tensor:
    """The loss of each row of `logits`, given its class as an integer."""
    labels, logits, dtype = _labels_and_logits(
        "sparse_softmax_cross_entropy_with_logits", labels, logits
    )
    if labels.dtype is dtypes.uint8:
        labels = cast(labels, dtypes.int32)
    if not labels.dtype.is_integer:
        raise ArgumentTypeError(f"Sparse labels are integers, not {labels.dtype}.")
    return cast(-gather(log_softmax(logits), labels, batch_dims=labels.ndim), dtype)


def softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, axis: int = -1, name: str | None = None
) -> Tensor:
    """The loss of each row of `logits`, given a probability for each class."""
    labels, logits, dtype = _labels_and_logits("softmax_cross_entropy_with_logits", labels, logits)
    return cast(-pm.reduce_sum(_weighted(labels, log_softmax(logits, axis)), axis), dtype)


def sigmoid_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, name: str | None = None
) -> Tensor:
    """The loss of each logit, given the probability that it stands for "yes"."""
    labels, logits, dtype = _labels_and_logits("sigmoid_cross_entropy_with_logits", labels, logits)
    return cast(
        _weighted(1 - labels, softplus(logits)) + _weighted(labels, softplus(-logits)), dtype
    )


def embedding_lookup(
    params: Any, ids: Any, max_norm: Any = None, name: str | None = None
) -> Tensor:
    """The rows of `params` at `ids`, each scaled down to `max_norm` if that is given."""
    if isinstance(params, list | tuple) and any(isinstance(part, Operand) for part in params):
        if len(params) != 1:
            raise UnimplementedError(
                "embedding_lookup takes one table. Join the shards with pg.concat."
            )
        params = params[0]
    params = conversion.convert(params)
    rows = gather(params, ids)
    if max_norm is None:
        return rows
    return clip_by_norm(rows, max_norm, list(range(rows.ndim - params.ndim + 1, rows.ndim)))


def moments(
    x: Any, axes: Any, shift: Any = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and the variance over `axes`."""
    x = conversion.convert(x)
    return pm.reduce_mean(x, axes, keepdims), reduce_variance(x, axes, keepdims)


def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    offset: Any,
    scale: Any,
    variance_epsilon: Any,
    name: str | None = None,
) -> Tensor:
    """(x - mean) / sqrt(variance + variance_epsilon) * scale + offset.

    `offset` and `scale` may be None. The statistics need not have the dtype of `x`.
    """
    x = conversion.convert(x)
    wide = at_least_float32(x)
    mean, variance, offset, scale, variance_epsilon = (
        cast(each, wide.dtype) if isinstance(each, Operand) else each
        for each in (mean, variance, offset, scale, variance_epsilon)
    )
    with on_device_of(x):
        gain = pm.rsqrt(as_float(variance, wide.dtype) + variance_epsilon)
    # Subtracting first keeps the digits of values that are close to a large mean.
    y = (wide - mean) * (gain if scale is None else gain * scale)
    return cast(y if offset is None else y + offset, x.dtype)


def bias_add(
    value: Any, bias: Any, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """Adds a vector along the channels: the last axis, or with "NC..." the second."""
    if not (data_format is None or re.fullmatch("NC.*|N.*C", str(data_format))):
        raise InvalidArgumentError(
            f'bias_add: data_format is "N...C" or "NC...", not {data_format!r}.'
        )
    x, bias = conversion.operand_pair("bias_add", value, bias)
    after = x.ndim - 2 if data_format and data_format.startswith("NC") else 0
    if not 0 <= after < x.ndim or bias.shape != (x.shape[-1 - after],):
        raise InvalidArgumentError(
            f"bias_add: a bias of shape {bias.shape} does not match the channels of {x.shape}."
        )
    return x + (raw.Reshape(bias, shape=(len(bias), *[1] * after)) if after else bias)

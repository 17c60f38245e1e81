"""Activations, losses and the other building blocks of neural networks."""

# mypy: disable-error-code="no-any-return"
import math
import re
from numbers import Real
from typing import Any

from plugrad._api import op_functions as pm
from plugrad._api.arguments import as_float, floats, on_device_of
from plugrad._api.arrays import gather, where
from plugrad._api.clipping import clip_by_norm
from plugrad._api.creation import cast
from plugrad._api.math import reduce_variance, softplus
from plugrad._api.op_functions import sigmoid
from plugrad_core.engine import dispatch
from plugrad_core.extend import as_axes, as_axis, broadcast_shapes, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Operand, Tensor, unary
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError, UnimplementedError
from plugrad_ops.indexing import as_index
from plugrad_ops.normalization import checked_epsilon
from plugrad_ops.precision import at_least_float32, working_dtype

_SIGMOID_LIMIT = 800.0  # Beyond it, float64 rounds the sigmoid to 0 or 1.
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def relu(features: Any, name: str | None = None) -> Tensor:
    """max(features, 0)."""
    return unary("Relu", features)


def relu6(features: Any, name: str | None = None) -> Tensor:
    """min(max(features, 0), 6). At 0 and at 6 its gradient is 0."""
    y = relu(features)
    return where(y >= 6, 6, y)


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


def selu(features: Any, name: str | None = None) -> Tensor:
    """`elu`, with each side scaled so that a layer keeps mean 0 and variance 1."""
    x = conversion.convert(features)
    y = elu(at_least_float32(x))
    return cast(where(x < 0, y * (_SELU_SCALE * _SELU_ALPHA), y * _SELU_SCALE), x.dtype)


def silu(features: Any, beta: Any = 1.0, name: str | None = None) -> Tensor:
    """features * sigmoid(beta * features)."""
    x = conversion.convert(features)
    wide = at_least_float32(x)
    if type(beta) is float and beta == 1:
        wide = where(wide < -_SIGMOID_LIMIT, -_SIGMOID_LIMIT, wide)  # No infinity meets a zero.
        return cast(wide * sigmoid(where(wide > _SIGMOID_LIMIT, _SIGMOID_LIMIT, wide)), x.dtype)
    with on_device_of(x):
        beta = as_float(beta, wide.dtype)
    far = abs(beta * wide) > _SIGMOID_LIMIT
    near = where(far, 0, wide)
    return cast(where(far, where(beta * wide > 0, wide, 0), near * sigmoid(beta * near)), x.dtype)


swish = silu


def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Tensor:
    """`features` times the normal distribution function, or with `approximate` its tanh form."""
    return raw.Gelu(features, approximate=bool(approximate))


def _labels_and_logits(
    what: str, labels: Any, logits: Any, sparse: bool = False, broadcasts: bool = False
) -> tuple[Tensor, Tensor]:
    """Labels that are not sparse get the dtype of the logits, or else that of the computation."""
    if labels is None or logits is None:
        raise InvalidArgumentError(f"{what} needs both labels and logits.")
    logits = conversion.convert(logits)
    with on_device_of(logits):
        if sparse or (isinstance(labels, Operand) and labels.dtype is logits.dtype):
            labels = conversion.convert(labels)
        else:
            labels = as_float(labels, working_dtype(logits.dtype))
    wanted = logits.shape[:-1] if sparse else logits.shape
    fits = labels.shape == wanted
    if broadcasts and not fits:  # One row of labels may serve a whole batch.
        fits = labels.shape[-1:] == wanted[-1:] and broadcast_shapes(labels.shape, wanted) == wanted
    if not fits:
        raise InvalidArgumentError(
            f"{what}: logits of shape {logits.shape} need labels of shape {wanted}, "
            f"not {labels.shape}."
        )
    return labels, logits


def _weighted(weights: Tensor, losses: Tensor) -> Tensor:
    """`weights * losses`, and 0 where an infinite loss has no weight."""
    return weights * where((weights == 0) & pm.is_inf(losses), 0, losses)


def sparse_softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, name: str | None = None
) -> Tensor:
    """The loss of each row of `logits`, given its class as an integer."""
    labels, logits = _labels_and_logits(
        "sparse_softmax_cross_entropy_with_logits", labels, logits, sparse=True
    )
    if not labels.dtype.is_integer:
        raise ArgumentTypeError(f"Sparse labels are integers, not {labels.dtype}.")
    return raw.SparseSoftmaxCrossEntropy(logits, as_index(labels))


def softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, axis: int = -1, name: str | None = None
) -> Tensor:
    """The loss of each row of `logits`, given a probability for each class."""
    labels, logits = _labels_and_logits(
        "softmax_cross_entropy_with_logits", labels, logits, broadcasts=True
    )
    return raw.SoftmaxCrossEntropy(logits, labels, axis=-1 if axis is None else axis)


def sigmoid_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, name: str | None = None
) -> Tensor:
    """The loss of each logit, given the probability that it stands for "yes"."""
    return _binary_loss("sigmoid_cross_entropy_with_logits", labels, logits)


def weighted_cross_entropy_with_logits(
    labels: Any, logits: Any, pos_weight: Any, name: str | None = None
) -> Tensor:
    """The sigmoid cross-entropy, with the loss for "yes" multiplied by `pos_weight`."""
    if pos_weight is None:
        raise ArgumentTypeError("weighted_cross_entropy_with_logits needs a pos_weight.")
    return _binary_loss("weighted_cross_entropy_with_logits", labels, logits, pos_weight)


def _binary_loss(what: str, labels: Any, logits: Any, pos_weight: Any = None) -> Tensor:
    labels, logits = _labels_and_logits(what, labels, logits)
    dtype, labels, logits = logits.dtype, at_least_float32(labels), at_least_float32(logits)
    yes = labels
    if pos_weight is not None:
        with on_device_of(logits):
            yes = labels * as_float(pos_weight, labels.dtype)
    return cast(_weighted(1 - labels, softplus(logits)) + _weighted(yes, softplus(-logits)), dtype)


def log_poisson_loss(
    targets: Any, log_input: Any, compute_full_loss: bool = False, name: str | None = None
) -> Tensor:
    """exp(log_input) - targets * log_input: the loss of counts, given the logarithm of their rate.

    `compute_full_loss` adds Stirling's approximation of log(targets!), for targets above 1.
    """
    counts, log_rate = _labels_and_logits("log_poisson_loss", targets, log_input)
    dtype, counts, log_rate = log_rate.dtype, at_least_float32(counts), at_least_float32(log_rate)
    loss = pm.exp(log_rate) - _weighted(counts, log_rate)
    if compute_full_loss:
        few = (counts >= 0) & (counts <= 1)
        counts = where(few, 1, counts)
        # In this form the large terms, which cancel near the best rate, are never computed.
        excess = where(few, 0, log_rate) - pm.log(counts)
        full = counts * (pm.expm1(excess) - excess) + 0.5 * (pm.log(counts) + math.log(math.tau))
        loss = where(few, loss, full)
    return cast(loss, dtype)


def l2_loss(t: Any, name: str | None = None) -> Tensor:
    """Half the sum of the squares."""
    x = floats("l2_loss", t)
    wide = at_least_float32(x)
    return cast(pm.reduce_sum(wide * (0.5 * wide)), x.dtype)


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


def _scale_and_offset(x: Tensor, scale: Any, offset: Any, axes: Any) -> list[Tensor]:
    """Both in the dtype of the computation. None, or a scalar, is repeated along `axes`."""
    shape, dtype = tuple([x.shape[axis] for axis in axes]), working_dtype(x.dtype)
    with on_device_of(x):
        pair = [as_float(1 if scale is None else scale, dtype)]
        pair += [as_float(0 if offset is None else offset, dtype)]
        return [each if each.shape else raw.BroadcastTo(each, shape=shape) for each in pair]


def layer_norm(
    x: Any, scale: Any, offset: Any, axis: Any = -1, epsilon: float = 1e-5, name: str | None = None
) -> Tensor:
    """Gives `x` mean 0 and variance 1 over `axis`, then multiplies by `scale` and adds `offset`.

    `axis` may list several. `scale` and `offset` have the sizes of those axes, or are None.
    """
    return layer_norm_along(x, scale, offset, axis, checked_epsilon(epsilon))


def layer_norm_along(x: Any, scale: Any, offset: Any, axis: Any, epsilon: float) -> Tensor:
    """`layer_norm` with no check of `epsilon`, since `LayerNormalization` takes any."""
    x = floats("layer_norm", x)
    axes = as_axes(axis, x.ndim)
    pair = _scale_and_offset(x, scale, offset, axes)
    return raw.LayerNorm(x, *pair, axis=axes, epsilon=epsilon)[0]


def batch_norm(
    x: Any, scale: Any, offset: Any, epsilon: float = 1e-5, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalizes each channel, along the last axis, by its own statistics over the other axes.

    Returns the result, the mean and the variance, which has no correction for bias. For half
    precision the last two are float32. `scale` and `offset` are vectors, or None.
    """
    return batch_norm_along(x, scale, offset, -1, epsilon)


def batch_norm_along(
    x: Any, scale: Any, offset: Any, axis: int, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """`batch_norm` with the channels along `axis`."""
    x = floats("batch_norm", x)
    pair = _scale_and_offset(x, scale, offset, [as_axis(axis, x.ndim)])
    y, mean, variance, _ = raw.BatchNorm(x, *pair, axis=axis, epsilon=epsilon)
    return y, mean, variance


def attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    is_causal: bool = False,
    scale: float | None = None,
    name: str | None = None,
) -> Tensor:
    """Scaled dot-product attention, on tensors of shape (batch, length, heads, width).

    Args:
        query: Its heads may be a multiple of the key's. Neighbouring heads then share a key.
        key: It has the query's width, and any length.
        value: It has the key's length and heads, and any width.
        mask: It broadcasts to (batch, heads, query length, key length). Bools are true where a
            query may see a key, and floats are added to the scores. A query that may see no key
            gives zeros.
        is_causal: Query i sees only the keys up to i, and of those the ones that `mask` allows.
        scale: The factor of the dot products, by default 1 / sqrt(width).
        name: Ignored.
    """
    inputs = [*conversion.operand_pair("Attention", query, key), value]
    if mask is not None:
        with on_device_of(*inputs):
            converted = conversion.convert(mask)
            # Python's floats must not pass through float32 on their way to float64.
            widens = converted.dtype.is_floating and inputs[0].dtype is dtypes.float64
            inputs.append(as_float(mask, dtypes.float64) if widens else converted)
    return dispatch.apply("Attention", inputs, {"is_causal": is_causal, "scale": scale})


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

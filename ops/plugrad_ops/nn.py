"""Activations and softmax."""

import math
from typing import Any

import numpy as np

from plugrad_core.extend import Sample, Sampler, Spec, Tensor, as_axis, errors
from plugrad_core.extend import raw_ops as raw
from plugrad_ops import attributes
from plugrad_ops.batching import batch_along_axis
from plugrad_ops.define import INEXACT, REAL, Function, as_flags, define, elementwise, require
from plugrad_ops.measures import BATCH, HEADS, LENGTH
from plugrad_ops.precision import in_float32

# TensorFlow rounds these two to float32 whatever the dtype, and float64 results should match.
_GELU_CUBIC, _ROOT_HALF = np.array([0.044715, math.sqrt(0.5)], np.float32).tolist()
_GELU_SCALE = math.sqrt(8 / math.pi)
_GELU_LIMIT = 40.0  # Beyond it, float64 rounds the gate to 0 or 1.

elementwise(
    "Relu(features): max(features, 0).",
    lambda x, out=None: np.maximum(x, 0, out=out),
    "features <= (T)0 ? (T)0 : features",
    lambda g, out: raw.SelectV2(out > 0, g, 0),
    formula=lambda x: raw.SelectV2(x < 0, 0, x),
    selects=True,
    dtypes=REAL,
)


def _alpha(features: Spec, alpha: Any) -> dict[str, Any]:
    if not isinstance(alpha, int | float):
        raise errors.ArgumentTypeError(f"alpha must be a number, not {alpha!r}.")
    return {"alpha": float(np.float32(alpha))}  # As TensorFlow stores it.


elementwise(
    "LeakyRelu(features): `features` where positive, else `alpha` times them.",
    lambda x, alpha: np.where(x > 0, x, x * alpha),
    "features > (T)0 ? features : features * alpha",
    lambda g, features, alpha: raw.SelectV2(features > 0, g, g * alpha),
    formula=in_float32(lambda x, alpha: raw.SelectV2(x > 0, x, x * alpha)),
    attrs={"alpha": 0.2},
    attr_docs={"alpha": "float: the slope below 0, rounded to float32."},
    normalize=_alpha,
)
elementwise(
    "Elu(features): `features` where positive, else exp(features) - 1.",
    lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    "features < (T)0 ? expm1(features) : features + (T)0",
    lambda g, features: g * raw.Exp(raw.SelectV2(features > 0, 0, features)),
    formula=lambda x: raw.SelectV2(x < 0, raw.Expm1(x), x),
)
elementwise(
    "Sigmoid(x): 1 / (1 + exp(-x)).",
    lambda x: 1 / (1 + np.exp(-x)),
    "(T)1 / ((T)1 + exp(-x))",
    lambda g, out: g * (out * (1 - out)),
    formula=in_float32(lambda x: 1 / (1 + raw.Exp(-x))),
    dtypes=INEXACT,
)
elementwise(
    "Softplus(features): log(1 + exp(features)).",
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))),
    "(features > (T)0 ? features : (T)0) + log1p(exp(-fabs(features)))",
    lambda g, features: g * raw.Sigmoid(features),
    formula=in_float32(lambda x: raw.Relu(x) + raw.Log1p(raw.Exp(-abs(x)))),
)


def _gate(x: Tensor, approximate: bool) -> Any:
    """The normal distribution function. Its tanh form is a sigmoid, whose tail does not cancel."""
    if approximate:
        return raw.Sigmoid(x * (_GELU_SCALE + _GELU_SCALE * _GELU_CUBIC * raw.Square(x)))
    return 0.5 * raw.Erfc(x * -_ROOT_HALF)


def _clamped(x: Tensor) -> tuple[Any, Any]:
    """`x` clamped from below, and from both sides, so that no infinity is multiplied by zero."""
    x = raw.SelectV2(x < -_GELU_LIMIT, -_GELU_LIMIT, x)
    return x, raw.SelectV2(x > _GELU_LIMIT, _GELU_LIMIT, x)


def _gelu(features: Tensor, approximate: bool) -> Any:
    x, near = _clamped(features)
    return x * _gate(near, approximate)


def _gelu_grad(dy: Tensor, features: Tensor, approximate: bool) -> Any:
    _, x = _clamped(features)
    gate = _gate(x, approximate)
    if approximate:
        density = gate * (1 - gate) * (_GELU_SCALE + 3 * _GELU_SCALE * _GELU_CUBIC * raw.Square(x))
    else:
        density = _ROOT_HALF / math.sqrt(math.pi) * raw.Exp(-raw.Square(x * -_ROOT_HALF))
    return dy * (gate + x * density)


def _gelu_samples(s: Sampler) -> list[Sample]:
    return [Sample(s.values(s.m, s.n), approximate=flag) for flag in (False, True)]


def _gelu_grad_samples(s: Sampler) -> list[Sample]:
    """As in any chain rule, a huge `dy` does not bring back a derivative that has underflowed."""
    dy = s.values(s.m, s.n)
    dy = np.where(np.isfinite(dy), np.clip(dy, -2, 2), dy).astype(dy.dtype)
    return [Sample(dy, *each.inputs, **each.attrs) for each in _gelu_samples(s)]


_GELU_FIELDS: dict[str, Any] = {
    "family": "elementwise",
    "attrs": {"approximate": False},
    "attr_docs": {"approximate": "bool: the tanh form."},
    "normalize": as_flags,
}
define(
    "Gelu(features): `features` times the normal distribution function, or times its tanh form.",
    decomposition=in_float32(_gelu),
    gradient=lambda op, g: raw.GeluGrad(g, *op.inputs, **op.attrs),
    reads=["features"],
    samples=_gelu_samples,
    **_GELU_FIELDS,
)
define(
    "GeluGrad(dy, features): The gradient of Gelu's input.",
    decomposition=in_float32(_gelu_grad),
    samples=_gelu_grad_samples,
    **_GELU_FIELDS,
)


def _total(x: Tensor, axis: int) -> Any:
    return raw.Sum(x, axis=axis, keep_dims=True)


def _shifted(logits: Tensor, axis: int) -> Any:
    return logits - raw.Max(raw.StopGradient(logits), axis=axis, keep_dims=True)


def _softmax(logits: Tensor, axis: int) -> Any:
    weights = raw.Exp(_shifted(logits, axis))
    return weights / _total(weights, axis)


def _log_softmax(logits: Tensor, axis: int) -> Any:
    shifted = _shifted(logits, axis)
    return shifted - raw.Log(_total(raw.Exp(shifted), axis))


def _logit_samples(s: Sampler) -> list[Sample]:
    return [Sample(s.values(s.m, s.n)), Sample(s.values(2, s.m, s.n), axis=1)]


def _backward_infer(dy: Spec, y: Spec, axis: int) -> Spec:
    require(dy.shape == y.shape, "dy must have the shape of y.")
    return y


def normalizer(name: str, doc: str, formula: Function, vjp: Function) -> None:
    """Register an op that works along an axis, and its backward op."""
    define(
        f"{name}Grad(dy, y): The gradient of {name}'s logits, given its output `y`.",
        attrs={"axis": -1},
        attr_docs=attributes.AXIS,
        normalize=lambda dy, y, axis: {"axis": as_axis(axis, len(y.shape))},
        infer=_backward_infer,
        decomposition=in_float32(vjp),
        samples=lambda s: [
            Sample(s.values(*each.inputs[0].shape), -abs(each.inputs[0]), **each.attrs)
            for each in _logit_samples(s)
        ],
        sizes={"bert": (BATCH * HEADS * LENGTH, LENGTH)},
    )
    define(
        f"{name}(logits): {doc}",
        attrs={"axis": -1},
        attr_docs=attributes.AXIS,
        normalize=lambda logits, axis: {"axis": as_axis(axis, len(logits.shape))},
        decomposition=in_float32(formula),
        gradient=lambda op, g: getattr(raw, f"{name}Grad")(g, *op.outputs, **op.attrs),
        reads=["outputs"],
        wide=True,
        batch=batch_along_axis(name),
        samples=_logit_samples,
        sizes={"bert": (BATCH * HEADS * LENGTH, LENGTH)},
    )


normalizer(
    "Softmax",
    "exp(logits), scaled to sum to 1 along `axis`.",
    _softmax,
    lambda g, out, axis: out * (g - _total(g * out, axis)),
)
normalizer(
    "LogSoftmax",
    "The logarithm of the softmax.",
    _log_softmax,
    lambda g, out, axis: g - raw.Exp(out) * _total(g, axis),
)

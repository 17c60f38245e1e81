"""Activations and softmax."""

from typing import Any

import numpy as np

from plugrad_core.extend import NUMBERS, Sample, Sampler, Spec, Tensor, as_axis, errors
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import Function, batch_along_axis, define, elementwise, in_float32

elementwise(
    "Relu(features): max(features, 0).",
    lambda x, out=None: np.maximum(x, 0, out=out),
    "features <= (T)0 ? (T)0 : features",
    lambda g, out: raw.SelectV2(out > 0, g, 0),
    formula=lambda x: raw.SelectV2(x < 0, 0, x),
    selects=True,
    dtypes=NUMBERS,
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
)
elementwise(
    "Softplus(features): log(1 + exp(features)).",
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))),
    "(features > (T)0 ? features : (T)0) + log1p(exp(-fabs(features)))",
    lambda g, features: g * raw.Sigmoid(features),
    formula=in_float32(lambda x: raw.Relu(x) + raw.Log1p(raw.Exp(-abs(x)))),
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


def normalizer(name: str, doc: str, formula: Function, vjp: Function) -> None:
    define(
        f"{name}(logits): {doc}",
        attrs={"axis": -1},
        normalize=lambda logits, axis: {"axis": as_axis(axis, len(logits.shape))},
        decomposition=in_float32(formula),
        gradient=lambda op, g: vjp(g, op.outputs[0], op.get_attr("axis")),
        reads=["outputs"],
        wide=True,
        batch=batch_along_axis(name),
        samples=_logit_samples,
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

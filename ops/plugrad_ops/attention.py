"""Scaled dot-product attention, on tensors of shape (batch, length, heads, width).

The weights have an element for each query and key, so the tape does not keep them: the backward op
computes them again.
"""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from plugrad_core.extend import Record, Sample, Sampler, Spec, Tensor, errors, unbroadcast
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import define, require
from plugrad_ops.measures import BY_HEAD
from plugrad_ops.precision import at_least_float32
from plugrad_ops.tensors import cast, permuted, reshape

_SWAP = (0, 2, 1, 3)  # Exchanges the length and the heads.
_ATTR_DOCS = {
    "is_causal": "bool: query i sees only the keys up to i.",
    "scale": "float: finite, and never None.",
}


def _scores_shape(query: Spec | Tensor, key: Spec | Tensor) -> tuple[int, ...]:
    return query.shape[0], query.shape[2], query.shape[1], key.shape[1]


def _attrs(query: Spec, *rest: Spec, is_causal: Any, scale: Any, **flags: Any) -> dict[str, Any]:
    if scale is None:
        scale = 1 / math.sqrt(max([*query.shape[-1:], 1]))
    require(
        isinstance(scale, Real) and math.isfinite(scale),
        f"scale must be a finite number or None, not {scale!r}.",
    )
    require(isinstance(is_causal, int), f"is_causal must be a bool, not {is_causal!r:.40}.")
    flags = {name: bool(flag) for name, flag in flags.items()}
    return {"is_causal": bool(is_causal), "scale": float(scale), **flags}


def _attention_infer(query: Spec, key: Spec, value: Spec, *masks: Spec, **attrs: Any) -> Spec:
    require(
        len(query.shape) == len(key.shape) == len(value.shape) == 4,
        "query, key and value need four axes: (batch, length, heads, width).",
    )
    (batch, length, heads, width), groups = query.shape, key.shape[2]
    require(key.shape[:3] == value.shape[:3], "key and value may differ only in their width.")
    require(key.shape[::3] == (batch, width), "query and key need the same batch and width.")
    require(
        heads == groups or (groups and heads % groups == 0),
        f"the query's {heads} heads must be a multiple of the key's {groups}.",
    )
    require(len(masks) <= 1, f"it takes at most one mask, not {len(masks)}.")
    for mask in masks:
        if not (mask.dtype.is_bool or mask.dtype.is_floating):
            raise errors.ArgumentTypeError(
                f"the mask must be bools that keep or floats to add, not {mask.dtype}. "
                "For ones and zeros, pass `mask != 0`."
            )
        scores = _scores_shape(query, key)
        sizes = zip(mask.shape[::-1], scores[::-1], strict=False)
        require(
            len(mask.shape) <= 4 and all(size in (1, wanted) for size, wanted in sizes),
            f"the mask must broadcast to (batch, heads, query length, key length) = {scores}.",
        )
    return Spec((batch, length, heads, value.shape[3]), query.dtype)


def _as_matrices(x: Tensor, groups: int) -> Tensor:
    """A matrix for each of the key's heads. The heads that share one stack their rows."""
    batch, length, heads, width = x.shape
    rows = length * heads // groups if groups else length
    return reshape(permuted(at_least_float32(x), _SWAP), batch, groups, rows, width)


def _from_matrices(x: Tensor, like: Tensor) -> Tensor:
    batch, length, heads, _ = like.shape
    return cast(permuted(reshape(x, batch, heads, length, x.shape[3]), _SWAP), like.dtype)


def _weights(
    query: Tensor,
    key: Tensor,
    masks: Sequence[Tensor],
    shape: Sequence[int],
    is_causal: bool,
    scale: float,
) -> Tensor:
    """The softmax of the masked scores, in `shape`. A query that may see no key gets zeros."""
    scores = reshape(raw.MatMul(query, key, transpose_b=True), *shape) * scale
    for mask in masks:
        if mask.dtype.is_bool:
            scores = raw.SelectV2(mask, scores, -math.inf)
        else:
            scores = scores + cast(mask, scores.dtype)
    if is_causal:
        past = raw.Iota(size=shape[3]) <= reshape(raw.Iota(size=shape[2]), shape[2], 1)
        scores = raw.SelectV2(past, scores, -math.inf)
    peak = raw.Max(raw.StopGradient(scores), axis=3, keep_dims=True)
    sees_none = peak == -math.inf
    powers = raw.Exp(scores - raw.SelectV2(sees_none, 0, peak))
    weights: Tensor = powers * (
        1 / raw.SelectV2(sees_none, 1, raw.Sum(powers, axis=3, keep_dims=True))
    )
    return weights


def _attention(query: Tensor, key: Tensor, value: Tensor, *masks: Tensor, **attrs: Any) -> Tensor:
    q, k, v = (_as_matrices(x, key.shape[2]) for x in (query, key, value))
    weights = _weights(q, k, masks, _scores_shape(query, key), **attrs)
    return _from_matrices(raw.MatMul(reshape(weights, *q.shape[:3], k.shape[2]), v), query)


def _attention_gradient(op: Record, g: Tensor) -> Any:
    gradients = raw.AttentionGrad(g, *op.inputs, **op.attrs, with_mask=True in op.needs[3:])
    return [*gradients, None][: len(op.inputs)]


def _attention_grad_infer(dy: Spec, *inputs: Spec, with_mask: bool, **attrs: Any) -> list[Spec]:
    output = _attention_infer(*inputs)
    require(dy.shape == output.shape, f"dy must have the shape {output.shape}.")
    has_float_mask = any(mask.dtype.is_floating for mask in inputs[3:])
    require(has_float_mask or not with_mask, "with_mask needs a mask of floats.")
    return list(inputs[: 3 + with_mask])


def _attention_grad(
    dy: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *masks: Tensor,
    is_causal: bool,
    scale: float,
    with_mask: bool,
) -> list[Tensor]:
    g, q, k, v = (_as_matrices(x, key.shape[2]) for x in (dy, query, key, value))
    shape, stacked = _scores_shape(query, key), (*q.shape[:3], k.shape[2])
    weights = _weights(q, k, masks, shape, is_causal, scale)
    dweights = reshape(raw.MatMul(g, v, transpose_b=True), *shape)
    dscores = raw.SoftmaxGrad(dweights, weights)
    dproducts = reshape(dscores * scale, *stacked)
    gradients = [
        _from_matrices(raw.MatMul(dproducts, k), query),
        _from_matrices(raw.MatMul(dproducts, q, transpose_a=True), key),
        _from_matrices(raw.MatMul(reshape(weights, *stacked), g, transpose_a=True), value),
    ]
    if with_mask:
        gradients.append(cast(unbroadcast(dscores, masks[0].shape), masks[0].dtype))
    return gradients


def _attention_samples(s: Sampler) -> list[Sample]:
    def operands(batch: int, heads: int, groups: int, length: int, width: int) -> list[Any]:
        shapes = [
            (s.m, heads, width),
            (length, groups, width),
            (length, groups, width if s.tile > 1 else 2),
        ]
        return [s.values(batch, *shape) for shape in shapes]

    return [
        Sample(*operands(2, 2, 2, s.n, 2 * s.tile), is_causal=True),
        Sample(*operands(1, 4, 2, s.n, max(2, s.tile // 2)), s.mask(s.m, s.n), scale=0.25),
        Sample(*operands(2, 1, 1, 3, s.n), s.values(2, 1, 1, 3)),
    ]


def _attention_grad_samples(s: Sampler) -> list[Sample]:
    return [
        Sample(
            s.values(*each.inputs[0].shape[:3], each.inputs[2].shape[3]),
            *each.inputs,
            **each.attrs,
            with_mask=any(mask.dtype != bool for mask in each.inputs[3:]),
        )
        for each in _attention_samples(s)
    ]


define(
    "Attention(query, key, value, *mask): softmax(scale * query key' + mask) value, for each head. "
    "`query` is (batch, queries, heads, width), `key` (batch, keys, groups, width), `value` "
    "(batch, keys, groups, value width) and the result (batch, queries, heads, value width). "
    "Head h uses group h // (heads / groups). At most one mask broadcasts to (batch, heads, "
    "queries, keys): floats to add, or bools that are true where a query may see a key. A query "
    "that sees none gives zeros.",
    attrs={"is_causal": False, "scale": None},
    attr_docs=_ATTR_DOCS,
    own_dtype=["mask"],
    normalize=_attrs,
    infer=_attention_infer,
    decomposition=_attention,
    gradient=_attention_gradient,
    reads=["inputs"],
    samples=_attention_samples,
    sizes={"bert": lambda s: Sample(*s.values(3, *BY_HEAD))},
)
define(
    "AttentionGrad(dy, query, key, value, *mask): The gradients of Attention's query, key and "
    "value, and if `with_mask` of its mask, each in the shape of that input. `dy` has the shape of "
    "Attention's result.",
    attrs={"is_causal": False, "scale": None, "with_mask": False},
    attr_docs={**_ATTR_DOCS, "with_mask": "bool: the mask's gradient is a fourth output."},
    own_dtype=["mask"],
    normalize=lambda dy, *inputs, **attrs: _attrs(*inputs, **attrs),
    infer=_attention_grad_infer,
    decomposition=_attention_grad,
    samples=_attention_grad_samples,
    sizes={"bert": lambda s: Sample(*s.values(4, *BY_HEAD))},
)

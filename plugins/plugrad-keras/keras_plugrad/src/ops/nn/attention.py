"""Scaled dot-product attention."""

import math
from typing import Any

import plugrad as pg
from keras_plugrad.src.conversion import cast
from keras_plugrad.src.ops.operands import as_bool, as_floats


def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    scale: Any = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> pg.Tensor:
    """The fused op, whatever `flash_attention` says. A query that sees no key gives zeros."""
    if attn_logits_soft_cap is not None:
        raise pg.errors.UnimplementedError("The plugrad backend has no `attn_logits_soft_cap`.")
    query, key, value = as_floats(query, key, value)
    if {query.ndim, key.ndim, value.ndim} != {4}:
        raise pg.errors.InvalidArgumentError(
            "`dot_product_attention` only supports 4D inputs, of shape (batch, length, heads, "
            f"width), unlike {query.shape}, {key.shape} and {value.shape}."
        )
    if mask is not None:
        mask = as_bool(mask)
    if bias is not None:
        bias = cast(bias, query.dtype.name)
        mask = bias if mask is None else pg.where(mask, bias, -math.inf)
    if scale is not None and not isinstance(scale, int | float):
        query, scale = query * cast(scale, query.dtype.name), 1.0
    return pg.nn.attention(query, key, value, mask, is_causal, scale)

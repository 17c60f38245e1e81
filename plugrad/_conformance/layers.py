"""Calls shaped like the layers of real models, for which libraries have kernels of their own."""

from collections.abc import Callable
from functools import partial
from typing import Any

from plugrad_core.extend import Op, Sample, Sampler

_SIDE = 1024

# The batch, the image's side, the channels in and out, the groups, the filter's side, the stride.
_CONVOLUTIONS = (
    (4, 16, 512, 512, 1, 1, 1),
    (2, 16, 256, 512, 1, 1, 2),
    (2, 32, 128, 128, 1, 3, 2),
    (2, 16, 64, 64, 1, 3, 1),
    (2, 32, 3, 64, 1, 7, 2),
    (2, 16, 128, 128, 128, 3, 1),
)

# The batch, the queries, the keys, the query's heads, the key's, their width, and `is_causal`.
_ATTENTIONS = (
    *((2, 128, 128, 2, 2, width, causal) for width in (32, 64, 128) for causal in (False, True)),
    (1, 128, 128, 4, 2, 128, True),
    (1, 1, 1024, 2, 2, 128, False),
    (1, 128, 4096, 1, 1, 64, False),
    (1, 4096, 128, 1, 1, 64, False),
    (1, 1024, 1024, 1, 1, 64, True),
)


def _product(s: Sampler, **attrs: Any) -> list[Sample]:
    return [Sample(s.values(_SIDE, _SIDE), s.values(_SIDE, _SIDE), **attrs)]


def _convolutions(rank: int, roles: str, s: Sampler) -> list[Sample]:
    """`roles` names the op's inputs in `y = convolution(x, w)`."""
    found = []
    for batch, side, channels, filters, groups, taps, stride in _CONVOLUTIONS:
        image = (side, side) if rank == 2 else (4, side // 2, side // 2)
        window = (taps, taps) if rank == 2 else (min(taps, 3),) * 3
        x, w = (batch, *image, channels), (*window, channels // groups, filters)
        shapes = {"x": x, "w": w, "y": (batch, *(n // stride for n in image), filters)}
        sizes = {"wy": {"input_sizes": x}, "xy": {"filter_sizes": w}}.get(roles, {})
        padding = tuple((n // 2, n // 2) for n in window)  # Libraries decline uneven padding.
        inputs = (s.values(*shapes[role]) for role in roles)
        found.append(Sample(*inputs, strides=stride, padding=padding, **sizes))
    return found


def _attentions(roles: str, s: Sampler) -> list[Sample]:
    """Each of `roles` is an input with the shape of the query or of the key."""
    found = []
    for batch, queries, keys, heads, groups, width, is_causal in _ATTENTIONS:
        shapes = {"q": (batch, queries, heads, width), "k": (batch, keys, groups, width)}
        found.append(Sample(*(s.values(*shapes[role]) for role in roles), is_causal=is_causal))
    return [*found, Sample(*(s.values(2, 128, 2, 64) for _ in roles), s.mask(2, 1, 1, 128))]


_CALLS: dict[str, Callable[[Sampler], list[Sample]]] = {
    "MatMul": _product,
    "Einsum": partial(_product, equation="ij,jk->ik"),
    "Attention": partial(_attentions, "qkk"),
    "AttentionGrad": partial(_attentions, "qqkk"),
    **{
        f"Conv{rank}D{ending}": partial(_convolutions, rank, roles)
        for rank in (2, 3)
        for ending, roles in {"": "xw", "BackpropInput": "wy", "BackpropFilter": "xy"}.items()
    },
}


def has_calls(op: Op) -> bool:
    return op.name in _CALLS


def calls(op: Op, s: Sampler) -> list[Sample]:
    return _CALLS[op.name](s)

"""Lists of tensors in which None stands for a zero that is left out, and masks over them."""

from collections.abc import Sequence
from typing import Any

Tensors = Sequence[Any]
"""Where it says so, None may stand for zeros of a type that is not known yet."""

Mask = tuple[bool, ...]


def mask_of(values: Tensors) -> Mask:
    return tuple([each is not None for each in values])


def present(values: Tensors) -> list[Any]:
    return [each for each in values if each is not None]


def picked(values: Tensors, mask: Sequence[bool]) -> list[Any]:
    return [each for each, wanted in zip(values, mask, strict=True) if wanted]


def scattered(mask: Tensors, values: Tensors) -> list[Any]:
    """`values` at the places where `mask` is neither False nor None, and None at the others."""
    rest = iter(values)
    return [None if each is None or each is False else next(rest) for each in mask]

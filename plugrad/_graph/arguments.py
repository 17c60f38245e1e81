"""Hands a function's body other tensors in place of those among its arguments."""

import copy
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from plugrad._graph.signature import has_attributes
from plugrad_core.extend import Tensor


def _parts(value: Any) -> dict[Any, Any]:
    """What a container holds, in the order in which `signature.key_of` goes through it."""
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else vars(value) if has_attributes(value) else {}


def leaves(value: Any) -> list[Any]:
    """All that is in `value` and holds nothing itself."""
    return [leaf for part in _parts(value).values() for leaf in leaves(part)] or [value]


def _filled(container: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(container, tuple):
        return getattr(container, "_make", type(container))(parts.values())
    if isinstance(container, list):
        container[:] = parts.values()
    else:
        (own := _parts(container)).clear()
        own.update(parts)
    return container


def _same(first: dict[Any, Any], second: dict[Any, Any]) -> bool:
    return list(first) == list(second) and all(map(operator.is_, first.values(), second.values()))


@contextmanager
def replaced(arguments: Any, replace: Callable[[Any], Tensor]) -> Iterator[Any]:
    """`arguments` with `replace(leaf)` for each tensor and array in them.

    The containers on the way are copies. What the block changes in those reaches the originals.
    """
    copies: dict[int, tuple[Any, Any, dict[Any, Any]]] = {}  # The original, the copy, its parts.

    def swapped(value: Any) -> Any:
        parts = {key: swapped(item) for key, item in _parts(value).items()}
        if isinstance(value, Tensor | np.ndarray):
            new = replace(value)
        elif _same(parts, _parts(value)):
            return value
        else:
            new = _filled(copy.copy(value), parts)
        copies[id(new)] = value, new, parts
        return new

    try:
        yield swapped(arguments)
    finally:
        for original, new, before in copies.values():
            if not _same(after := _parts(new), before):
                _filled(original, {k: copies.get(id(x), (x,))[0] for k, x in after.items()})
        copies.clear()  # `swapped` refers to itself, and must not keep tensors alive.

"""Hands a function's body other tensors in place of those among its arguments."""

import copy
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from plugrad._graph.signature import has_attributes
from plugrad_core.frontend.tensor import Tensor


def _parts(value: Any) -> dict[Any, Any] | None:
    """What a container holds, in the order in which `signature.key_of` goes through it."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return vars(value) if has_attributes(value) else None


def leaves(value: Any) -> Iterator[Any]:
    """All that is in `value` and is no container."""
    parts = _parts(value)
    if parts is None:
        yield value
    else:
        for part in parts.values():
            yield from leaves(part)


def _fill(container: Any, parts: dict[Any, Any]) -> None:
    if isinstance(container, list):
        container[:] = parts.values()
    else:
        own = container if isinstance(container, dict) else vars(container)
        own.clear()
        own.update(parts)


def _tuple_like(value: tuple[Any, ...], parts: dict[Any, Any]) -> Any:
    return (
        type(value)(*parts.values()) if hasattr(value, "_fields") else type(value)(parts.values())
    )


class _Copies:
    def __init__(self, replace: Callable[[Any], Tensor]) -> None:
        self._replace = replace
        self._pairs: dict[int, tuple[Any, Any]] = {}  # (copy, original), by the copy's id.
        self._filled: list[tuple[Any, dict[Any, Any]]] = []

    def of(self, value: Any) -> Any:
        if isinstance(value, Tensor | np.ndarray):
            new = self._replace(value)
        else:
            parts = _parts(value) or {}
            swapped = {key: self.of(item) for key, item in parts.items()}
            if all(map(operator.is_, parts.values(), swapped.values())):
                return value
            if isinstance(value, tuple):
                new = _tuple_like(value, swapped)
            else:
                new = copy.copy(value)
                _fill(new, swapped)
                self._filled.append((new, swapped))
        self._pairs[id(new)] = new, value
        return new

    def write_back(self) -> None:
        for new, before in self._filled:
            after = _parts(new) or {}
            if list(after) != list(before) or not all(
                map(operator.is_, after.values(), before.values())
            ):
                originals = {key: self._pairs.get(id(x), (x, x))[1] for key, x in after.items()}
                _fill(self._pairs[id(new)][1], originals)


@contextmanager
def replaced(value: Any, replace: Callable[[Any], Tensor]) -> Iterator[Any]:
    """`value` with `replace(leaf)` for each tensor and array in it.

    The containers on the way are copies. What the block changes in those reaches the originals.
    """
    copies = _Copies(replace)
    try:
        yield copies.of(value)
    finally:
        copies.write_back()

"""Watches the Python values that a trace has frozen: those that `reach` finds."""

import weakref
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from plugrad._function import signature
from plugrad._function.reach import Address, Place

_LARGEST_COMPARED = 1 << 16  # Bytes. A larger array is watched only for being replaced.
_UNREADABLE = (AttributeError, LookupError, ReferenceError, TypeError)


def _test_for(value: Any) -> Callable[[Any], bool]:
    """Tells whether a later value is the same to a trace. It keeps no object alive."""
    kind = type(value)
    if isinstance(value, signature.PLAIN):
        key = signature.key_of(value, [])
        return lambda now: now is value or (type(now) is kind and signature.key_of(now, []) == key)
    if isinstance(value, np.ndarray) and value.nbytes <= _LARGEST_COMPARED:
        held = value.shape, value.dtype, value.tobytes()
        return lambda now: type(now) is kind and (now.shape, now.dtype, now.tobytes()) == held
    if isinstance(value, dict | list | tuple):  # Its items are places of their own.
        size = len(value)
        return lambda now: type(now) is kind and len(now) == size
    try:
        find = weakref.ref(value)
    except TypeError:
        address = id(value)
        return lambda now: type(now) is kind and id(now) == address
    return lambda now: now is find() and now is not None


class Guard:
    """The values in some places, as they are now."""

    def __init__(self, places: Sequence[Place]) -> None:
        self._watched = [
            (place.name, place.read, _test_for(place.value))
            for place in places
            if place.is_read and not isinstance(place.value, ModuleType)
        ]

    def changed(self) -> str | None:
        """The name of a value that has changed, if any has."""
        name = None
        try:
            for name, read, is_same in self._watched:
                if not is_same(read()):
                    return name
        except _UNREADABLE:
            return name
        return None


class Tallies:
    """Finds the numbers that a body counts with, and the containers that it adds to.

    If those were watched, a trace for one signature would spoil those for all others.
    """

    def __init__(self, places: Sequence[Place]) -> None:
        self._before = [
            (place, Guard([place]))
            for place in places
            if type(place.value) in (int, float) or isinstance(place.value, dict | list)
        ]

    def take(self) -> set[Address]:
        """The addresses of those that have changed. This lets go of all values."""
        before, self._before = self._before, []
        return {place.address for place, guard in before if guard.changed()}

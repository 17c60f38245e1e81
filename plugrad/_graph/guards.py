"""Watches the Python values that a trace has frozen: those that `reach` finds."""

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from plugrad._graph import signature
from plugrad._graph.reach import MOST_ITEMS, Address, Place

_LARGEST_COMPARED = 1 << 16  # Bytes. A larger array is watched only for being replaced.
_GROWING = (list, set, deque)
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
    if isinstance(value, set) and len(value) <= MOST_ITEMS:
        members = hash(frozenset(value))
        return lambda now: type(now) is kind and hash(frozenset(now)) == members
    if isinstance(value, (dict, tuple, *_GROWING)):  # Its items are places of their own.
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


class Writes(NamedTuple):
    """What a body has done to the places that it may use.

    Attributes:
        counters: The numbers that it counts with, and the sequences and sets that it adds to. If
            those were watched, a trace for one signature would spoil those for all others.
        grown: The dicts that it adds to. Only their sizes are such counters.
        replaced: The name of some other value that it reads and has changed, so that it may take
            another way in the next call.
    """

    counters: set[Address]
    grown: set[Address]
    replaced: str


class Before:
    """Some places, before a body runs."""

    def __init__(self, places: Sequence[Place]) -> None:
        self._places = [
            (place, Guard([place]), set(place.value) if isinstance(place.value, dict) else set())
            for place in places
        ]

    def writes(self) -> Writes:
        """This lets go of all values."""
        before, self._places = self._places, []
        counters, grown, replaced = set(), set(), ""
        for place, guard, keys in before:
            if not guard.changed():
                continue
            old, now = place.value, _now(place)
            if now is old and isinstance(now, dict):
                grown.add(place.address)
                counters |= {(id(now), key) for key in now.keys() - keys if _is_number(now[key])}
            elif _is_counter(old, now):
                counters.add(place.address)
            elif place.key != "built":  # A layer builds itself out of the tracer's sight.
                replaced = replaced or place.name
        return Writes(counters, grown, replaced)


def _now(place: Place) -> Any:
    with suppress(*_UNREADABLE):
        return place.read()


def _is_counter(old: Any, now: Any) -> bool:
    if now is old:  # It has changed in place.
        return isinstance(now, _GROWING)
    return _is_number(old) and _is_number(now)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)

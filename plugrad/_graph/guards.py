"""Watches the Python values that a trace has frozen: those that `reach` finds."""

import array
import gc
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from typing import Any

import numpy as np

from plugrad._graph import signature
from plugrad._graph.places import MISSING, MOST_ITEMS, Place, Reader, has_type, weak_reference
from plugrad._graph.reach import MAPPINGS
from plugrad_core.frontend import foreign
from plugrad_core.frontend.tensor import Operand

Test = Callable[[Any], bool]

_LARGEST_COMPARED = 1 << 16  # Bytes. A larger array is watched only for being replaced.
_NOTHING = object()


class Guard:
    """The values in some places, as they are now.

    Args:
        whole: The ids of the dicts whose keys count, and not only the items among `places`.

    Attributes:
        numbers: The names of the values that are Python or NumPy numbers.
    """

    def __init__(self, places: Iterable[Place], whole: Set[int] = frozenset()) -> None:
        groups: dict[int, list[Place]] = defaultdict(list)
        for place in places:
            groups[id(place.anchor)].append(place)
        self.numbers = {p.name for group in groups.values() for p in group if is_number(p.value)}
        self._groups = [
            (group[0].anchor, [_check(place, id(place.value) in whole) for place in group])
            for group in groups.values()
        ]

    def changed(self) -> str | None:
        """The name of a value that has changed, if any has."""
        for anchor, checks in self._groups:
            if anchor is not None and anchor() is None:
                continue
            name = None
            try:
                for name, read, held, is_same in checks:
                    if (now := read()) is not held and not is_same(now):
                        return name
            except Exception:  # What held the value is gone, or is something else.
                return name
        return None


def _check(place: Place, has_keys: bool) -> tuple[str, Reader, Any, Test]:
    value = place.value
    held = value if value is MISSING or _is_plain(value) else _NOTHING
    return place.name, place.read, held, test_for(value, has_keys)


def is_number(value: Any) -> bool:
    return type(value) in (int, float, complex) or has_type(value, np.number)


def _is_plain(value: Any) -> bool:
    return has_type(value, signature.PLAIN) and not has_type(value, np.void)


def test_for(value: Any, has_keys: bool = True) -> Test:
    """Tells whether a later value is the same to a trace. It keeps no model or tensor alive.

    A container's items and an object's attributes are places of their own.
    """
    kind = type(value)
    if _is_plain(value):
        key = signature.key_of(value, [])
        return lambda now: now is value or (type(now) is kind and signature.key_of(now, []) == key)
    if issubclass(kind, MAPPINGS) and not has_keys:
        return lambda now: type(now) is kind
    if issubclass(kind, (set, *MAPPINGS)) and len(value) <= MOST_ITEMS:
        collect: Any = set if issubclass(kind, set) else list
        if all(map(_is_plain, value)):
            members = collect(value)
            return lambda now: type(now) is kind and collect(now) == members
        members = collect(map(_weakly, value))
        return lambda now: type(now) is kind and collect(map(_weakly, now)) == members
    if issubclass(kind, (list, tuple, deque, set, *MAPPINGS)):
        size = len(value)
        return lambda now: type(now) is kind and len(now) == size
    if (elements := _elements(value)) is None:
        return _identity_test(value)
    if issubclass(kind, np.ndarray):
        return lambda now: type(now) is kind and _elements(now) == elements
    is_it = _identity_test(value)
    return lambda now: is_it(now) and _elements(now) == elements


def _weakly(member: Any) -> Any:
    """Hashes and compares as `member` does, while that lives."""
    if type(member) is tuple:
        return tuple(map(_weakly, member))
    return member if _is_plain(member) else weak_reference(member) or member


def _elements(value: Any) -> Any:
    """Something to compare for the elements of a small array of any library, else None."""
    if not has_type(value, np.ndarray):
        kind = type(value)
        is_buffer = kind in (bytearray, array.array)
        if not (is_buffer or hasattr(kind, "__array__")) or issubclass(kind, Operand):
            return None
        with suppress(Exception):  # It has no shape, or is on a device.
            size = len(value) if is_buffer else math.prod(value.shape)
            if size <= _LARGEST_COMPARED and not foreign.converters_for(kind):
                return _elements(np.asarray(value))
        return None
    if value.nbytes > _LARGEST_COMPARED:
        return None
    if value.dtype == object:  # Its bytes are addresses, which stay unique while these live.
        return value.shape, value.tobytes(), [x for x in value.flat if _is_plain(x)]
    return value.shape, value.dtype, value.tobytes()


def _identity_test(value: Any) -> Test:
    if (find := weak_reference(value)) is not None:
        return lambda now: now is find() and now is not None
    if _is_inert(value):
        return lambda now: now is value
    # Holding it could keep `self` alive. Another at its address is told apart by its attributes.
    kind, address = type(value), id(value)
    return lambda now: type(now) is kind and id(now) == address


def _is_inert(value: Any) -> bool:
    """Whether it holds nothing but plain values, as a sentinel, a date or a fraction does."""
    parts = [value]
    for part in parts:  # It grows.
        if has_type(part, dict | Operand | np.ndarray) or len(parts) > MOST_ITEMS:
            return False
        parts += [each for each in gc.get_referents(part) if not _is_plain(each)]
    return True

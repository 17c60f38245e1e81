"""`Place`: where a Python value is kept, and how to read it there without running user code."""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import CellType, FunctionType, MappingProxyType
from typing import Any

Reader = Callable[[], Any]
Getter = Callable[[Any, Any], Any]
Address = tuple[int, Any]

MISSING: Any = object()  # What an empty place holds.
MOST_ITEMS = 1024  # Each place costs every call a little, so a longer container is not entered.


@dataclass(slots=True, eq=False)
class Place:
    """`owner` has `value` under `key`.

    Attributes:
        read: Gives what is there later, or raises. It refers to objects only weakly where it can,
            or else a method's trace would keep `self` alive.
        anchor: The object that it was found from, if only a library is known to hold that. The
            call itself may have made it, so the place counts only while it lives.
        is_read: False if the code only assigns to it.
        is_spelled: False if the code does not name it, and only might come across it.
    """

    owner: Any
    key: Any
    value: Any
    name: str
    read: Reader
    anchor: Reader | None
    is_read: bool
    is_spelled: bool = True

    @property
    def address(self) -> Address:
        return id(self.owner), self.key


def has_type(value: Any, kinds: Any) -> bool:
    """As `isinstance`, but it does not ask a proxy for its `__class__`."""
    return issubclass(type(value), kinds)


def weak_reference(value: Any) -> Reader | None:
    try:
        return weakref.ref(value)
    except TypeError:
        return None


def member(kind: type, key: str) -> Any:
    """What a class or its bases have under `key`, unbound."""
    for base in kind.__mro__:
        if key in (members := vars(base)):
            return members[key]
    return MISSING


def own_attributes(owner: Any) -> Mapping[str, Any]:
    """`vars(owner)`, or nothing."""
    lookup: Any = type(owner).__getattribute__
    if isinstance(lookup, FunctionType):
        lookup = object.__getattribute__
    try:
        found = lookup(owner, "__dict__")
    except Exception:  # It has none, or is a proxy for nothing.
        return {}
    return found if has_type(found, dict | MappingProxyType) else {}


def own_attribute(owner: Any, key: str) -> Any:
    return item(own_attributes(owner), key)


def attribute(owner: Any, key: str) -> Any:
    return getattr(owner, key, MISSING)


def static_attribute(owner: Any, key: str) -> Any:
    """As `attribute`, past any `__getattr__` or `__getattribute__`."""
    try:
        return object.__getattribute__(owner, key)
    except AttributeError:
        return MISSING


def item(owner: Any, key: Any) -> Any:
    if isinstance(owner, dict):
        return dict.get(owner, key, MISSING)
    return owner.get(key, MISSING) if type(owner) is MappingProxyType else owner[key]


def cell_content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def captured(function: Any, index: int) -> Any:
    return cell_content(function.__closure__[index])


def reader(owner: Reader, get: Getter, key: Any) -> Reader:
    """Reads `get(owner(), key)`."""
    if get is attribute and isinstance(owner, weakref.ref):  # A proxy needs no Python frame.
        return partial(getattr, weakref.proxy(owner()), key, MISSING)
    if get is own_attribute and isinstance(owner, weakref.ref):
        kind = type(owner())
        if kind.__dictoffset__ and not isinstance(kind.__getattribute__, FunctionType):
            return lambda: owner().__dict__.get(key, MISSING)
    return lambda: get(owner(), key)

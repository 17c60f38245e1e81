"""Finds the Python values that a function may use although it is not passed them.

The search starts at the function and at the objects among its arguments. It follows globals,
captured names and the items of containers, and each attribute that some code on the way mentions.
It does not enter a library's code, but it knows what a library's layers and optimizers read.
"""

import inspect
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Set
from functools import partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from plugrad._api.module import Module
from plugrad._graph import mentions
from plugrad._nn.optimizers import Optimizer
from plugrad_core.frontend.tensor import Operand
from plugrad_core.types import locations

Reader = Callable[[], Any]
Address = tuple[int, Any]

MOST_ITEMS = 1024  # Each place costs every call a little, so a longer container is not entered.
_MOST_PLACES = 1 << 14
_ENDS = (bool, int, float, str, bytes, type(None), CodeType, Operand)
_RUN_UNMENTIONED = ("__call__", "__enter__", "__getitem__", "__iter__", "__len__", "call")
_PRIVATE_SETTINGS = ("_layers", "_schedule", "_trainable")
_WRAPPED = {
    MethodType: ("__self__", "__func__"),
    partial: ("func", "args", "keywords"),
    property: ("fget",),
}


class Place(NamedTuple):
    """`owner` has `value` under `key`.

    Attributes:
        read: Gives what is there later, or raises. It refers to objects only weakly where it can,
            or else a method's trace would keep `self` alive.
        is_read: False if the code only assigns to it.
    """

    owner: Any
    key: Any
    value: Any
    name: str
    read: Reader
    is_read: bool = True

    @property
    def address(self) -> Address:
        return id(self.owner), self.key


def places(function: Any, arguments: Iterable[Any], but: Set[Address] = frozenset()) -> list[Place]:
    """What `function` may use when it is passed these objects, `but` for some addresses."""
    roots, search, known = [function, *arguments], _Search(_package(function)), -1
    while known != search.knowledge():  # Code that is found late may mention what was passed over.
        known = search.knowledge()
        found = search.run(roots, set(but))
    return found


def _package(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(name).partition(".")[0]


class _Search:
    def __init__(self, home: str) -> None:
        self._home = home
        self._mentioned: dict[str, set[str]] = defaultdict(set, attribute={*_RUN_UNMENTIONED})

    def knowledge(self) -> int:
        return sum(map(len, self._mentioned.values()))

    def run(self, roots: list[Any], taken: set[Address]) -> list[Place]:
        found: list[Place] = []
        entered: set[int] = set()
        pending: list[tuple[Any, str, Reader]] = [(root, "", _always(root)) for root in roots]
        for value, name, read in pending:  # It grows, and the nearest places come first.
            if isinstance(value, _ENDS) or id(value) in entered or len(found) > _MOST_PLACES:
                continue
            entered.add(id(value))
            read = _weakly(value, read)
            pending += self._fixed_parts(value, name, read)
            for place in self._places(value, name, read):
                if place.address not in taken:
                    taken.add(place.address)
                    found.append(place)
                    pending += [(place.value, place.name, place.read)] * place.is_read
        return found

    def _is_library(self, value: Any) -> bool:
        """Of a function, a class or a Python module. The traced function's own package is none."""
        package = _package(value)
        if package in locations.PACKAGES:
            return True
        file = str(getattr(sys.modules.get(package), "__file__", ""))
        return package != self._home and (package in sys.stdlib_module_names or "-packages" in file)

    def _classes(self, value: Any) -> list[type]:
        bases = (value if isinstance(value, type) else type(value)).__mro__
        return [kind for kind in bases if not self._is_library(kind)]

    def _fixed_parts(
        self, value: Any, name: str, read: Reader
    ) -> Iterator[tuple[Any, str, Reader]]:
        """What needs no watching: that which a wrapper wraps, and an object's methods."""
        wraps = inspect.getattr_static(value, "__wrapped__", None) is not None
        for key in (*_WRAPPED.get(type(value), ()), *["__wrapped__"] * wraps):
            yield getattr(value, key, None), name, partial(_attribute, read, key)
        for kind in self._classes(value):
            for key in sorted(self._mentioned["attribute"].intersection(vars(kind))):
                if hasattr(type(member := vars(kind)[key]), "__get__"):
                    yield member, key, _always(member)

    def _places(self, value: Any, name: str, read: Reader) -> Iterator[Place]:
        if isinstance(value, FunctionType | ModuleType | type) and self._is_library(value):
            return
        if isinstance(value, FunctionType):
            yield from self._variables(value, read)
        elif isinstance(value, dict | list | tuple | deque) and len(value) <= MOST_ITEMS:
            yield from self._items(value, name, read)
        yield from self._attributes(value, name, read)

    def _variables(self, function: FunctionType, read: Reader) -> Iterator[Place]:
        own, known = mentions.in_code(function.__code__), function.__globals__
        for what, key in own:
            self._mentioned[what].add(key)
        used = self._mentioned["read"]
        for key in sorted(key for what, key in own if what == "global" and key in known):
            yield Place(known, key, known[key], key, partial(known.get, key), key in used)
        for key in ("__code__", "__defaults__", "__kwdefaults__"):  # Reloading replaces these.
            if value := getattr(function, key):
                name = f"{function.__name__}.{key}"
                yield Place(function, key, value, name, partial(_attribute, read, key))
        for index, cell in enumerate(function.__closure__ or ()):
            key, content = function.__code__.co_freevars[index], partial(_content, read, index)
            yield Place(cell, key, content(), key, content, key in used)

    def _items(self, value: Any, name: str, read: Reader) -> Iterator[Place]:
        """Of a dict whose keys the code spells out, only those."""
        items = dict(dict.items(value) if isinstance(value, dict) else enumerate(value))
        for key in [key for key in items if key in self._mentioned["string"]] or items:
            shown = repr(key) if isinstance(key, int | str) else "..."
            yield Place(value, key, items[key], f"{name}[{shown}]", partial(_item, read, key))

    def _attributes(self, value: Any, name: str, read: Reader) -> Iterator[Place]:
        settings: set[str] = set()
        if isinstance(value, Module | Optimizer):
            for kind in filter(self._is_library, type(value).__mro__):
                settings.update(key for key in mentions.attributes_of(kind) if key[0] != "_")
            settings.update(_PRIVATE_SETTINGS)
        wanted = self._mentioned["attribute"] | settings
        holders = [getattr(value, "__dict__", ()), *map(vars, self._classes(value))]
        for key in sorted({key for holder in holders for key in wanted.intersection(holder)}):
            if _is_stored(value, key):
                path, get = f"{name}.{key}" if name else key, partial(_attribute, read, key)
                if isinstance(read, weakref.ref):  # A proxy needs no Python frame.
                    get = partial(getattr, weakref.proxy(value), key, None)
                is_read = key in settings or key in self._mentioned["read"]
                yield Place(value, key, get(), path, get, is_read)


def _is_stored(owner: Any, name: str) -> bool:
    """Whether looking the attribute up runs no code, and binds no method."""
    member = inspect.getattr_static(owner, name, None)
    return not hasattr(type(member), "__get__") or (
        not isinstance(owner, type)
        and (
            type(member) is MemberDescriptorType
            or member is getattr(owner, "__dict__", {}).get(name)
        )
    )


def _always(value: Any) -> Reader:
    return lambda: value


def _weakly(value: Any, otherwise: Reader) -> Reader:
    try:
        return weakref.ref(value)
    except TypeError:
        return otherwise


def _attribute(owner: Reader, name: str) -> Any:
    return getattr(owner(), name, None)


def _item(owner: Reader, key: Any) -> Any:
    container = owner()
    return dict.get(container, key) if isinstance(container, dict) else container[key]


def _content(function: Reader, index: int) -> Any:
    try:
        return function().__closure__[index].cell_contents
    except ValueError:  # The name is not bound.
        return None

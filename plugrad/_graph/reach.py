"""Finds the Python values that running code may use although it is not passed them.

The search starts at some roots and at the globals of each function that has run. It follows the
captured names of those functions, the items of containers, and each attribute that they mention.
It goes on from where it stopped whenever another function starts. It does not enter a library's
code, but it knows what layers, optimizers and Python's own container classes read.
"""

import builtins
import importlib.util
import sys
import weakref
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Iterable, Set
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import partial, partialmethod
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from plugrad._api.module import Module
from plugrad._graph import libraries, mentions, places
from plugrad._graph.places import MISSING, MOST_ITEMS, Address, Getter, Place, Reader, has_type
from plugrad._nn.optimizers import Optimizer
from plugrad_core.frontend.tensor import Operand

_MOST_ITEMS_IN_ALL = 1 << 14
_ENDS = (bool, int, float, complex, str, bytes, type(None), CodeType, Operand, np.generic)
_HAVE_SETTINGS = (Module, Optimizer, UserDict, UserList, ChainMap)
_PRIVATE_SETTINGS = ("_layers", "_schedule", "_trainable")
_PLAIN_DICTS = (dict, defaultdict, OrderedDict, Counter, MappingProxyType)
_WRAPPED: dict[type, tuple[str, ...]] = {
    BuiltinMethodType: ("__self__",),
    MethodType: ("__self__", "__func__"),
    classmethod: ("__func__",),
    defaultdict: ("default_factory",),
    partial: ("func", "args", "keywords"),
    partialmethod: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
}
MAPPINGS = (dict, MappingProxyType)
CONTAINERS = (*MAPPINGS, list, tuple, deque, set)


class Knowledge:
    """What the functions that have run mention.

    Attributes:
        homes: Packages that are the user's even if they are installed.
        functions: Each one's code and globals, by their ids.
        items: The constant keys that follow each name, and whether they are read.
        opened: The ids of arguments that have all their attributes read.
    """

    def __init__(self, homes: Set[str]) -> None:
        self.homes = homes
        self.functions: dict[tuple[int, int], tuple[CodeType, dict[str, Any]]] = {}
        self.names: dict[mentions.Kind, set[Any]] = defaultdict(set)
        self.items: dict[Any, dict[Any, bool]] = defaultdict(dict)
        self.opened: set[int] = set()
        self._classes: dict[type, _Class] = {}

    def of_class(self, kind: type) -> "_Class":
        if kind not in self._classes:
            users = [base for base in kind.__mro__ if not libraries.is_library(base, self.homes)]
            settings = set()
            for base in kind.__mro__ if issubclass(kind, _HAVE_SETTINGS) else ():
                if base not in users and base is not object:
                    settings |= {key for key in mentions.attributes_of(base) if key[0] != "_"}
                    settings.update(_PRIVATE_SETTINGS)
            hooks = [places.member(kind, key) for key in ("__getattr__", "__getattribute__")]
            is_hooked = hooks[0] is not MISSING or isinstance(hooks[1], FunctionType)
            get = places.static_attribute if is_hooked else places.attribute
            members = {key for base in users for key in vars(base)}
            self._classes[kind] = _Class(users, members, settings, get)
        return self._classes[kind]

    def may_compute(self, key: str) -> bool:
        """Whether a call such as `getattr(x, name)` may mean this attribute."""
        names = self.names
        return bool(names["fragment"]) and (
            key in names["string"]
            or key in names["value"]
            or any(key.startswith(x) or key.endswith(x) for x in names["fragment"] if x)
        )


class _Class(NamedTuple):
    """A class's bases that are the user's, what those define, and what the other bases read."""

    users: list[type]
    members: set[str]
    settings: set[str]
    get: Getter


@dataclass(slots=True, eq=False)
class Node:
    """An object that the search has entered.

    Attributes:
        keys: The names under which the code knows it.
        is_whole: The code may use any of its items.
        is_opened: The code may use any of its attributes.
    """

    value: Any
    name: str
    read: Reader
    anchor: Reader | None
    keys: set[Any] = field(default_factory=set)
    is_whole: bool = False
    is_opened: bool = False


class Search:
    """The objects and places found so far, in the order in which they were found.

    Args:
        but: Places to leave out, and the ids of values whose places to leave out.
        enters_all: Take each of the user's functions that is found to have run.
    """

    def __init__(
        self, known: Knowledge, but: Set[Address | int] = frozenset(), enters_all: bool = False
    ) -> None:
        self.nodes: dict[int, Node] = {}
        self.places: dict[Address, Place] = {}
        self.functions: dict[int, list[FunctionType]] = defaultdict(list)  # By their code's id.
        self._known, self._but, self._enters_all = known, but, enters_all
        self._pending: dict[Node, None] = {}
        self._waiting: dict[Any, dict[Node, None]] = defaultdict(dict)  # For news of a name.
        self._items_left = _MOST_ITEMS_IN_ALL

    def add_root(self, value: Any, name: str = "", is_anchor: bool = False) -> None:
        read = places.weak_reference(value)
        if read or not is_anchor:
            self._reach(value, name, read or (lambda: value), read if is_anchor else None)

    def add_function(self, code: CodeType, namespace: dict[str, Any]) -> None:
        """Take in a function that has run, with these globals."""
        own, known = mentions.in_code(code), self._known
        known.functions[id(code), id(namespace)] = code, namespace
        for kind, name in own.names:
            self.learn(kind, name)
        for name, key, is_read in own.items:
            known.items[name][key] = is_read or known.items[name].get(key, False)
            self._wake(name)
        self._wake(("code", id(code)))
        for key, is_read in own.globals.items():
            if key in namespace or key not in vars(builtins):
                read = partial(namespace.get, key, MISSING)
                self._add(Place(namespace, key, read(), key, read, None, is_read), key)
        for name, module in imported(own, namespace).items():
            self.add_root(module, name)

    def learn(self, kind: mentions.Kind, name: Any) -> None:
        if name not in (names := self._known.names[kind]):
            names.add(name)
            if kind not in ("string", "value") or self._known.names["fragment"]:
                self._wake(("any", "attribute") if kind in ("probed", "fragment") else name)

    def revisit(self, value: Any) -> None:
        if node := self.nodes.get(id(value)):
            self._pending[node] = None

    def run(self) -> None:
        """Go on until there is nothing more to find. The nearest places come first."""
        while self._pending:
            nodes, self._pending = self._pending, {}
            for node in nodes:
                self._visit(node)

    def _wake(self, name: Any) -> None:
        self._pending.update(self._waiting.pop(name, ()))

    def _wait(self, node: Node, names: Iterable[Any]) -> None:
        for name in names:
            self._waiting[name][node] = None

    def _reach(
        self, value: Any, name: str, read: Reader, anchor: Reader | None, key: Any = MISSING
    ) -> None:
        """Enter `value`. Without a `key` that the code knows it by, it may be used in any way."""
        if type(value) is str:
            self.learn("value", value)
        if value is MISSING or (has_type(value, _ENDS) and not has_type(value, Enum)):
            return
        if (node := self.nodes.get(id(value))) is None:
            read = places.weak_reference(value) or read
            node = self.nodes[id(value)] = Node(value, name, read, anchor)
            if type(value) is FunctionType:
                self.functions[id(value.__code__)].append(value)
            self._pending[node] = None
        if key not in node.keys:
            node.keys.add(key)
            self._pending[node] = None

    def _add(self, new: Place, *keys: Any) -> None:
        if new.address in self._but or id(new.value) in self._but:
            return
        place = self.places.setdefault(new.address, new)
        place.is_read |= new.is_read
        place.is_spelled |= new.is_spelled
        for key in keys if place.is_read else ():
            self._reach(place.value, place.name, place.read, place.anchor, key)

    def _place(self, node: Node, get: Getter, key: Any, name: str, is_read: bool = True) -> Place:
        read = places.reader(node.read, get, key)
        value = get(node.value, key)
        return Place(node.value, key, value, name, read, node.anchor, is_read)

    def _visit(self, node: Node) -> None:
        value, known = node.value, self._known
        self._wait(node, node.keys)
        node.is_opened = id(value) in known.opened or bool(node.keys & known.names["opened"])
        self._wrapped(node)
        if has_type(value, FunctionType | ModuleType | type):
            if libraries.is_library(value, known.homes):
                return
            if type(value) is FunctionType:
                self._variables(node)
        elif has_type(value, MAPPINGS):
            self._dict_items(node)
        elif has_type(value, list | tuple | deque) and self._may_enter(node):
            for index in range(len(value)):
                self._add(self._place(node, places.item, index, f"{node.name}[{index}]"), MISSING)
        elif has_type(value, set | frozenset) and self._may_enter(node):
            for each in list(value):
                self.add_root(each, f"{node.name}[...]", is_anchor=True)
                if type(each) is str:
                    self.learn("value", each)
        if type(value) not in CONTAINERS:
            self._attributes(node)

    def _may_enter(self, node: Node) -> bool:
        """Whether to take all of a container's items."""
        if not node.is_whole and len(node.value) <= min(MOST_ITEMS, self._items_left):
            node.is_whole = True
            self._items_left -= len(node.value)
        return node.is_whole and len(node.value) <= MOST_ITEMS

    def _wrapped(self, node: Node) -> None:
        """What a wrapper wraps. That never changes, so it is a place only if it is a container,
        or if the wrapper cannot be known by a weak reference."""
        value = node.value
        found: list[tuple[Getter, Any]] = []
        found += [(places.attribute, key) for key in _WRAPPED.get(type(value), ())]
        if "__wrapped__" in places.own_attributes(value):
            found.append((places.own_attribute, "__wrapped__"))
        if type(value) is weakref.ref:
            found.append((lambda reference, _: reference(), "()"))
        if type(value) is FunctionType and libraries.is_library(value, self._known.homes):
            for index, cell in enumerate(value.__closure__ or ()):
                if has_type(places.cell_content(cell), (FunctionType, MethodType, partial, Module)):
                    found.append((places.captured, index))
        for get, key in found:
            place = self._place(node, get, key, node.name)
            if has_type(place.value, CONTAINERS) or not isinstance(node.read, weakref.ref):
                self._add(place, MISSING)
            else:
                self._reach(place.value, node.name, place.read, node.anchor)

    def _variables(self, node: Node) -> None:
        function, known = node.value, self._known
        code = function.__code__
        if (id(code), id(function.__globals__)) not in known.functions:
            if not self._enters_all:
                return self._wait(node, [("code", id(code))])
            for each in mentions.nested_code(code):
                self.add_function(each, function.__globals__)
        for key in ("__code__", "__defaults__", "__kwdefaults__"):  # Reloading replaces these.
            if getattr(function, key):
                name = f"{function.__name__}.{key}"
                self._add(self._place(node, places.attribute, key, name), MISSING)
        self._wait(node, code.co_freevars)
        for index, key in enumerate(code.co_freevars):
            place = self._place(node, places.captured, index, key, key in known.names["cell"])
            place.owner, place.key = function.__closure__[index], None
            self._add(place, key)
        return None

    def _dict_items(self, node: Node) -> None:
        """All of them, unless the code uses the dict by constant subscripts alone."""
        value, known = node.value, self._known
        keys: dict[Any, bool] = {}
        for name in node.keys:
            for key, is_read in known.items.get(name, {}).items():
                keys[key] = is_read or keys.get(key, False)
        is_whole = (
            MISSING in node.keys
            or type(value) not in _PLAIN_DICTS
            or not node.keys.isdisjoint(known.names["whole"])
        )
        spelled = {key for key in known.names["string"] if key in value} if is_whole else set()
        if is_whole:
            keys |= dict.fromkeys(list(value) if self._may_enter(node) else spelled, True)
        for key, is_read in keys.items():
            shown = repr(key) if type(key) in (int, str) else "..."
            place = self._place(node, places.item, key, f"{node.name}[{shown}]", is_read)
            place.is_spelled = key in spelled or not spelled
            self._add(place, key if shown != "..." else MISSING, *[MISSING] * is_whole)
            if type(key) is str:
                self.learn("value", key)

    def _attributes(self, node: Node) -> None:
        value, names = node.value, self._known.names
        is_class, own = has_type(value, type), places.own_attributes(value)
        kind = self._known.of_class(value if is_class else type(value))
        for base in kind.users:
            self.add_root(base, base.__name__, is_anchor=node.anchor is not None)
        keys = {key for key in list(own) if type(key) is str} | kind.members
        self._wait(node, [*keys, ("any", "attribute")])
        if own or kind.users or has_type(value, SimpleNamespace):
            keys |= names["probed"]
        for key in sorted(keys):
            is_named = key in names["load"] or key in names["probed"]
            is_setting = key in kind.settings and key in own and not is_class
            is_method = key in kind.members and key in names["ran"]
            is_met = (node.is_opened and key[:2] != "__") or self._known.may_compute(key)
            if not (is_named or is_setting or is_method or is_met or key in names["store"]):
                continue
            member = places.member(value if is_class else type(value), key)
            is_descriptor = hasattr(type(member), "__get__")
            is_read = is_named or is_setting or is_met or (is_method and is_descriptor)
            if not (is_read or key in names["store"]):
                continue
            get: Getter = places.own_attribute
            if type(member) is MemberDescriptorType or not is_descriptor:
                if is_class and is_descriptor:
                    continue
                get = get if is_class else kind.get
            elif not is_class and key not in own and not _may_be_shadowed(key, member, kind):
                continue
            place = self._place(node, get, key, f"{node.name}.{key}".lstrip("."), is_read)
            place.is_spelled = is_named or is_setting
            is_indirect = is_met or is_setting or key in names["probed"]
            self._add(place, key, *[MISSING] * is_indirect)


def _may_be_shadowed(key: str, member: Any, kind: _Class) -> bool:
    """Whether an instance's own attribute would take the place of this method of the user's."""
    return key in kind.members and key[:2] != "__" and not hasattr(type(member), "__set__")


def imported(own: mentions.Mentions, namespace: dict[str, Any]) -> dict[str, Any]:
    """The modules that a function imports, and their top-level packages, if they are loaded."""
    names = set()
    for name in own.imports:
        with suppress(ImportError):
            name = importlib.util.resolve_name(name, namespace.get("__package__"))
            names |= {name, name.partition(".")[0]}
    return {name: sys.modules[name] for name in sorted(names) if name in sys.modules}

"""What running code has changed in the places within its reach, and how to put that back."""

import operator
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from types import CellType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from plugrad._graph import libraries, places
from plugrad._graph.guards import Test, is_number, test_for
from plugrad._graph.places import MISSING, Address, Place, has_type
from plugrad._graph.reach import Knowledge, Node, Search
from plugrad._nn.layer import Layer

_GROWING = (list, set, deque)
_MUTABLE = (OrderedDict, dict, *_GROWING, np.ndarray)
_LARGEST_RESTORED = 1 << 20  # Bytes of an array.


class Changes(NamedTuple):
    """What a body has done to the places that it may use.

    Attributes:
        counters: The addresses of the numbers that it counts with, and the ids of the sequences
            and sets that it adds to. If those were watched, a trace for one signature would spoil
            those for all others.
        grown: The ids of the dicts that it adds to. Only their keys are such counters.
        replaced: The name of some other value that it reads and has changed, so that it may take
            another way in the next call.
        added: The items that it has put into containers.
        undo: Calls that put the old values back. Their first two arguments tell what has changed.
    """

    counters: set[Address | int]
    grown: set[int]
    replaced: str
    added: list[Any]
    undo: list[partial[Any]]


class _Copy(NamedTuple):
    """A shallow copy of an object. A dict's contents are its keys and values in turn."""

    owner: Any
    attributes: dict[str, Any]
    contents: Any


class Journal:
    """The objects and places that a search finds, each as it was when it was found.

    Attributes:
        unbuilt: The layers among them that have yet to build themselves, by id.
    """

    def __init__(self, search: Search, known: Knowledge) -> None:
        self.unbuilt: dict[int, Layer] = {}
        self._search, self._known = search, known
        self._copies: dict[int, _Copy] = {}
        self._tests: dict[Place, Test] = {}

    def update(self) -> list[Node]:
        """Run the search, and note what it has found. Returns the new nodes."""
        search = self._search
        for layer in [layer for layer in self.unbuilt.values() if _is_built(layer)]:
            self._accept(self.unbuilt.pop(id(layer)), set())
        search.run()
        nodes = _added(search.nodes, len(self._copies))
        for node in nodes:
            self._copies[id(node.value)] = self._copy(node.value)
            if has_type(node.value, Layer) and not _is_built(node.value):
                self.unbuilt[id(node.value)] = node.value
        for place in _added(search.places, len(self._tests)):
            self._tests[place] = test_for(place.value)
        return nodes

    def _copy(self, value: Any) -> _Copy:
        is_code = has_type(value, FunctionType | ModuleType | type)
        if is_code and libraries.is_library(value, self._known.homes):
            return _Copy(value, {}, None)
        return _Copy(value, _attributes(value), _contents(value))

    def _accept(self, value: Any, seen: set[int]) -> None:
        """Take the present state of a layer, and of its containers, for the old one."""
        if id(value) in self._copies and id(value) not in seen:
            seen.add(id(value))
            copy = self._copies[id(value)] = self._copy(value)
            self._search.revisit(value)
            for part in (*copy.attributes.values(), *(copy.contents or ())):
                if has_type(part, (dict, *_GROWING)):
                    self._accept(part, seen)

    def changes(self) -> Changes:
        self.update()
        counters: set[Address | int] = set()
        grown, replaced, items = set(), "", []
        for owner, _, before in self._copies.values():
            if type(before) is list and len(now_held := _contents(owner)) > len(before):
                old_ids = set(map(id, before))
                items += [item for item in now_held if id(item) not in old_ids]
            if has_type(owner, dict) and (keys := before[::2]) != _contents(owner)[::2]:
                grown.add(id(owner))
                added = dict.keys(owner) - keys
                counters |= {(id(owner), k) for k in added if is_number(places.item(owner, k))}
        for place, is_same in self._tests.items():
            old, now = place.value, MISSING
            with suppress(Exception):  # What held the value is gone, or is something else.
                if not place.is_read or is_same(now := place.read()):
                    continue
            if now is old and has_type(now, _GROWING):
                counters.add(id(now))
            elif is_number(now) and (is_number(old) or place.address in counters):
                counters.add(place.address)
            elif not replaced and place.anchor is None and self._matters(place, now):
                replaced = place.name
        return Changes(counters, grown, replaced, items, list(self._undo()))

    def _matters(self, place: Place, now: Any) -> bool:
        """Whether the code may take another way now that `place` has changed."""
        if place.value is MISSING:
            return (
                has_type(place.owner, dict | CellType) or place.key in self._known.names["probed"]
            )
        if now is place.value and has_type(now, dict):
            return False
        return bool(place.key != "built")  # A layer builds itself out of the tracer's sight.

    def _undo(self) -> Iterator[partial[Any]]:
        """Only names that the code assigns are put back, since other threads may assign others."""
        known = self._known
        for owner, attributes, contents in self._copies.values():
            now = self._copy(owner)
            if contents is not None and not _is_same(contents, now.contents):
                yield partial(_put_contents, owner, contents)
            for key in attributes.keys() | now.attributes.keys():
                if (old := attributes.get(key, MISSING)) is not now.attributes.get(
                    key, MISSING
                ) and (
                    key in known.names["store"]
                    or key in known.names["ran"]  # As for a `cached_property`.
                    or self._search.nodes[id(owner)].is_opened
                    or known.may_compute(str(key))
                ):
                    yield partial(_put_attribute, owner, key, old)
        namespaces = {id(namespace) for _, namespace in known.functions.values()}
        for place in self._tests:
            is_variable = type(place.owner) is CellType or id(place.owner) in namespaces
            is_rebound = is_variable and place.name in known.names["rebound"]
            if is_rebound and _variable(place.owner, place.key) is not place.value:
                yield partial(_put_variable, place.owner, place.key, place.value)


def first_written(changes: Changes, search: Search, lasts: Callable[[Any, Any], bool]) -> str:
    """The name of something that has changed, other than a counter that `lasts` beyond the call."""
    for undo in changes.undo:
        owner, key = undo.args[:2]
        if undo.func is not _put_contents:
            counts = (id(owner), key) in changes.counters
        elif has_type(owner, dict):
            before, key = zip(key[::2], key[1::2], strict=True), None
            moved = [k for k, old in before if dict.get(owner, k, MISSING) is not old]
            counts = all((id(owner), k) in changes.counters for k in moved)
        else:
            counts, key = has_type(owner, _GROWING), None
        if not (counts and lasts(owner, key)):
            place = search.places.get((id(owner), key)) or search.nodes.get(id(owner))
            return place.name if place and place.name else str(key or type(owner).__name__)
    return ""


def _added(found: dict[Any, Any], known: int) -> list[Any]:
    """The values after the first `known`."""
    return list(islice(reversed(found.values()), len(found) - known))[::-1]


def _is_built(layer: Layer) -> bool:
    return bool(places.static_attribute(layer, "built"))


def _attributes(owner: Any) -> dict[str, Any]:
    found = dict(places.own_attributes(owner))
    for kind in type(owner).__mro__:
        for key, member in vars(kind).items() if "__slots__" in vars(kind) else ():
            if type(member) is MemberDescriptorType:
                found[key] = places.static_attribute(owner, key)
    return found


def _base(container: Any) -> Any:
    """The built-in class whose methods change `container` without running the user's code."""
    return next((kind for kind in _MUTABLE if has_type(container, kind)), None)


def _contents(owner: Any) -> Any:
    if (base := _base(owner)) is np.ndarray:
        return np.array(owner) if owner.nbytes <= _LARGEST_RESTORED else None
    if has_type(owner, dict):
        return list(chain.from_iterable(base.items(owner)))
    return base and list(base.__iter__(owner))


def _is_same(old: Any, now: Any) -> bool:
    if isinstance(old, np.ndarray):
        return now is not None and (old.shape != now.shape or old.tobytes() == now.tobytes())
    return len(old) == len(now) and all(map(operator.is_, old, now))


def _put_contents(owner: Any, contents: Any) -> None:
    if (base := _base(owner)) is np.ndarray:
        return np.copyto(owner, contents)
    base.clear(owner)
    if has_type(owner, dict):
        for key, value in zip(contents[::2], contents[1::2], strict=True):
            base.__setitem__(owner, key, value)
    else:
        (base.update if base is set else base.extend)(owner, contents)


def _put_attribute(owner: Any, key: str, value: Any) -> None:
    own = places.own_attributes(owner)
    if isinstance(own, dict) and type(places.member(type(owner), key)) is not MemberDescriptorType:
        return _put_variable(own, key, value)
    base: Any = type if has_type(owner, type) else object
    with suppress(AttributeError):  # It is deleted already.
        base.__delattr__(owner, key) if value is MISSING else base.__setattr__(owner, key, value)


def _variable(owner: Any, key: Any) -> Any:
    return places.cell_content(owner) if type(owner) is CellType else owner.get(key, MISSING)


def _put_variable(owner: Any, key: Any, value: Any) -> None:
    if type(owner) is not CellType:
        owner.pop(key, None) if value is MISSING else owner.update({key: value})
    elif value is MISSING:
        del owner.cell_contents
    else:
        owner.cell_contents = value

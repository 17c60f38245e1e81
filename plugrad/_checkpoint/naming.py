"""What an object holds, by the names that make up the keys in a file. They may never change."""

import enum
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from plugrad._api.module import Module, contents, held_in, unwrapped
from plugrad._data.dataset import Dataset, DatasetIterator
from plugrad._nn.layer import Layer
from plugrad._nn.models import Sequential
from plugrad._nn.optimizers import Optimizer
from plugrad_core.frontend.variable import Variable
from plugrad_core.types.errors import InvalidArgumentError


class Group:
    """An object whose attributes are saved."""


Leaf = Variable | Dataset | DatasetIterator
Saved = Leaf | Module | Optimizer | Group

SLOT = "@"  # Starts a slot's name. It is escaped in every other name.


def join(key: str, name: str) -> str:
    return f"{key}/{name}" if key else name


def can_grow(value: object) -> bool:
    """Whether `value` is a layer whose `build` may yet make variables."""
    return (
        isinstance(value, Layer)
        and not value.built
        and type(value).build not in (Layer.build, Sequential.build)
    )


def members(value: object) -> dict[str, Any]:
    """What `value` holds directly that is saved or holds such things, by escaped name, sorted."""
    found = {}
    for name, member in _items(value):
        if _holds_state(member, set()):
            text = quote(_text(name), safe="", errors="surrogatepass")
            text = "%5F_metadata__" if text == "__metadata__" else text  # safetensors' own key.
            if text in found or not text:
                raise InvalidArgumentError(
                    f"The key {name!r} is empty, or reads like another beside it, so it cannot "
                    "name anything in a checkpoint. Rename it."
                )
            found[text] = member
    return dict(sorted(found.items()))


def _holds_state(value: object, seen: set[int]) -> bool:
    if isinstance(value, Saved):
        return True
    if id(value) in seen or not (items := _items(value)):
        return False
    seen.add(id(value))
    return any(_holds_state(item, seen) for _, item in items)


def in_sets(value: object, key: str, seen: set[int], inside: bool) -> Iterator[tuple[str, Any]]:
    """What would be saved if a set of `value`'s did not hold it, with the way to that set."""
    is_set = isinstance(value, set | frozenset)
    items = [("", unwrapped(item)) for item in value] if is_set else _items(value)  # type: ignore[attr-defined]
    for name, item in items:
        where = key if inside or is_set else join(key, str(name))
        if isinstance(item, Saved):
            if inside or is_set:
                yield where, item
        elif id(item) not in seen:
            seen.add(id(item))
            yield from in_sets(item, where, seen, inside or is_set)


def _text(name: object) -> str:
    if isinstance(name, enum.Enum):
        return name.name
    if isinstance(name, tuple):
        return ",".join(map(_text, name))
    if name is None or isinstance(name, str | float) or hasattr(name, "__index__"):
        return str(name)
    raise InvalidArgumentError(
        f"The dict key {name!r} cannot name anything in a checkpoint, since it may read "
        "differently in another process. Use strings, numbers, enums or tuples of them."
    )


def _items(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Leaf):
        return []
    if not isinstance(value, Saved):
        return [(key, unwrapped(item)) for key, item in contents(value) or ()]
    # plugrad's private attributes get public names here, so that the classes can change.
    named = dict(vars(value))
    if isinstance(value, Optimizer):
        rate = named.pop("_learning_rate")
        named = {k: v for k, v in named.items() if k[0] != "_" or isinstance(v, Variable)}
        if value._schedule is None:
            named["learning_rate"] = rate
    if isinstance(value, Sequential):
        named["layers"] = named.pop("_layers")
    if isinstance(value, Layer):
        added = named.pop("_weights", ())
        held = {id(member) for _, member in held_in(list(named.values()), (), set(), [])}
        if loose := {i: each for i, each in enumerate(added) if id(each) not in held}:
            named["weights"] = loose
    # A method of its own, as in `self.step = pg.function(self.step)`, adds nothing.
    pairs = [(name, unwrapped(item)) for name, item in named.items()]
    return [(name, item) for name, item in pairs if item is not value]

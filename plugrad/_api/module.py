"""`Module`: an object whose variables can be listed."""

import dataclasses
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from operator import itemgetter
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

from plugrad_core.extend import DType
from plugrad_core.frontend.variable import Variable

Path = tuple[str, ...]

_MOST_WRAPPERS = 32  # A proxy may answer `__wrapped__` for ever.
_PLAIN = frozenset([bool, int, float, str, type(None), DType])


class Module:
    """A base class that finds the variables and modules among its attributes.

        class Scale(pg.Module):
            def __init__(self):
                super().__init__()
                self.gain = pg.Variable(1.0)

    It looks inside lists, tuples, dicts, sets, dataclasses and namespaces, and through decorators
    such as `recompute_grad`, but not into a function's closure. It lists each object once: its own
    first, by attribute name, and then those of its submodules.
    """

    _name: str | None = None

    def __init__(self, name: str | None = None) -> None:
        self._name = name

    @property
    def name(self) -> str:
        """The name given, or else the class's in snake case."""
        return (
            self._name
            or re.sub(
                r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", type(self).__name__
            ).lower()
        )

    @property
    def variables(self) -> Any:
        """All variables, those of submodules too."""
        return tuple([member for _, member in self._walk() if isinstance(member, Variable)])

    @property
    def trainable_variables(self) -> Any:
        """The variables that training should change."""
        members = self._walk(skip_frozen=True)
        return tuple([each for _, each in members if isinstance(each, Variable) and each.trainable])

    @property
    def non_trainable_variables(self) -> Any:
        """The other variables."""
        trainable = set(map(id, self.trainable_variables))
        variables = self.variables
        return type(variables)(each for each in variables if id(each) not in trainable)

    @property
    def submodules(self) -> tuple["Module", ...]:
        """All modules below this one."""
        return tuple(member for _, member in self._walk() if isinstance(member, Module))

    def _attributes(self) -> Iterable[tuple[str, Any]]:
        return sorted(vars(self).items())

    def _is_frozen(self) -> bool:
        return False

    def _walk(
        self, path: Path = (), seen: set[int] | None = None, skip_frozen: bool = False
    ) -> Iterator[tuple[Path, "Variable | Module"]]:
        """Each variable and submodule once, with the attribute names and keys that lead to it."""
        if skip_frozen and self._is_frozen():
            return
        seen = {id(self)} if seen is None else seen
        sets: list[tuple[Path, Any]] = []
        values = [((*path, name), x) for name, x in self._attributes() if may_hold(x)]
        # Sets go last, so that what is also held elsewhere keeps a place that does not vary.
        for group in (values, sets):
            members = [
                found for where, value in group for found in held_in(value, where, seen, sets)
            ]
            yield from members
            for where, member in members:
                if isinstance(member, Module):
                    yield from member._walk(where, seen, skip_frozen)


def may_hold(value: Any) -> bool:
    """False for most attributes. A training loop may list a model's variables in every step."""
    kind = type(value)
    if kind is tuple:
        return any(map(may_hold, value))
    return kind not in _PLAIN and (kind is not FunctionType or hasattr(value, "__wrapped__"))


def unwrapped(value: Any) -> Any:
    """The module behind a decorator, a bound method or a partial function, else `value`."""
    if type(value) is Variable:
        return value
    inner = value
    for _ in range(_MOST_WRAPPERS):
        if isinstance(inner, Module):
            return inner
        if isinstance(inner, MethodType):
            return inner.__self__ if isinstance(inner.__self__, Module) else value
        if not callable(inner):
            break
        inner = getattr(inner, "__wrapped__", inner.func if isinstance(inner, partial) else None)
    return value


def contents(value: Any) -> list[tuple[Any, Any]] | None:
    """A container's items with their keys. None for anything else, and for a set."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple | deque):
        return list(enumerate(value))
    if isinstance(value, SimpleNamespace):
        return list(vars(value).items())
    if hasattr(type(value), "__dataclass_fields__"):
        fields = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
        return list((fields | getattr(value, "__dict__", {})).items())
    return None


def held_in(
    value: Any, path: Path, seen: set[int], sets: list[tuple[Path, Any]], sort: bool = True
) -> Iterator[tuple[Path, Variable | Module]]:
    """The variables and modules in `value`. The items of its sets are only added to `sets`.

    Without `sort`, dicts go in their own order, as in Keras.
    """
    if not may_hold(value) or id(value := unwrapped(value)) in seen:
        return
    if isinstance(value, Variable | Module):
        seen.add(id(value))
        yield path, value
    elif isinstance(value, set | frozenset):
        sets += [(path, item) for item in value]
    elif items := contents(value):
        seen.add(id(value))
        with suppress(TypeError):
            items = sorted(items, key=itemgetter(0)) if sort else items
        for key, item in items:
            yield from held_in(item, (*path, str(key)), seen, sets, sort)


def own_members(module: Module, seen: set[int]) -> list[Variable | Module]:
    """What `module` holds directly, in the order in which it was set."""
    values = filter(may_hold, vars(module).values())
    return [each for value in values for _, each in held_in(value, (), seen, [], False)]

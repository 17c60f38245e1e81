"""`Module`: an object whose variables can be listed."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from plugrad_core.variable import Variable

Path = tuple[str, ...]


class Module:
    """A base class that finds the variables and modules among its attributes.

        class Scale(pg.Module):
            def __init__(self):
                super().__init__()
                self.gain = pg.Variable(1.0)

    It looks inside lists, tuples and dicts, and lists each object once: its own first, by
    attribute name, and then those of its submodules.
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
        members = [
            found
            for name, value in self._attributes()
            for found in _members(value, (*path, name), seen)
        ]
        yield from members
        for where, member in members:
            if isinstance(member, Module):
                yield from member._walk(where, seen, skip_frozen)


def _members(value: Any, path: Path, seen: set[int]) -> Iterator[tuple[Path, Variable | Module]]:
    if callable(value) and type(value).__module__ == "plugrad._function.decorator":
        value = value.python_function  # A layer inside `function`.
    if (
        not isinstance(value, Variable | Module | Mapping | list | tuple | deque)
        or id(value) in seen
    ):
        return
    seen.add(id(value))
    if isinstance(value, Variable | Module):
        yield path, value
        return
    items: Iterable[tuple[Any, Any]] = enumerate(value)
    if isinstance(value, Mapping):
        try:
            items = [(key, value[key]) for key in sorted(value)]
        except TypeError:
            items = value.items()
    for key, item in items:
        yield from _members(item, (*path, str(key)), seen)

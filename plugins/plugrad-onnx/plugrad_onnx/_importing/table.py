"""The table of built-in importers.

An importer takes a node's inputs by position and its attributes by name. So where a later opset
turned an attribute into an input, one parameter serves both. An attribute that the node leaves out
has its schema's default. Parameters called `opset` and `output_count` get those numbers.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import plugrad as pg

OLDEST, NEWEST = 11, 29  # The opsets for which the importers were written.

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


@dataclass(frozen=True)
class Rule:
    """An importer, with the roles of its inputs, by their parameters' names.

    Attributes:
        static: These decide shapes, and arrive as Python numbers or lists.
        read: These decide shapes too, and arrive as tensors, which the importer reads.
        frozen: These are settings or statistics, so what a model stores for them is no weight.
    """

    function: Callable[..., Any]
    static: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    frozen: tuple[str, ...] = ()

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def places(self, names: tuple[str, ...]) -> frozenset[int]:
        return frozenset(i for i, name in enumerate(self.signature.parameters) if name in names)


RULES: dict[str, Rule] = {}


def op(name: str, *, static: str = "", read: str = "", frozen: str = "") -> Callable[[F], F]:
    """Adds an importer. The roles are names with spaces between them."""

    def add(function: F) -> F:
        RULES[name] = Rule(function, *(tuple(names.split()) for names in (static, read, frozen)))
        return function

    return add


def ops(**functions: Callable[..., Any]) -> None:
    RULES.update({name: Rule(function) for name, function in functions.items()})


def require(condition: Any, message: str) -> None:
    if not condition:
        raise pg.errors.InvalidArgumentError(message)


def chosen(attribute: str, value: Any, choices: Mapping[Any, T]) -> T:
    if value not in choices:
        raise pg.errors.UnimplementedError(f"{attribute} is one of {[*choices]}, not {value!r}.")
    return choices[value]


def scalar(values: Any) -> Any:
    """A static scalar, which some exporters write as a list of one."""
    if isinstance(values, list):
        require(len(values) == 1, f"One number is needed, not {values}.")
        return scalar(values[0])
    return values

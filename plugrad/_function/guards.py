"""Watches the Python numbers and tensors that a function names but is not passed.

These are the globals and captured names in its own code, and the attributes that it names of its
arguments. What the functions that it calls read is out of sight.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any
from weakref import ref

from plugrad_core.tensor import Tensor

_PLAIN = (bool, int, float, str, type(None))
Reader = Callable[[], Any]


def _names(code: CodeType) -> set[str]:
    inner = [_names(each) for each in code.co_consts if isinstance(each, CodeType)]
    return set(code.co_names).union(*inner)


def _content(cell: Any) -> Any:
    with suppress(ValueError):  # The name is not bound.
        return cell.cell_contents


def _attribute(owner: Reader, name: str) -> Any:
    return getattr(owner(), "__dict__", {}).get(name)


def _readers(function: Any, arguments: Sequence[Any]) -> Iterator[tuple[str, Reader]]:
    owners = [*arguments, getattr(function, "__self__", None)]
    code = getattr(function, "__code__", None)
    if not isinstance(code, CodeType):
        return
    names = _names(code)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        yield name, partial(_content, cell)
    for name in names & function.__globals__.keys():
        yield name, partial(function.__globals__.get, name)
    for owner in owners:
        for name in names & getattr(owner, "__dict__", {}).keys():
            with suppress(TypeError):  # It cannot be referred to weakly.
                yield name, partial(_attribute, ref(owner), name)


class Guard:
    """The values as they are now. A tensor is known by its id, so none is kept alive."""

    def __init__(self, function: Any, arguments: Sequence[Any]) -> None:
        self._watched = [
            (name, read, type(value), value._id if isinstance(value, Tensor) else value)
            for name, read in _readers(function, arguments)
            if isinstance(value := read(), (*_PLAIN, Tensor))
        ]

    def changed(self) -> str | None:
        """The name of a value that has changed, if any has."""
        for name, read, kind, before in self._watched:
            value = read()
            if type(value) is not kind or (
                value is not before
                and (value._id if isinstance(value, Tensor) else value) != before
            ):
                return name
        return None

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, read()) for name, read, kind, _ in self._watched if issubclass(kind, Tensor))

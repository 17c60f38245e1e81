"""A call's signature: all about its arguments that a trace may depend on."""

import copy
import enum
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from types import MethodType
from typing import Any

import numpy as np

from plugrad._module import Module
from plugrad_core import conversion
from plugrad_core.dtypes import DType
from plugrad_core.shapes import TensorShape
from plugrad_core.tensor import Tensor, TensorType

BY_VALUE = (
    int,
    str,
    bytes,
    type(None),
    range,
    frozenset,
    enum.Enum,
    DType,
    TensorShape,
    np.dtype,
    type,
)


class _Identity:
    """Stands for one object. Once that is gone, it equals nothing, whatever takes its address."""

    __slots__ = ("_address", "_find", "_kind")

    def __init__(self, value: Any) -> None:
        self._address, self._kind = id(value), type(value)
        try:
            self._find: Callable[[], Any] = weakref.ref(value)
        except TypeError:
            self._find = lambda: value

    def __hash__(self) -> int:
        return self._address

    def __eq__(self, other: object) -> bool:
        value = self._find()
        return self is other or (
            type(other) is _Identity and value is not None and value is other._find()
        )

    def __repr__(self) -> str:
        return f"the {self._kind.__name__} at {self._address:#x}"


def key_of(value: Any, tensors: list[Tensor]) -> Any:
    """A hashable key for an argument. Its tensors, and its arrays as tensors, go to `tensors`."""
    kind = type(value)
    if kind is Tensor:
        tensors.append(value)
        return value._type
    if kind is tuple or kind is list:
        return (kind, *[key_of(item, tensors) for item in value])
    if isinstance(value, Tensor | np.ndarray):
        return key_of(
            value._operand() if isinstance(value, Tensor) else conversion.convert(value), tensors
        )
    if isinstance(value, float | complex | np.generic | slice):
        return kind, repr(value)  # NaN then equals itself, and 0.0 differs from -0.0.
    if isinstance(value, BY_VALUE):
        return kind, value
    if isinstance(value, dict):
        return (kind, *[(key_of(name, []), key_of(item, tensors)) for name, item in value.items()])
    if isinstance(value, tuple | list):
        return (kind, *[key_of(item, tensors) for item in value])
    if isinstance(value, set):
        return kind, frozenset(value)
    if kind is MethodType:  # Made anew at each lookup.
        return _Identity(value.__self__), _Identity(value.__func__)
    if is_dataclass(value) and not isinstance(value, Module):
        return (kind, *[key_of(getattr(value, each.name), tensors) for each in fields(value)])
    return _Identity(value)


def with_tensors(value: Any, tensors: Iterator[Tensor]) -> Any:
    """`value` with the next of `tensors` in each place from which `key_of` took one."""
    if isinstance(value, Tensor | np.ndarray):
        return next(tensors)
    if isinstance(value, dict):
        items = {name: with_tensors(item, tensors) for name, item in value.items()}
        if all(items[name] is item for name, item in value.items()):
            return value
        rebuilt = copy.copy(value)
        rebuilt.update(items)
        return rebuilt
    if isinstance(value, tuple | list):
        parts = [with_tensors(item, tensors) for item in value]
        if all(map(operator.is_, parts, value)):
            return value
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if is_dataclass(value) and not isinstance(value, Module | type):
        before = {each.name: getattr(value, each.name) for each in fields(value)}
        if (after := with_tensors(before, tensors)) is not before:
            value = copy.copy(value)
            for name, item in after.items():
                object.__setattr__(value, name, item)
    return value


def aliases(tensors: Sequence[Tensor]) -> tuple[int, ...]:
    """For each tensor, the first place at which it stands; or nothing, if they all differ.

    It matters to a tape inside whether two arguments are one tensor.
    """
    if len(tensors) < 2 or len(set(map(id, tensors))) == len(tensors):
        return ()
    first: dict[int, int] = {}
    return tuple([first.setdefault(id(tensor), index) for index, tensor in enumerate(tensors)])


def difference(old: Any, new: Any) -> str:
    """The first place at which two keys differ, in words."""
    if type(old) is type(new) is tuple and len(old) == len(new) and old[0] == new[0]:
        before, after = next((a, b) for a, b in zip(old, new, strict=True) if a != b)
        return difference(before, after)
    return f"{_words(old)} to {_words(new)}"


def _words(key: Any) -> str:
    if isinstance(key, TensorType):
        return f"{key.spec} on {key.device}"
    if type(key) is tuple and key and key[0] in (list, tuple, dict):
        return f"a {key[0].__name__} of {len(key) - 1}"
    return str(key[1] if type(key) is tuple and len(key) == 2 else key)[:60]

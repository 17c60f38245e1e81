"""A call's signature: all about its arguments that a trace may depend on."""

import enum
import weakref
from collections.abc import Callable, Iterator, MutableMapping, MutableSequence, Sequence, Set
from dataclasses import is_dataclass
from random import Random
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np

from plugrad._api.module import Module
from plugrad_core.extend import DType
from plugrad_core.frontend import conversion, foreign
from plugrad_core.frontend.tensor import Operand, Tensor
from plugrad_core.types.shapes import TensorShape
from plugrad_core.types.values import TensorType

_BY_VALUE = (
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
PLAIN = (*_BY_VALUE, float, complex, np.generic)
"""Values that never change, and hold no tensor."""

_CHANGING = (
    MutableMapping,
    MutableSequence,
    Iterator,
    np.random.Generator,
    np.random.RandomState,
    Random,
)


class OpaqueError(Exception):
    """An argument may hold other values in each call, and they cannot be taken out of it."""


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


def has_attributes(value: Any) -> bool:
    """Whether `value` is plain data, like a dict but with attributes for keys."""
    plain = isinstance(value, SimpleNamespace) or is_dataclass(type(value))
    return plain and hasattr(value, "__dict__") and not isinstance(value, Module)


def key_of(
    value: Any, tensors: list[Any], convert: Callable[[Any], Any] = conversion.convert
) -> Any:
    """A hashable key for an argument. Its tensors, and its arrays as tensors, go to `tensors`."""
    kind = type(value)
    if kind is Tensor or isinstance(value, Tensor):
        tensors.append(value)
        return value._type
    if kind is tuple or kind is list:
        return (kind, *[key_of(item, tensors, convert) for item in value])
    if isinstance(value, np.ndarray):
        tensors.append(convert(value))
        return getattr(tensors[-1], "_type", None)
    if isinstance(value, float | complex | np.generic | slice):
        return kind, repr(value)  # NaN then equals itself, and 0.0 differs from -0.0.
    if isinstance(value, _BY_VALUE):
        return kind, value
    if isinstance(value, dict) or has_attributes(value):
        items = (value if isinstance(value, dict) else vars(value)).items()
        return (kind, *[(key_of(name, []), key_of(item, tensors, convert)) for name, item in items])
    if isinstance(value, tuple | list):
        return (kind, *[key_of(item, tensors, convert) for item in value])
    if isinstance(value, set):
        return kind, frozenset(value)
    if kind is MethodType:  # Made anew at each lookup.
        return _Identity(value.__self__), _Identity(value.__func__)
    if isinstance(value, _CHANGING) or (is_dataclass(kind) and not isinstance(value, Module)):
        raise OpaqueError(f"is passed a {kind.__name__}, whose contents a trace cannot follow")
    if foreign.is_array(value) and not (isinstance(value, Operand) or foreign.converters_for(kind)):
        return _Identity(value), _digest(value)
    return _Identity(value)


def _digest(array_like: Any) -> Any:
    """Another library's array reaches the body as it is, so its values are frozen in the trace."""
    try:
        array = np.asarray(array_like)
    except Exception as error:
        kind = type(array_like).__name__
        raise OpaqueError(f"is passed a {kind}, whose values NumPy cannot read") from error
    return array.shape, array.dtype, hash(array.tobytes())


def contents(value: Any) -> Any:
    """Equal before and after a call if that left the containers in `value` as they were."""
    leaves: list[Any] = []
    key = key_of(value, leaves, lambda array: array)
    return key, [leaf._id if isinstance(leaf, Tensor) else id(leaf) for leaf in leaves]


def aliases(tensors: Sequence[Tensor], captured: Set[int]) -> tuple[int, ...]:
    """Which arguments are one tensor, or one that the body captures. That matters to a tape."""
    ids = [tensor._id for tensor in tensors]
    if len(set(ids)) == len(ids) and captured.isdisjoint(ids):
        return ()
    return tuple([-each if each in captured else ids.index(each) for each in ids])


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

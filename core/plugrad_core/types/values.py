"""`Value`: a buffer with a type and an id, which is all that the engine knows of a tensor."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from plugrad_core.types import transfers
from plugrad_core.types.devices import Device
from plugrad_core.types.dtypes import DType
from plugrad_core.types.errors import ArgumentTypeError
from plugrad_core.types.identity import next_id
from plugrad_core.types.locks import Lock
from plugrad_core.types.ops import Op
from plugrad_core.types.shapes import Spec, TensorShape


class TensorType:
    """A shape, dtype and device. Equal ones are one object, so dispatch compares addresses."""

    __slots__ = ("__weakref__", "device", "dtype", "shape", "spec")

    def __init__(self, shape: tuple[int, ...], dtype: DType, device: Device) -> None:
        self.shape = TensorShape(shape)
        self.dtype = dtype
        self.device = device
        self.spec = Spec(shape, dtype)


_types: weakref.WeakValueDictionary[tuple[Any, ...], TensorType] = weakref.WeakValueDictionary()
_types_lock = Lock()


def tensor_type(shape: tuple[int, ...], dtype: DType, device: Device) -> TensorType:
    key = (shape, dtype.name, id(device))
    found = _types.get(key)
    if found is None:
        with _types_lock:
            found = _types.setdefault(key, TensorType(tuple(shape), dtype, device))
    return found


class Source:
    """What an op can take and a tape can watch: a value, or a variable that holds one."""

    __slots__ = ()
    _type: TensorType
    _id: int

    @property
    def shape(self) -> TensorShape:
        """The size of each axis."""
        return self._type.shape

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._type.dtype

    def _operand(self) -> Any:
        """The value to feed to an op."""
        return self

    def _read(self, as_data: bool) -> NDArray[Any]:
        """The elements, not to be written to. `as_data`: not only to branch on or to print."""
        return transfers.download(self._type.device, self._operand()._buffer)


class Value(Source):
    """The base of the engine's value class. A subclass may convert more, and in its own way."""

    __slots__ = ("__weakref__", "_buffer", "_id", "_type")
    _buffer: Any

    @classmethod
    def _wrap(cls, buffer: Any, type_: TensorType, value_id: int | None = None) -> Self:
        """A value around a buffer, with a new id unless one is given."""
        value = cls()
        value._buffer = buffer
        value._type = type_
        value._id = next_id() if value_id is None else value_id
        return value

    @classmethod
    def _scalar(cls, number: float, dtype: DType, device: Device) -> Self:
        buffer = transfers.upload(device, np.array(number, dtype.dtype))
        return cls._wrap(buffer, tensor_type((), dtype, device))

    @classmethod
    def _dropped(cls, type_: TensorType, why: str) -> Value:
        """Stands in for a value that a tape has not kept. `why` is for whoever tries to use it."""
        return cls._wrap(None, type_)

    @staticmethod
    def _convert(given: Any, dtype: DType | None = None) -> Any:
        if not isinstance(given, Source):
            raise ArgumentTypeError(f"Expected a value, not {given!r:.60}.")
        return given._operand()

    @staticmethod
    def _operands(op: Op, values: Sequence[Any]) -> Sequence[Any]:
        """The inputs of an op, of which some are not values yet."""
        return [Value._convert(each) for each in values]

    @staticmethod
    def _operand_pair(name: str, a: Any, b: Any) -> Sequence[Any]:
        """The same for an op of two inputs that share a dtype."""
        return Value._convert(a), Value._convert(b)

    def _on(self, device: Device) -> Value:
        buffer = transfers.move(self._buffer, self._type.device, device)
        return self._wrap(buffer, tensor_type(self._type.spec.shape, self.dtype, device))

    def _uncomputed_cast(self, dtype: DType) -> Value | None:
        """This value in another dtype, if that takes no op."""
        return None

"""`Value`: a buffer with a type and an id, which is all that the engine knows of a tensor."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from plugrad_core.types import transfers
from plugrad_core.types.devices import Device
from plugrad_core.types.dtypes import DType
from plugrad_core.types.identity import next_id
from plugrad_core.types.locks import Lock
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
    """The base of the engine's value class.

    A subclass may supply the conversions below. Without them, ops and rules take values alone.
    """

    __slots__ = ("__weakref__", "_buffer", "_id", "_type")
    _buffer: Any
    _convert: ClassVar[Callable[..., Any]]  # Of one input, or a rule's result, perhaps to a dtype.
    _operands: ClassVar[Callable[..., Sequence[Any]]]  # Of an `Op` and its inputs.
    _operand_pair: ClassVar[Callable[..., Sequence[Any]]]  # Of an op's name and two inputs.
    _on: ClassVar[Callable[[Any, Device], Any]]  # The result of a formula, on the op's device.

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

    def _uncomputed_cast(self, dtype: DType) -> Value | None:
        """This value in another dtype, if that takes no op."""
        return None

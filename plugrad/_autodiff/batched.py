"""`Batched`: a tensor that stands for one example of a batch, whichever it may be."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NoReturn

from numpy.typing import NDArray

from plugrad._autodiff.structural import repeated
from plugrad_core.engine import scope
from plugrad_core.extend import Tensor
from plugrad_core.types.errors import FailedPreconditionError
from plugrad_core.types.identity import next_id
from plugrad_core.types.values import TensorType, tensor_type


class Batch:
    """What the tensors of one vectorised call share.

    Attributes:
        held: The bytes, for each example, of those that are alive.
    """

    def __init__(self, size: int) -> None:
        self.size, self.held = size, 0

    def owns(self, tensor: Any) -> bool:
        return type(tensor) is Batched and tensor._batch is self

    def unwrapped(self, tensor: Tensor) -> Tensor:
        """The tensor that the interpreters below see: with the batch axis only if it has one."""
        return tensor._whole if type(tensor) is Batched and tensor._batch is self else tensor

    def whole(self, tensor: Tensor) -> Tensor:
        """The values of all the examples, along a first axis."""
        if self.owns(tensor):
            return self.unwrapped(tensor)
        return repeated(tensor, self.size)


class Batched(Tensor):
    """It has the shape of one example. `_whole` holds them all."""

    __slots__ = ("_batch", "_bytes", "_whole")

    def __init__(self, batch: Batch, whole: Tensor) -> None:
        type_ = whole._type
        self._type = tensor_type(type_.spec.shape[1:], type_.dtype, type_.device)
        self._id, self._batch, self._whole = next_id(), batch, whole
        self._bytes = bytes_of(self._type)
        batch.held += self._bytes

    def __del__(self) -> None:
        self._batch.held -= self._bytes

    @property
    def _buffer(self) -> NoReturn:
        raise FailedPreconditionError(
            f"A {self._type.spec} tensor that differs between the examples of vectorized_map was "
            "used outside that call, in another thread, or as a variable's initial value. Return "
            "it from the function instead."
        )

    def _read(self, as_data: bool) -> NDArray[Any]:
        for each in reversed(scope.current().interpreters):
            if isinstance(each, BatchInterpreter) and each.batch is self._batch and each._is_on():
                return each.read(self, as_data)
        return self._buffer

    def __str__(self) -> str:
        return (
            f"Tensor(one of {self._batch.size} examples, shape={self.shape}, dtype={self.dtype}, "
            f"device={self.device})"
        )

    __repr__ = __str__

    def __format__(self, spec: str) -> str:
        return super().__format__(spec) if spec else str(self)


class BatchInterpreter(scope.BlockInterpreter):
    """Gives the tensors of a batch their meaning."""

    batch: Batch

    def read(self, tensor: Batched, as_data: bool) -> NDArray[Any]:
        raise NotImplementedError

    def _on_tape_use(self, tape: scope.Interpreter, values: Sequence[Any]) -> None:
        """A tape outside a vectorised call knows only whole batches, so an example needs a loop."""
        stack = scope.current().interpreters
        if tape in stack[: stack.index(self)] and any(map(self.batch.owns, values)):
            self._on_effect("asks a tape that was opened outside it about one example", False)


def bytes_of(type_: TensorType) -> int:
    return math.prod(type_.spec.shape) * type_.dtype.size

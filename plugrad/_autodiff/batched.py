"""`Batched`: a tensor that stands for one example of a batch, whichever it may be."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from numpy.typing import NDArray

from plugrad._autodiff.rules import exact_overrides
from plugrad_core.engine import dispatch, scope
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
        return structural_op("BroadcastTo", [tensor], shape=(self.size, *tensor.shape))  # type: ignore[no-any-return]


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


class Concealer(scope.Interpreter):
    """The ops that it sees may be differentiated by tapes that are not open now."""

    def conceals_tapes(self) -> bool:
        return True

    def recomputed(self, call: Callable[[], Any], f: Any) -> Any:
        """`call()`, which runs `f`, such that those tapes keep none of its intermediate values."""
        return call()


class Repeater(Concealer, scope.BlockInterpreter):
    """Sees one of two calls that must run the same ops, though other tapes are open for each."""

    def agree(self, choice: str) -> str:
        """`choice` in the first call, and in the second what was chosen at that point then."""
        raise NotImplementedError


def concealer(interpreters: Sequence[scope.Interpreter]) -> Concealer | None:
    """The innermost one that conceals tapes."""
    found = (each for each in reversed(interpreters) if isinstance(each, Concealer))
    return next((each for each in found if each.conceals_tapes()), None)


class BatchInterpreter(scope.BlockInterpreter):
    """Gives the tensors of a batch their meaning."""

    batch: Batch

    def read(self, tensor: Batched, as_data: bool) -> NDArray[Any]:
        raise NotImplementedError

    def _on_question(self, tape: scope.Interpreter, values: Sequence[Any]) -> None:
        """A tape outside a vectorised call knows only whole batches, so an example needs a loop."""
        stack = scope.current().interpreters
        if tape in stack[: stack.index(self)] and any(map(self.batch.owns, values)):
            self._on_effect("asks a tape that was opened outside it about one example", False)


def bytes_of(type_: TensorType) -> int:
    return math.prod(type_.spec.shape) * type_.dtype.size


def structural_op(name: str, inputs: Sequence[Tensor], **attrs: Any) -> Any:
    """Run an op where its first input is, and with its true gradient, whatever block is open."""
    active, device, overrides = scope.current(), inputs[0]._type.device, exact_overrides()
    if active.device in (None, device) and active.overrides is overrides:
        return dispatch.apply(name, inputs, attrs)
    with scope.Changed(device=device, overrides=overrides):
        return dispatch.apply(name, inputs, attrs)


def is_followed(tensor: Tensor, interpreters: Sequence[scope.Interpreter]) -> bool:
    """Whether one of `interpreters` differentiates `tensor`, or the batch that it stands for."""
    for each in reversed(interpreters):
        if isinstance(each, BatchInterpreter):
            tensor = each.batch.unwrapped(tensor)
        elif each._follows(tensor):
            return True
    return False


def differentiates(interpreter: scope.Interpreter) -> bool:
    return type(interpreter)._follows is not scope.Interpreter._follows


@contextmanager
def undifferentiated() -> Iterator[None]:
    """A block that the open tapes and accumulators do not see."""
    rest = [each for each in scope.current().interpreters if not differentiates(each)]
    with scope.Changed(interpreters=tuple(rest)):
        yield

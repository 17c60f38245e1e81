"""Values that pass through a dataset or a queue, where gradients stop, and notes for `explain`."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from plugrad_core.engine import dispatch, scope
from plugrad_core.frontend import conversion
from plugrad_core.frontend.tensor import Operand, Tensor, wrap
from plugrad_core.types.locations import Location


class Crossing(NamedTuple):
    """The tensor `output` came from `inputs`. `cause` has a `{}` for each of `locations`."""

    output: int
    inputs: Sequence[int]
    cause: str
    locations: Sequence[Location]


# A tape may ask about a value that was taken out before its block, so the last ones are kept too.
_recent: deque[Crossing] = deque(maxlen=1024)
_by_tape: WeakKeyDictionary[scope.Interpreter, list[Crossing]] = WeakKeyDictionary()


def admit(value: Any, dtype: Any = None) -> Tensor:
    """`value` as a plain tensor that keeps its id, so that `explain` can tell where it went."""
    if isinstance(value, Operand) and (dtype is None or dtype is value.dtype):
        tensor = value._operand()
    else:
        tensor = conversion.convert(value, dtype)
    return wrap(tensor._buffer, tensor._type, tensor._id)


def release(
    tensor: Tensor, inputs: Sequence[int], cause: str, locations: Sequence[Location]
) -> Tensor:
    """A tensor with the same values that no tape follows, on the device of a `device` block."""
    active = scope.current()
    if active.device is not None:
        with scope.unseen():
            tensor = dispatch.copy(tensor, active.device)
    output = wrap(tensor._buffer, tensor._type)
    crossing = Crossing(output._id, (*inputs, tensor._id), cause, locations)
    _recent.append(crossing)
    for interpreter in active.interpreters:
        if interpreter._is_tape:
            _by_tape.setdefault(interpreter, []).append(crossing)
    return output


def stacked(tensors: Sequence[Tensor]) -> Tensor:
    """The tensors along a new first axis, on the device of the first."""
    with scope.unseen(device=tensors[0]._type.device):
        result: Tensor = dispatch.apply("Pack", tensors, {})
    return result


def crossings(tape: scope.Interpreter) -> list[Crossing]:
    """Those in the tape's block, and the last ones anywhere."""
    return [*_by_tape.get(tape, ()), *_recent.copy()]

"""Hashes of how tensors were computed, which tell whether two calls of a function did the same."""

import dis
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from plugrad_core.engine.plan import Plan
from plugrad_core.extend import DType, Tensor
from plugrad_core.frontend import conversion
from plugrad_core.types import identity, transfers


class Fingerprints:
    """Follows one call. A fingerprint covers the ops, attributes and constants behind a tensor.

    Only what leads to a result counts, so the first call may do more, such as fill a cache. The
    second starts from the first one's fingerprints, and so recognises what that has left behind.
    """

    def __init__(self, first: "Fingerprints | None" = None) -> None:
        self._start = identity.next_id()
        self._known: dict[int, int] = dict(first._known) if first else {}

    def of(self, tensor: Tensor) -> int:
        found = self._known.get(tensor._id)
        if found is None:
            found = self._known[tensor._id] = self._of_leaf(tensor)
        return found

    def follow(self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        # Transforms add such identities or not, depending on which tapes are open.
        if "identity" in plan.op.traits and _passes_gradient(plan):
            found = [self.of(x) for x in inputs[: len(outputs)]]
            # A user's gradient function may hold a number that no op shows, such as a scale.
            if function := getattr(plan.attrs.get("rule"), "function", None):
                held = _numbers_of(function), *map(self.of, inputs[len(outputs) :])
                found = [hash((each, held)) for each in found]
        elif "holds_graphs" in plan.op.traits:  # Under a tape it may have further outputs.
            graphs = _plain([value for name, value in plan.attrs.items() if name != "devices"])
            call = hash((plan.op.name, graphs, *map(self.of, inputs)))
            found = [hash((call, index)) for index in range(len(outputs))]
        elif any(map(callable, plan.attrs.values())):  # Only its results show what Python did.
            found = [_of_values(y) for y in outputs]
        else:
            attrs = _plain(tuple(plan.attrs.values())) if plan.attrs else None
            call = hash((plan.op.name, attrs, *map(self.of, inputs)))
            found = [hash((call, index)) for index in range(len(outputs))]
        for y, fingerprint in zip(outputs, found, strict=True):
            self._known[y._id] = fingerprint

    def _of_leaf(self, tensor: Tensor) -> int:
        birth = identity.birth(tensor._id)
        if birth == identity.LITERAL:
            value = conversion.literal_value(tensor)
            return hash(repr(_values(tensor).item() if value is None else value))
        if birth == identity.VARIABLE or tensor._id < self._start:
            return tensor._id
        return 0 if birth == identity.COMPUTED else _of_values(tensor)


def _passes_gradient(plan: Plan) -> bool:
    return not plan.op.stateful and plan.definitions.gradient(plan.op.name).rule is not None


def _values(tensor: Tensor) -> Any:
    """Interpreters are not told, since the values reach nothing that is computed."""
    return transfers.download(tensor._type.device, tensor._buffer)


def _of_values(tensor: Tensor) -> int:
    return hash(_plain(_values(tensor))) if type(tensor) is Tensor else 0


def _numbers_of(function: Any) -> Any:
    """The numbers in a function's defaults and closure, but for its own state, such as a count."""
    if not isinstance(function, FunctionType):
        return None
    held, code = list(function.__defaults__ or ()), function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if name not in _rebound(code):
            with suppress(ValueError):  # The cell is empty.
                held.append(cell.cell_contents)
    return _plain([each for each in held if isinstance(each, int | float | complex | np.number)])


@lru_cache(maxsize=256)
def _rebound(code: CodeType) -> set[str]:
    return {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_DEREF"}


def hashable(value: Any, of_object: Callable[[Any], Any]) -> Any:
    """A hashable form of an attribute, with `of_object(x)` for each part that is not plain data."""
    if isinstance(value, tuple | list):
        return tuple([hashable(each, of_object) for each in value])
    if isinstance(value, np.ndarray | np.generic):
        content = repr(value.tolist()) if value.dtype == object else value.tobytes()
        return value.shape, value.dtype, content
    if isinstance(value, int | float | complex | str | bytes | slice | DType):
        return repr(value)  # -1 and -2 have one hash, NaN has many, and 0.0 equals -0.0.
    return hashable([*value.items()], of_object) if isinstance(value, Mapping) else of_object(value)


def _plain(value: Any) -> Any:
    """Only a graph has a digest. Any other object may be new in each call, and does not count."""
    return hashable(value, lambda each: getattr(each, "_digest", None))

"""A tape that watches variables, and notes what `explain` must know besides its records."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from plugrad._autodiff.strong_zeros import with_strong_zeros
from plugrad_core.engine.environment import Edge
from plugrad_core.engine.plan import Plan
from plugrad_core.engine.tape import Tape
from plugrad_core.extend import Tensor
from plugrad_core.frontend.variable import Variable
from plugrad_core.types.identity import next_id
from plugrad_core.types.locations import Location, here
from plugrad_core.types.values import Source


class Event(NamedTuple):
    """Something other than an op. `time` is on the clock of the ids.

    Kinds: "open", "close", "pause", "resume", "reset"; "escape", where Python read `ids[0]`;
    "assign", where `ids[0]` went into the variable `ids[1]`.
    """

    time: int
    kind: str
    location: Location
    ids: tuple[int, ...] = ()
    scalar: bool = False


class ObservedTape(Tape):
    def __init__(
        self,
        persistent: bool = False,
        watch_accessed_variables: bool = True,
        *,
        strong_zeros: bool = False,
    ) -> None:
        super().__init__(persistent)
        self._watch_accessed_variables = watch_accessed_variables
        self._rule_wrapper = with_strong_zeros if strong_zeros else None
        self._events: list[Event] = []
        self._born = next_id()

    def _clear(self) -> None:
        super()._clear()
        self._variables: list[Variable] = []
        self._declined: set[tuple[int, int]] = set()
        self._unfollowed: list[Edge] = []
        self._on_declined, self._on_unfollowed = self._declined.add, self._unfollowed.append

    def _note(self, kind: str, *ids: int, scalar: bool = False) -> None:
        self._events.append(Event(next_id(), kind, here(2), ids, scalar))

    def _on_open(self) -> None:
        if self._used:
            self._events = []
        super()._on_open()
        self._note("open")

    def _on_close(self) -> None:
        self._note("close")

    def _watch(self, source: Source) -> None:
        if source._id not in self._watched and source._type.dtype.is_differentiable:
            super()._watch(source)
            if isinstance(source, Variable):
                self._variables.append(source)

    def _on_access(self, variable: Variable) -> None:
        wanted = variable._trainable and self._watch_accessed_variables
        if wanted and variable._id not in self._watched and self._is_on():
            self._watch(variable)

    def _on_stateful(self, plan: Plan, inputs: Sequence[Any]) -> bool:
        if "reads_variable" in plan.op.traits:
            self._on_access(plan.attrs["variable"].deref())
        elif "writes_variable" in plan.op.traits:
            self._on_variable(plan.attrs["variable"].deref(), inputs[0])
            return False
        return True

    def _on_read(self, tensor: Tensor, as_data: bool) -> None:
        if as_data and self._is_on():
            self._note("escape", tensor._id, scalar=tensor.shape.num_elements() == 1)

    def _on_variable(self, variable: Variable, value: Tensor) -> None:
        if self._is_on():
            self._note("assign", value._id, variable._id)

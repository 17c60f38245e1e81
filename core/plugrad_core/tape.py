"""The tape: records the ops that depend on what it watches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import get_ident
from typing import Any, NamedTuple

from plugrad_core import backward, dispatch, locations, scope
from plugrad_core.blocks import reusable
from plugrad_core.errors import FailedPreconditionError
from plugrad_core.identity import next_id
from plugrad_core.locations import Location, here
from plugrad_core.plan import Plan
from plugrad_core.record import Record, bind, make_record
from plugrad_core.tensor import Tensor
from plugrad_core.variable import ASSIGN, READ, Variable

STOP_GRADIENT = "StopGradient"


class Event(NamedTuple):
    """Something other than an op that `explain` must know of. `time` is on the clock of the ids.

    Kinds: "open", "close", "pause", "resume", "reset"; "escape", where Python read `ids[0]`;
    "assign", where `ids[0]` went into the variable `ids[1]`.
    """

    time: int
    kind: str
    location: Location
    ids: tuple[int, ...] = ()
    scalar: bool = False


class Tape(scope.BlockInterpreter):
    """Recording. `plugrad.GradientTape` adds nests and the other conveniences."""

    _is_tape = True
    _noun = "tape"
    _bind = staticmethod(bind)

    def __init__(
        self,
        persistent: bool = False,
        watch_accessed_variables: bool = True,
        *,
        strong_zeros: bool = False,
    ) -> None:
        self._persistent = persistent
        self._strong_zeros = strong_zeros
        self._watch_accessed_variables = watch_accessed_variables
        self._used = False
        self._events: list[Event] = []
        self._clear()

    def _clear(self) -> None:
        self._records: list[Record] = []
        self._followed: set[int] = set()
        self._watched: set[int] = set()
        self._variables: list[Variable] = []
        self._declined: set[tuple[int, int]] = set()  # (output id, input) where a rule gave None.
        self._irregular = False  # Whether some record has no rule.
        self._unfollowed: list[tuple[int, ...]] = []  # (output id, *input ids) of the other ops.

    def _note(self, kind: str, *ids: int, scalar: bool = False) -> None:
        self._events.append(Event(next_id(), kind, here(2), ids, scalar))

    def _on_open(self) -> None:
        if self._used:  # As in TensorFlow, opening a used-up tape starts it afresh.
            self._clear()
            self._events, self._used = [], False
        self._note("open")

    def _on_close(self) -> None:
        self._note("close")

    @reusable
    def stop_recording(self) -> Iterator[None]:
        """Leave the ops in this block off the tape."""
        if not self._open or self._thread is None:
            raise FailedPreconditionError("stop_recording needs a tape that is recording.")
        thread = self._thread
        try:
            self._thread = None
            self._note("pause")
            yield
        finally:
            self._thread = thread if self._open and not self._used else None
            self._note("resume")

    def reset(self) -> None:
        """Forget all that was recorded and watched so far."""
        self._clear()
        self._events = [event for event in self._events if event.kind == "open"][-1:]
        self._note("reset")
        if self._used and self._open:
            self._thread = get_ident()
        self._used = False

    def watched_variables(self) -> tuple[Variable, ...]:
        """The variables that this tape watches, in the order in which they were made."""
        return tuple(sorted(self._variables, key=lambda variable: variable._id))

    def _watch(self, value: Tensor | Variable) -> None:
        if value._id not in self._watched and value._type.dtype.is_floating:
            self._watched.add(value._id)
            self._followed.add(value._id)
            if isinstance(value, Variable):
                self._variables.append(value)

    def _access(self, variable: Variable) -> None:
        if (
            variable._id not in self._watched
            and variable._trainable
            and self._watch_accessed_variables
            and self._thread == get_ident()
        ):
            self._watch(variable)

    def _follows(self, tensor: Tensor) -> bool:
        return tensor._id in self._followed and self._thread == get_ident()

    def _notice_read(self, tensor: Tensor, as_data: bool) -> None:
        if as_data and self._thread == get_ident():
            self._note("escape", tensor._id, scalar=tensor.shape.num_elements() == 1)

    def _notice_variable(self, variable: Variable, value: Tensor) -> None:
        if self._thread == get_ident():
            self._note("assign", value._id, variable._id)

    def _process(
        self,
        plan: Plan,
        inputs: Sequence[Tensor],
        proceed: Callable[[Plan, Sequence[Tensor]], Sequence[Tensor]] = dispatch.proceed,
    ) -> Sequence[Tensor]:
        active = scope.current()
        if self._thread != get_ident():
            outputs = proceed(plan, inputs)
            if proceed is not dispatch.proceed and active.remembers:
                dispatch.remember(inputs, outputs)
            return outputs
        if plan.op.stateful:
            if plan.op.name == READ:
                self._access(plan.attrs["variable"].deref())
            elif plan.op.name == ASSIGN:
                self._notice_variable(plan.attrs["variable"].deref(), inputs[0])
                return proceed(plan, inputs)
        followed = self._followed
        needs = tuple([tensor._id in followed for tensor in inputs])
        if True not in needs:
            outputs = proceed(plan, inputs)
            ids = [tensor._id for tensor in inputs]
            self._unfollowed += [(output._id, *ids) for output in outputs]
            return outputs
        binding = self._bind(plan, needs, active.overrides)
        if binding.decomposes:
            below = [each for each in active.interpreters if each is not self]
            return plan.decompose(inputs, (*below, self))
        outputs = proceed(plan, inputs)
        self._keep(make_record(plan, binding, inputs, outputs), outputs)
        return outputs

    def _keep(self, record: Record, outputs: Sequence[Tensor]) -> None:
        self._records.append(record)
        self._irregular |= not record._binding.regular
        # The output of an op such as Floor can still be a source, as in TensorFlow.
        if record._binding.flows or record._binding.name != STOP_GRADIENT:
            for output in outputs:
                if output._type.dtype.is_floating:
                    self._followed.add(output._id)

    # The next two are `_process` for an op that has run, unrolled: they are most of a tape's cost.

    def _record_unary(self, plan: Plan, x: Tensor, out: Tensor) -> None:
        if x._id not in self._followed:
            self._unfollowed.append((out._id, x._id))
            return
        binding = plan.bindings.get((True,)) or bind(plan, (True,), None)
        if not binding.regular:
            self._keep(make_record(plan, binding, (x,), (out,)), (out,))
            return
        record = Record()
        record._plan = plan
        record._binding = binding
        record._location = here(4)
        record._input_ids = (x._id,)
        record._output_ids = (out._id,)
        record.needs = (True,)
        record.inputs = (x,) if binding.stand_ins[0] is None else binding.stand_ins  # type: ignore[assignment]
        record.outputs = binding.dropped_outputs or (out,)
        self._records.append(record)
        self._followed.add(out._id)

    def _record_binary(self, plan: Plan, x: Tensor, y: Tensor, out: Tensor) -> None:
        followed = self._followed
        needs = (x._id in followed, y._id in followed)
        binding = plan.bindings.get(needs)
        if binding is None:
            if True not in needs:
                self._unfollowed.append((out._id, x._id, y._id))
                return
            binding = bind(plan, needs, None)
        if not binding.regular:
            self._keep(make_record(plan, binding, (x, y), (out,)), (out,))
            return
        first, second = binding.stand_ins
        record = Record()
        record._plan = plan
        record._binding = binding
        record._location = here(4)
        record._input_ids = (x._id, y._id)
        record._output_ids = (out._id,)
        record.needs = binding.needs
        record.inputs = (x if first is None else first, y if second is None else second)
        record.outputs = binding.dropped_outputs or (out,)
        self._records.append(record)
        followed.add(out._id)

    def _check_usable(self) -> None:
        if self._used:
            opened = locations.describe(self._events[0].location) if self._events else "a tape"
            raise FailedPreconditionError(
                f"The tape from {opened} is used up: it gives one set of gradients. Ask for all "
                "sources in one call, or make it with GradientTape(persistent=True)."
            )

    @contextmanager
    def _as_one_use(self) -> Iterator[None]:
        """A block of passes that `keep` the tape. If it succeeds, it counts as one that did not."""
        self._check_usable()
        if self._persistent:
            yield
            return
        thread, self._thread = self._thread, None
        try:
            yield
        except BaseException:
            self._thread = thread
            raise
        self._used = True
        backward.free(self._records)

    def _backward(
        self,
        targets: Sequence[Tensor],
        seeds: Sequence[Tensor | None],
        sources: Sequence[Tensor | Variable],
        keep: bool = False,
    ) -> list[Any]:
        """The gradient for each source, or None. Unless `keep` or persistent, it ends the tape."""
        self._check_usable()
        ends = not (keep or self._persistent)
        # Without a rule for each record the pass may stop at one that is missing. Then nothing
        # is freed before it has succeeded, so the user can supply the rule and ask again.
        missing = self._irregular and any(
            record._binding.flows and not record._binding.regular for record in self._records
        )
        thread = self._thread
        if not self._persistent:
            self._thread = None
        self._used = ends and not missing
        try:
            gradients = backward.run(self, targets, seeds, sources, frees=self._used)
            self._used = ends
        finally:
            if self._used:
                backward.free(self._records)
            else:
                self._thread = thread
        return gradients

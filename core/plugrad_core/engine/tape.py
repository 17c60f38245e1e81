"""The tape: records the ops that depend on what it watches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import get_ident
from typing import Any

from plugrad_core.engine import backward, dispatch, environment, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.engine.record import Record, bind, make_record
from plugrad_core.types.errors import FailedPreconditionError
from plugrad_core.types.locations import Location, describe, here
from plugrad_core.types.values import Source, Value


class Tape(scope.BlockInterpreter):
    """It knows values by id, so it keeps none alive but those that a rule will read.

    Attributes:
        _on_unfollowed: Hears of each op in the block that is not recorded.
        _on_declined: Hears an op's output id and an input's index where a rule gave None.
    """

    _is_tape = True
    _noun = "tape"
    _bind = staticmethod(bind)
    _opened_at: Location | None = None
    _rule_wrapper: backward.RuleWrapper = None
    _on_unfollowed: Callable[[environment.Edge], None] = staticmethod(environment.ignore)
    _on_declined: Callable[[tuple[int, int]], None] = staticmethod(environment.ignore)

    def __init__(self, persistent: bool = False) -> None:
        self._persistent = persistent
        self._used = False
        self._clear()

    def _clear(self) -> None:
        self._records: list[Record] = []
        self._followed: set[int] = set()
        self._watched: set[int] = set()
        self._lacks_rules = False  # Whether some record has no rule.

    def _on_open(self) -> None:
        self._opened_at = here(3)
        if self._used:  # As in TensorFlow, opening a used-up tape starts it afresh.
            self._clear()
            self._used = False

    def _watch(self, source: Source) -> None:
        if source._type.dtype.is_differentiable:
            self._watched.add(source._id)
            self._followed.add(source._id)

    def _on_stateful(self, plan: Plan, inputs: Sequence[Any]) -> bool:
        """A stateful op is about to run. Returns whether it may be recorded."""
        return True

    def _follows(self, tensor: Value) -> bool:
        return tensor._id in self._followed and self._thread == get_ident()

    def _process(
        self,
        plan: Plan,
        inputs: Sequence[Value],
        proceed: Callable[[Plan, Sequence[Any]], Sequence[Any]] = dispatch.proceed,
    ) -> Sequence[Any]:
        active = scope.current()
        if self._thread != get_ident():
            outputs = proceed(plan, inputs)
            if proceed is not dispatch.proceed and active.remembers:
                dispatch.report_unrecorded(inputs, outputs)
            return outputs
        if plan.op.stateful and not self._on_stateful(plan, inputs):
            return proceed(plan, inputs)
        followed = self._followed
        needs = tuple([tensor._id in followed for tensor in inputs])
        if True not in needs:
            outputs = proceed(plan, inputs)
            ids = [tensor._id for tensor in inputs]
            for output in outputs:
                self._on_unfollowed((output._id, *ids))
            return outputs
        binding = self._bind(plan, needs, active.overrides)
        if binding.decomposes:
            below = [each for each in active.interpreters if each is not self]
            return plan.decompose(inputs, (*below, self))
        outputs = proceed(plan, inputs)
        self._keep(make_record(plan, binding, inputs, outputs), outputs)
        return outputs

    def _keep(self, record: Record, outputs: Sequence[Value]) -> None:
        self._records.append(record)
        self._lacks_rules |= not record._binding.regular
        # The output of an op such as Floor can still be a source, as in TensorFlow. That of
        # an identity that stops the gradient cannot.
        if record._binding.flows or "identity" not in record._binding.op.traits:
            for output in outputs:
                if output._type.dtype.is_differentiable:
                    self._followed.add(output._id)

    def _record(self, plan: Plan, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        """`_process` for an op that has run."""
        if len(inputs) == 2 and plan.single:
            self._record_binary(plan, inputs[0], inputs[1], outputs[0])
        else:
            self._process(plan, inputs, lambda plan, inputs: outputs)

    # The next two are that again, unrolled: they are most of a tape's cost.

    def _record_unary(self, plan: Plan, x: Value, out: Value) -> None:
        if x._id not in self._followed:
            self._on_unfollowed((out._id, x._id))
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
        record.inputs = (x,) if binding.stand_ins[0] is None else binding.stand_ins
        record.outputs = binding.dropped_outputs or (out,)
        self._records.append(record)
        self._followed.add(out._id)

    def _record_binary(self, plan: Plan, x: Value, y: Value, out: Value) -> None:
        followed = self._followed
        needs = (x._id in followed, y._id in followed)
        binding = plan.bindings.get(needs)
        if binding is None:
            if True not in needs:
                self._on_unfollowed((out._id, x._id, y._id))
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
            opened = describe(self._opened_at) if self._opened_at else "a tape"
            raise FailedPreconditionError(
                f"The tape from {opened} is used up: it gives one set of gradients. Ask for all "
                "sources in one call, or make it with GradientTape(persistent=True)."
            )

    @contextmanager
    def _as_one_use(self) -> Iterator[None]:
        """A block of several backward passes, which uses the tape up only if it succeeds."""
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
        targets: Sequence[Value],
        seeds: Sequence[Value | None],
        sources: Sequence[Source],
        keep: bool = False,
    ) -> list[Any]:
        """The gradient for each source, or None. Unless `keep` or persistent, it ends the tape."""
        self._check_usable()
        self._announce_use([*targets, *sources])
        ends = not (keep or self._persistent)
        # Without a rule for each record the pass may stop at one that is missing. Then nothing
        # is freed before it has succeeded, so the user can supply the rule and ask again.
        missing = self._lacks_rules and any(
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

"""The interpreter that runs each op once for a whole batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from numpy.typing import NDArray

from plugrad._autodiff import rules
from plugrad._autodiff.batched import Batch, Batched, BatchInterpreter, bytes_of
from plugrad._autodiff.custom_gradient import attach_gradient
from plugrad._autodiff.interpreters import (
    innermost_deferring,
    is_followed,
    rule_wrapper,
    undifferentiated,
)
from plugrad._autodiff.structural import structural_op
from plugrad_core.engine import backward, dispatch, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.engine.record import Binding, Record, bind, make_record, with_needs
from plugrad_core.frontend.tensor import Dropped, Tensor
from plugrad_core.frontend.variable import Variable
from plugrad_core.types.errors import InvalidArgumentError, PluginError, UnimplementedError
from plugrad_core.types.values import tensor_type

Results = list[Tensor | None]


class NeedsLoopError(UnimplementedError, InvalidArgumentError):
    """The work cannot be done for all the examples at once."""


class Batcher(BatchInterpreter):
    """Runs an op by its `batch` function, its family, its decomposition, or else in a loop.

    Attributes:
        loop_reason: Why the attempt was given up, if it was.
        demand: The bytes for each example that went over `budget`, if that was the reason.
        looped: The names of the ops that ran in a loop.
    """

    def __init__(self, batch: Batch, may_loop: bool = True, budget: int | None = None) -> None:
        self.batch, self.may_loop, self.budget = batch, may_loop, budget
        self.loop_reason, self.demand = "", 0
        self.looped: set[str] = set()
        self._own_variables: set[int] = set()

    def attempt(self, work: Callable[[], Sequence[Tensor | None]]) -> Results | None:
        """The results of `work` for all the examples, or None if only a loop can give them."""
        try:
            with self:
                results = work()
        except Exception:
            # The flag decides, not the error, which the work may have caught or replaced.
            if not (self.loop_reason and self.may_loop):
                raise
        if self.loop_reason and not self.may_loop:
            self._give_up(self.loop_reason)
        if self.loop_reason:
            return None
        return [None if result is None else self.batch.whole(result) for result in results]

    def _give_up(self, reason: str) -> NoReturn:
        self.loop_reason = self.loop_reason or reason
        raise NeedsLoopError(
            f"vectorized_map cannot vectorise the function, since {reason}. Change that, or pass "
            "fallback_to_while_loop=True."
        )

    def read(self, tensor: Batched, as_data: bool) -> NDArray[Any]:
        self._give_up("Python reads a value that differs between the examples")

    def _on_effect(self, what: str, repeatable: bool) -> None:
        if self._is_on():
            self._give_up(f"it {what}")

    def _on_variable(self, variable: Variable, value: Tensor) -> None:
        self._own_variables.add(variable._id)

    def _process(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        op, batch = plan.op, self.batch
        if not self._is_on() or "reads_variable" in op.traits:
            return dispatch.proceed(plan, inputs)
        flags = [batch.owns(x) for x in inputs]
        if op.stateful:
            return self._stateful(plan, inputs, flags)
        active = scope.current()
        wholes = [batch.unwrapped(x) for x in inputs]
        if innermost_deferring(active.interpreters):
            followed = any(x.dtype.is_differentiable for x in wholes)
        else:
            followed = any(is_followed(x, active.interpreters) for x in wholes)
        # A custom gradient may capture an example's tensors, though no argument is one.
        if True not in flags and not (followed and "carries_rule" in op.traits):
            return dispatch.proceed(plan, inputs)
        if op.data_dependent:
            self._give_up(f"the shape that {op.name} gives depends on the example")
        if self.budget is not None:
            demand = batch.held + sum(map(bytes_of, plan.outputs))
            demand += getattr(plan.attrs.get("graph"), "_peak", 0)
            if demand * batch.size > self.budget:
                self.demand = demand
                self._give_up("it needs too much memory")
        try:
            scope.activate(active.replace(device=plan.device))
            if followed:
                outputs = self._differentiable(plan, inputs, flags)
            else:
                outputs = self._vectorized(plan, inputs, flags) or self._looped(plan, inputs)
        finally:
            scope.activate(active)
        return [Batched(batch, output) for output in outputs]

    def _stateful(
        self, plan: Plan, inputs: Sequence[Tensor], flags: list[bool]
    ) -> Sequence[Tensor]:
        name = plan.op.name
        if plan.op.batch is not None and not plan.outputs:  # Such as Print: it needs no loop.
            return (
                self._by_function(plan, inputs, flags)
                if True in flags
                else dispatch.proceed(plan, inputs)
            )
        if "draws_key" in plan.op.traits:
            return [Batched(self.batch, keys) for keys in self._looped(plan, inputs)]
        if "writes_variable" in plan.op.traits:
            variable = plan.attrs["variable"].deref()
            if True in flags and self.budget is None:
                raise InvalidArgumentError(
                    f"Cannot assign to variable {variable._name!r} in vectorized_map: the value "
                    "differs between the examples. Return it, and assign afterwards."
                )
            if True not in flags and variable._id in self._own_variables:
                return dispatch.proceed(plan, inputs)
        # Giving up before the first effect is what keeps a loop from repeating it.
        self._give_up(f"{name} has an effect, which must happen once for each example")

    def _differentiable(self, plan: Plan, inputs: Sequence[Tensor], flags: list[bool]) -> Any:
        """The outputs, computed so that the interpreters below find the op's own gradient."""
        op, overrides = plan.op, scope.current().overrides
        binding = bind(plan, tuple([x.dtype.is_differentiable for x in inputs]), overrides)
        if binding.decomposes:
            return self._by_family(plan, inputs, flags) or self._decomposed(plan, inputs)
        if binding.flows and binding.function is None:  # The rule may yet be registered.
            return self._by_family(plan, inputs, flags) or self._looped(plan, inputs)
        if "carries_rule" not in op.traits and binding.flows and rules.is_own(plan, binding):
            with scope.Changed(overrides=rules.exact_overrides()):
                if op.batch is None and (outputs := self._by_family(plan, inputs, flags)):
                    return outputs
                if op.batch is not None and rules.is_exact(plan, binding):
                    return self._by_function(plan, inputs, flags)
        with undifferentiated():
            outputs = self._vectorized(plan, inputs, flags)
            if outputs and not binding.flows:  # An output may be one of the inputs itself.
                return [structural_op("StopGradient", [output]) for output in outputs]
        if not outputs:
            return self._looped(plan, inputs)
        return _ExampleRule(self.batch, plan, binding, inputs, outputs).attached(inputs, outputs)

    def _vectorized(self, plan: Plan, inputs: Sequence[Tensor], flags: list[bool]) -> Any:
        """The outputs, or None if only a loop can give them."""
        op = plan.op
        if "carries_rule" in op.traits:
            return [self.batch.whole(x) for x in inputs[: len(plan.outputs)]]
        if op.batch is not None:
            return self._by_function(plan, inputs, flags)
        outputs = self._by_family(plan, inputs, flags)
        decomposes = not outputs and op._decomposes(x.dtype for x in inputs)
        return self._decomposed(plan, inputs) if decomposes else outputs

    def _fits(self, plan: Plan, specs: Sequence[Any]) -> bool:
        return list(specs) == [((self.batch.size, *t.spec.shape), t.dtype) for t in plan.outputs]

    def _by_function(self, plan: Plan, inputs: Sequence[Tensor], flags: list[bool]) -> Any:
        assert plan.op.batch is not None
        outputs = plan.op.batch([*map(self.batch.unwrapped, inputs)], flags, **plan.attrs)
        outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        specs = [y._type.spec if isinstance(y, Tensor) else type(y).__name__ for y in outputs]
        if not self._fits(plan, specs):
            raise PluginError(
                f"The batch function of {plan.op.name} from plugin "
                f"{plan.owner!r} returned {', '.join(map(str, specs))} "
                f"for {self.batch.size} examples of {', '.join(str(t.spec) for t in plan.outputs)}."
                " Each output needs the batch as its first axis."
            )
        return [dispatch.copy(y, t.device) for y, t in zip(outputs, plan.outputs, strict=True)]

    def _by_family(self, plan: Plan, inputs: Sequence[Tensor], flags: list[bool]) -> Any:
        """The same op on the whole batch, or None if its family or its `infer` rules that out."""
        batch, family = self.batch, plan.op.family
        wholes = [batch.unwrapped(x) for x in inputs]
        if family == "reduction":
            axis = _after_batch_axis(plan.attrs["axis"], inputs[0].ndim)
            return self._if_accepted(plan, wholes, {**plan.attrs, "axis": axis})
        if family != "elementwise":
            return None
        rank = max(x.ndim for x in inputs)
        for index, x in enumerate(inputs):
            if flags[index] and x.ndim < rank:
                shape = (batch.size, *[1] * (rank - x.ndim), *x.shape)
                wholes[index] = structural_op("Reshape", [wholes[index]], shape=shape)
        if outputs := self._if_accepted(plan, wholes, plan.attrs):
            return outputs
        shape = (batch.size, *plan.outputs[0].shape)  # Such an op as AddN does not broadcast.
        wholes = [structural_op("BroadcastTo", [x], shape=shape) for x in wholes]
        return self._if_accepted(plan, wholes, plan.attrs)

    def _if_accepted(self, plan: Plan, wholes: list[Tensor], attrs: Mapping[str, Any]) -> Any:
        found = None
        with suppress(Exception):  # `infer` may refuse the extra axis with any error.
            found = dispatch.find_plan(plan.op.name, wholes, attrs, plan.device)
        if found is None or not self._fits(plan, [t.spec for t in found.outputs]):
            return None
        return dispatch.proceed(found, wholes)

    def _decomposed(self, plan: Plan, inputs: Sequence[Tensor]) -> list[Tensor]:
        outputs = plan.decompose(inputs, (*scope.current().interpreters, self))
        return [self.batch.whole(output) for output in outputs]

    def _looped(self, plan: Plan, inputs: Sequence[Tensor]) -> list[Tensor]:
        batch, op = self.batch, plan.op
        if "draws_key" not in op.traits and "random" not in op.traits:
            if not self.may_loop:
                self._give_up(f"{op.name} has no batch function, family or decomposition to do it")
            self.looped.add(op.name)
        if not batch.size:
            types = [tensor_type((0, *t.spec.shape), t.dtype, t.device) for t in plan.outputs]
            return [dispatch.filled(0, type_) for type_ in types]
        columns = [
            structural_op("Unpack", [batch.unwrapped(x)]) if batch.owns(x) else [x] * batch.size
            for x in inputs
        ]
        rows = [dispatch.proceed(plan, [each[i] for each in columns]) for i in range(batch.size)]
        return [structural_op("Pack", column) for column in zip(*rows, strict=True)]


def _after_batch_axis(axis: Any, rank: int) -> Any:
    if axis is None:
        return 1 if rank == 1 else tuple(range(1, rank + 1))
    if isinstance(axis, tuple):
        return tuple([_after_batch_axis(each, rank) for each in axis])
    return axis if axis < 0 else axis + 1


class OneExample(BatchInterpreter):
    """Lets each tensor of a batch stand for one given example, whose values can then be read."""

    def __init__(self, batch: Batch, index: int) -> None:
        self.batch, self._index = batch, index
        self._below = scope.current().interpreters

    def picked(self, tensor: Tensor) -> Tensor:
        if not self.batch.owns(tensor):
            return tensor
        with scope.Changed(interpreters=self._below, device=tensor._type.device):
            return self.batch.unwrapped(tensor)[self._index]

    def read(self, tensor: Batched, as_data: bool) -> NDArray[Any]:
        tensor._notify(as_data)
        return self.picked(tensor)._read(as_data)

    def _process(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return dispatch.proceed(plan, [*map(self.picked, inputs)] if self._is_on() else inputs)


class _ExampleRule:
    """The gradient of a whole batch from the rule for one example, which it vectorises."""

    def __init__(
        self,
        batch: Batch,
        plan: Plan,
        binding: Binding,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
    ) -> None:
        self.batch, self.flags = batch, [batch.owns(x) for x in inputs]
        self.record = make_record(plan, binding, inputs, self._wrapped(outputs))
        self.function = getattr(plan.attrs.get("rule"), "function", None)  # For fingerprints.

    def _wrapped(self, wholes: Sequence[Any]) -> Any:
        return tuple([None if x is None else Batched(self.batch, x) for x in wholes])

    def attached(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
        record = self.record
        outputs = attach_gradient(
            outputs, [*map(self.batch.unwrapped, inputs)], self, record._label
        )
        record.outputs = record._binding.dropped_outputs or self._wrapped(outputs)
        return outputs

    def __call__(self, op: Record, *upstream: Tensor | None) -> Results:
        batch, count = self.batch, len(upstream)
        record = with_needs(self.record, op.needs[count:])
        if not isinstance(op.outputs[0], Dropped):  # Forward mode asks before `attached` is done.
            record.outputs = self._wrapped(op.outputs)
        wrapper = rule_wrapper()

        def gradients() -> Results:
            return backward.pull_back(record, self._wrapped(upstream), wrapper)

        results = Batcher(batch).attempt(gradients)
        if results is None:
            rows = []
            for index in range(batch.size):
                with OneExample(batch, index) as picker:
                    rows.append([g if g is None else picker.picked(g) for g in gradients()])
            results = stacked(rows) if rows else [None] * len(self.flags)
        summed = [
            g if g is None or flag else structural_op("Sum", [g], axis=0)
            for g, flag in zip(results, self.flags, strict=True)
        ]
        return [*[None] * count, *summed]


def stacked(rows: Sequence[Sequence[Tensor | None]]) -> Results:
    """Each column of gradients as one tensor. A rule may give None for only some examples."""
    results: Results = []
    for column in zip(*rows, strict=True):
        like = next((each for each in column if each is not None), None)
        if like is not None and any(each is None for each in column):
            zeros = structural_op("ZerosLike", [like])
            column = tuple([zeros if each is None else each for each in column])
        results.append(None if like is None else structural_op("Pack", column))
    return results

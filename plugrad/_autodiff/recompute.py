"""`recompute_grad`: keep only a function's inputs, and run it again in the backward pass."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import Any, NoReturn

import numpy as np
import optree

from plugrad._api import nest
from plugrad._api.module import Module, unwrapped
from plugrad._api.training import training_flag
from plugrad._autodiff.ancestry import ancestors_of
from plugrad._autodiff.batched import BatchInterpreter
from plugrad._autodiff.custom_gradient import Watcher, attach_gradient
from plugrad._autodiff.fingerprints import Fingerprints
from plugrad._autodiff.history import ObservedTape
from plugrad._autodiff.interpreters import (
    RematInterpreter,
    differentiates,
    innermost_deferring,
    is_followed,
    rule_wrapper,
    undifferentiated,
)
from plugrad_core.engine import backward, dispatch, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.engine.record import Record, bind, make_record
from plugrad_core.frontend.tensor import Operand, Tensor
from plugrad_core.frontend.variable import Variable
from plugrad_core.types import identity
from plugrad_core.types.errors import ArgumentTypeError, FailedPreconditionError

Log = list[tuple[Any, Sequence[Tensor]]]
"""What each stateful op gave, in order, with the stream of values that it belongs to."""


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate `f` so that tapes keep none of its intermediate values: time traded for memory.

        block = pg.recompute_grad(lambda x: second(first(x)))

    The backward pass calls `f` again, with the random draws and the variables' values of the first
    call, and without repeating its assignments. `f` must run the same ops on the same constants
    both times. Gradients reach its arguments, and the variables and tensors that it captures.
    """
    if not callable(f):
        raise ArgumentTypeError(f"recompute_grad takes a function, not {type(f).__name__}.")
    if isinstance(unwrapped(f), Module):
        # Unlike a closure, this is copied and pickled along with the model that holds it.
        return functools.update_wrapper(functools.partial(_call, f), f, updated=())

    @functools.wraps(f, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return _call(f, *args, **kwargs)

    return wrapper


def _call(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    active = scope.current()
    tracer = innermost_deferring(
        [each for each in active.interpreters if not isinstance(each, RematInterpreter)]
    )
    if tracer is not None:
        return tracer.recomputed(lambda: f(*args, **kwargs), f)
    watchers = [each for each in active.interpreters if differentiates(each)]
    # An accumulator needs the values now, and so does a rule that is being differentiated.
    if active.backward or not watchers or not all(isinstance(w, ObservedTape) for w in watchers):
        return f(*args, **kwargs)
    if _batches_inside_remat(active.interpreters):
        return f(*args, **kwargs)
    label = getattr(f, "__qualname__", type(f).__name__)
    rule = _Recomputation(f, label, _copied((args, kwargs)))
    recorder = _Recorder(active.interpreters, rule.fingerprints)
    rule.choices = recorder.choices
    start = identity.next_id()
    result = _first_call(rule, recorder, args, kwargs)
    if any(_has_paused(tape, start) for tape in watchers if isinstance(tape, ObservedTape)):
        raise FailedPreconditionError(
            f"{label} calls stop_recording on a tape that is outside recompute_grad, which the "
            "second call cannot repeat. Use pg.stop_gradient on the values instead."
        )
    for tensor, sources in recorder.survivors():
        _refuse_gradient(tensor, sources, label)
    return result


def _first_call(rule: _Recomputation, recorder: _Recorder, args: Any, kwargs: Any) -> Any:
    """The result, with new tensors in it: those of the function die unless it has stored them."""
    with undifferentiated(), recorder:
        result = rule.f(*args, **kwargs)
        outputs = _float_outputs(result)
    rule.sources, rule.log = recorder.sources_and_log(outputs)
    rule.types = [y._type for y in outputs]
    rule.expected = [rule.fingerprints.of(y) for y in outputs]
    if rule.sources:
        start = identity.next_id()
        attached = attach_gradient(outputs, rule.sources, rule, rule.label)
        # So that `explain` can tell this op from a user's custom gradient.
        for tape in scope.current().interpreters:
            if isinstance(tape, ObservedTape):
                tape._note("recompute", start)
        outputs = [*map(dispatch.copy, attached, [t.device for t in rule.types])]
    rest = iter(outputs)
    return nest.map_structure(lambda leaf: next(rest) if _is_float(leaf) else leaf, result)


def _batches_inside_remat(interpreters: Sequence[scope.Interpreter]) -> bool:
    """Whether a `vectorized_map` is open inside a `recompute_grad`.

    It would batch the CustomGradient op of a nested one, which only the outer's second call makes.
    """
    inside = itertools.dropwhile(lambda each: not isinstance(each, RematInterpreter), interpreters)
    return any(isinstance(each, BatchInterpreter) for each in inside)


def _has_paused(tape: ObservedTape, since: int) -> bool:
    recent = itertools.takewhile(lambda event: event.time > since, reversed(tape._events))
    return any(event.kind == "pause" for event in recent)


def _refuse_gradient(tensor: Tensor, sources: Sequence[Tensor], label: str) -> None:
    """Have the tapes raise if `tensor` lies on a path, since they would take it for a constant."""
    message = (
        f"The target depends on a {tensor._type.spec} tensor that {label} computed under "
        "recompute_grad and stored, or returned inside an object. Gradients flow only through the "
        "tensors that it returns, bare or in tuples, lists and dicts. Return this one so, or store "
        "pg.stop_gradient of it."
    )
    inputs = [tensor, *sources]
    for each in reversed(scope.current().interpreters):
        if isinstance(each, BatchInterpreter):
            inputs = [*map(each.batch.unwrapped, inputs)]
        elif isinstance(each, ObservedTape) and any(
            needs := (False, *map(each._follows, inputs[1:]))
        ):
            attrs = {"message": message}
            plan = dispatch.find_plan("PreventGradient", inputs, attrs, tensor._type.device)
            each._keep(make_record(plan, bind(plan, needs, None), inputs, inputs[:1]), inputs[:1])


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, Operand) and leaf.dtype.is_differentiable


def _float_outputs(result: Any) -> list[Tensor]:
    return [leaf._operand() for leaf in nest.flatten(result) if _is_float(leaf)]


def _copied(arguments: Any) -> Any:
    """The caller may change its lists and arrays before the backward pass."""
    return optree.tree_map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, arguments)


def _may_hide_state(plan: Plan) -> bool:
    """A third party's formula may draw random numbers without saying so."""
    op = plan.op
    if op.decomposition is None or op.stateful or "exact" in op.traits:
        return op.stateful and op.decomposition is not None
    return plan.definitions.gradient(op.name).state == "decomposition"


def _stream(plan: Plan) -> Any:
    return plan.op.name, plan.attrs["variable"] if "reads_variable" in plan.op.traits else None


class _Recorder(RematInterpreter):
    """Logs the first call's stateful ops, and finds the followed tensors that it uses."""

    def __init__(self, outer: tuple[scope.Interpreter, ...], fingerprints: Fingerprints) -> None:
        self._outer, self._fingerprints = outer, fingerprints
        self._stopped: set[int] = set()  # The tensors through which no gradient flows.
        self._log: Log = []
        self._parents: dict[int, list[int]] = {}
        self._sources: dict[int, Tensor] = {}
        self._initial_values: list[int] = []
        self._made: list[weakref.ref[Tensor]] = []
        self.choices: list[str] = []

    def same_choice(self, choice: str) -> str:
        self.choices.append(choice)
        return choice

    def _on_effect(self, what: str, repeatable: bool) -> None:
        if self._is_on() and not repeatable:
            raise FailedPreconditionError(
                f"recompute_grad cannot call a function again that {what}. Do that outside the "
                "function, and pass the values in."
            )

    def _on_read(self, tensor: Tensor, as_data: bool) -> None:
        """The tapes know only the sources, so to them it is those that leave through NumPy."""
        has_own_gradient = any(isinstance(each, Watcher) for each in scope.current().interpreters)
        if as_data and self._is_on() and not has_own_gradient:
            self._on_use([tensor])
            for key in self._ancestors([tensor._id], self._stopped) & self._sources.keys():
                for tape in self._outer:
                    if isinstance(tape, ObservedTape) and tape._follows(self._sources[key]):
                        tape._note("escape", key, scalar=tensor.shape.num_elements() == 1)

    def _on_tape_use(self, tape: scope.Interpreter, values: Sequence[Any]) -> None:
        if self._is_on() and tape in self._outer and any(x._id in self._parents for x in values):
            raise FailedPreconditionError(
                "A tape that was opened outside recompute_grad knows nothing of the tensors "
                "inside. To take a gradient in the function, open a tape there."
            )

    def _on_variable(self, variable: Variable, value: Tensor) -> None:
        self._initial_values.append(value._id)

    def _process(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        op = plan.op
        if not self._is_on() or "writes_variable" in op.traits:
            return dispatch.proceed(plan, inputs)
        if "reads_variable" in op.traits:
            # The tapes see it, so the value is a captured tensor like any other.
            with scope.Changed(interpreters=self._outer):
                outputs = dispatch.proceed(plan, inputs)
        elif _may_hide_state(plan):
            return plan.decompose(inputs, (*scope.current().interpreters, self))
        else:
            self._on_use(inputs)
            outputs = dispatch.proceed(plan, inputs)
            self._parents.update({y._id: [x._id for x in inputs] for y in outputs})
            needs = tuple([x.dtype.is_differentiable for x in inputs])
            flows = bind(plan, needs, scope.current().overrides).flows
            self._stopped.update(
                y._id for y in outputs if not (flows and y.dtype.is_differentiable)
            )
            self._made += map(weakref.ref, outputs)
        self._fingerprints.follow(plan, inputs, outputs)
        if op.stateful:
            self._log.append((_stream(plan), outputs))
        return outputs

    def _on_use(self, tensors: Sequence[Tensor]) -> None:
        for x in tensors:
            if x._id not in self._parents and is_followed(x, self._outer):
                self._sources[x._id] = x

    def _ancestors(self, ids: Iterable[int], without: Set[int] = frozenset()) -> set[int]:
        return ancestors_of(set(ids) - without, lambda y: {*self._parents.get(y, ())} - without)

    def survivors(self) -> Iterator[tuple[Tensor, list[Tensor]]]:
        """The tensors of the call that are still alive and have a gradient, with their sources."""
        for reference in self._made:
            if (tensor := reference()) is not None:
                keys = self._ancestors([tensor._id], self._stopped) & self._sources.keys()
                if keys:
                    yield tensor, [self._sources[key] for key in sorted(keys)]

    def sources_and_log(self, outputs: Sequence[Tensor]) -> tuple[list[Tensor], Log]:
        """The followed tensors behind `outputs`, and the log but for what initialized variables."""
        self._on_use(outputs)
        used = self._ancestors(y._id for y in outputs)
        once = self._ancestors(self._initial_values) - used
        log = [entry for entry in self._log if not any(y._id in once for y in entry[1])]
        return [x for key, x in self._sources.items() if key in used], log


class _Replayer(RematInterpreter):
    """Answers the second call's stateful ops from the log."""

    def __init__(
        self,
        log: Log,
        sources: Sequence[Tensor],
        label: str,
        first: Fingerprints,
        choices: list[str],
    ) -> None:
        self._choices = iter(choices)
        self.fingerprints = Fingerprints(first)
        self._label, self._unused = label, {x._id for x in sources}
        self._streams: dict[Any, deque[Sequence[Tensor]]] = defaultdict(deque)
        for stream, outputs in log:
            self._streams[stream].append(outputs)

    def same_choice(self, choice: str) -> str:
        return next(self._choices, choice)

    def _process(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        op = plan.op
        if not self._is_on():
            return dispatch.proceed(plan, inputs)
        self._unused.difference_update([x._id for x in inputs])
        if "writes_variable" in op.traits:
            return [plan.attrs["variable"].deref()._value]
        if _may_hide_state(plan):
            return plan.decompose(inputs, (*scope.current().interpreters, self))
        outputs = self._replayed(plan, inputs) if op.stateful else dispatch.proceed(plan, inputs)
        self.fingerprints.follow(plan, inputs, outputs)
        return outputs

    def _replayed(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        op, active = plan.op, scope.current()
        if not (waiting := self._streams[_stream(plan)]):
            self.refuse(f"ran a {op.name} that the first did not")
        outputs = waiting.popleft()
        needs = tuple([is_followed(x, active.interpreters) for x in inputs])
        if "reads_variable" in op.traits or True not in needs:
            return outputs
        binding = bind(plan, needs, active.overrides)
        if not binding.flows:
            return outputs
        record = make_record(plan, binding, inputs, outputs)

        def rule(op: Record, *upstream: Tensor) -> list[Tensor | None]:
            return [*[None] * len(upstream), *backward.pull_back(record, upstream)]

        attached = attach_gradient(outputs, inputs, rule, op.name)
        record.outputs = binding.dropped_outputs or tuple(attached)
        return attached

    def check_complete(self, outputs: Sequence[Tensor]) -> None:
        if left := [name for (name, _), waiting in self._streams.items() if waiting]:
            self.refuse(f"left out a {left[0]} of the first")
        if self._unused - {y._id for y in outputs}:
            self.refuse("did not use a tensor that the first did")

    def refuse(self, difference: str) -> NoReturn:
        raise FailedPreconditionError(
            f"recompute_grad needs {self._label} to do the same when it is called again, and the "
            f"second call {difference}. Pass what changes between the calls, such as a loop's "
            "variable, as an argument, and draw random numbers with pg.random."
        )


class _Recomputation:
    """The gradient rule of one call."""

    sources: list[Tensor]
    log: Log
    choices: list[str]
    types: list[Any]
    expected: list[int]  # The fingerprints of the outputs.

    def __init__(self, f: Callable[..., Any], label: str, arguments: Any) -> None:
        self.f, self.label, self.arguments = f, label, arguments
        self.fingerprints = Fingerprints()
        active = scope.current()
        self.device, self.overrides = active.device, active.overrides
        self.training = training_flag.get()

    def __call__(self, op: Record, *upstream: Tensor) -> list[Any]:
        tape = ObservedTape(watch_accessed_variables=False)
        tape._rule_wrapper = rule_wrapper()
        for source, need in zip(self.sources, op.needs[len(upstream) :], strict=True):
            if need:
                tape._watch(source)
        outputs = self._again(tape)
        return [*[None] * len(upstream), *tape._backward(outputs, upstream, self.sources)]

    def _again(self, tape: ObservedTape) -> list[Tensor]:
        args, kwargs = _copied(self.arguments)
        replayer = _Replayer(self.log, self.sources, self.label, self.fingerprints, self.choices)
        outer = training_flag.get()
        try:
            training_flag.set(self.training)
            as_then = scope.Changed(device=self.device, overrides=self.overrides, backward=None)
            with as_then, tape, replayer:
                outputs = _float_outputs(self.f(*args, **kwargs))
        finally:
            training_flag.set(outer)
        replayer.check_complete(outputs)
        if [y._type for y in outputs] != self.types:
            replayer.refuse("gave other shapes or dtypes")
        if [replayer.fingerprints.of(y) for y in outputs] != self.expected:
            replayer.refuse("used other numbers, arrays, tensors or ops than the first")
        return outputs

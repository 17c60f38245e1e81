"""Records ops while they run for real, so a call that proves untraceable simply carries on."""

import weakref
from collections.abc import Sequence
from threading import get_ident
from typing import Any

from plugrad._graph.trace import Step, Trace
from plugrad_core.engine import dispatch, execution, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.frontend.tensor import Tensor, wrap
from plugrad_core.frontend.variable import Variable
from plugrad_core.host import registry
from plugrad_core.types import identity, locations
from plugrad_core.types.errors import TracingError

_LARGEST_FOLDED = 1 << 16  # Elements. A larger result is computed each time, and not kept.


class Tracer(scope.Interpreter):
    """The outermost interpreter during a first call.

    Attributes:
        graph_break: The first thing that the code did which a replay would get wrong.
        one_off: Something that it did which a second call may well not do.
        lowers: Decompose all but the primitives, and run only the ops whose inputs are constant.
    """

    def __init__(
        self, arguments: Sequence[Tensor], strict: bool = False, lowers: bool = False
    ) -> None:
        self.trace = Trace(len(arguments), [tensor._type for tensor in arguments])
        self.graph_break = self.one_off = self._caught = ""
        self.lowers = lowers
        self._strict = strict
        self._thread: int | None = get_ident()
        self._arguments = {id(tensor): value for value, tensor in enumerate(arguments)}
        self._alive = arguments  # So that nothing else takes their addresses.
        self._values: dict[int, int] = {}
        self._outer_pass = scope.current().backward
        self._static: set[int] = set()  # Values that are the same in every call.
        self._start = identity.next_id()
        self._folded: set[int] = set()
        self._inlining = 0
        self._opaque = self._other_thread = False
        self._before: dict[int, tuple[weakref.ref[Variable], Any]] = {}
        self._tapes: list[weakref.ref[scope.Interpreter]] = []

    def finish(self, results: Sequence[Tensor]) -> None:
        """Note the results, and see whether the call made something that a replay would miss."""
        self.trace.results = [self._value_of(tensor) for tensor in results]
        if any(step.variable and step.variable() is None for step in self.trace.steps):
            self.one_off = self.one_off or "makes variables of its own in each call"
        if any(tape() is not None for tape in self._tapes):
            self.break_graph("records on a tape that outlives the call")
        if self._caught:
            self.break_graph(f"catches an error from {self._caught}")
        if self._other_thread:
            self.break_graph("runs ops in another thread")

    def close(self, undo: bool = False) -> None:
        """Stop recording. With `undo`, give the variables back the values that they had."""
        self._thread = None
        for reference, buffer in self._before.values():
            if undo and (variable := reference()) is not None:
                variable._swap(buffer)
        self._before.clear()

    def break_graph(self, graph_break: str) -> None:
        self.graph_break = self.graph_break or graph_break
        if self._strict:
            raise TracingError(graph_break)

    def _is_recording(self) -> bool:
        return self._thread == get_ident() and not self.graph_break

    def _meet(self, what: str) -> None:
        if self._inlining:
            self._opaque = True
        else:
            self.break_graph(f"{what} at {locations.describe(locations.here())}")

    def is_static(self, tensor: Tensor) -> bool:
        """Whether `tensor` would have the same value in every call."""
        if id(tensor) in self._arguments or identity.birth(tensor._id) == identity.VARIABLE:
            return False
        return tensor._id not in self._values or self._values[tensor._id] in self._static

    def _on_read(self, tensor: Tensor, as_data: bool) -> None:
        if self._is_recording() and not self.is_static(tensor):
            self._meet("reads a tensor's value")

    def _on_effect(self, what: str, repeatable: bool) -> None:
        if self._is_recording():
            self._meet(what)

    def _on_variable(self, variable: Variable, value: Tensor) -> None:
        if self._is_recording() and not self.one_off:
            self.one_off = (
                f"makes a variable in each call at {locations.describe(locations.here())}"
            )

    def _on_push(self, interpreter: scope.Interpreter) -> None:
        if self._is_recording() and interpreter._is_tape:
            self._tapes.append(weakref.ref(interpreter))

    def _value_of(self, tensor: Tensor) -> int:
        """A tensor that no recorded op made is a constant."""
        value = self._arguments.get(id(tensor), self._values.get(tensor._id))
        if value is None:
            unseen = identity.birth(tensor._id) == identity.COMPUTED and tensor._id > self._start
            if unseen and tensor._id not in self._folded:  # As by a layer that builds itself.
                self.one_off = self.one_off or "uses tensors that another thread computes"
            value = self.trace.add_value(tensor._type)
            self.trace.constants[value] = tensor
            if tensor._id < self._start:
                self.trace.captured.add(tensor._id)
            self._static.add(value)
            if identity.birth(tensor._id) != identity.VARIABLE:  # Its values share that id.
                self._values[tensor._id] = value
        return value

    def _define(self, outputs: Sequence[Tensor]) -> tuple[int, ...]:
        values = tuple([self.trace.add_value(tensor._type) for tensor in outputs])
        self._values.update(zip([tensor._id for tensor in outputs], values, strict=True))
        return values

    def _process(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        self._other_thread |= self._thread not in (None, get_ident())
        if "writes_variable" in plan.op.traits and self._thread == get_ident():
            variable = plan.attrs["variable"].deref()
            self._before.setdefault(variable._id, (weakref.ref(variable), variable._value._buffer))
        if not self._is_recording():
            return dispatch.proceed(plan, inputs)
        op = plan.op
        backward = scope.current().backward
        origin = backward.origin if backward and backward is not self._outer_pass else None
        if origin is not None and origin._output_ids[0] < self._start:
            self._meet("asks for the gradients of a tape from outside")
        elif plan.definitions.hooked:
            self._meet("switches on a tool that must see each op")
        elif op.data_dependent and not all(map(self.is_static, inputs)):
            self._meet(f"runs {op.name}, whose result's shape depends on data,")
        if "reads_variable" in op.traits or "writes_variable" in op.traits:
            return self._access(plan, inputs)
        if not op.stateful and not self.graph_break and self._decomposes(plan):
            return self._inline(plan, inputs)
        if self.lowers and not all(map(self.is_static, inputs)):
            return self._record(plan, inputs, [wrap(None, type_) for type_ in plan.outputs])
        try:
            outputs = dispatch.proceed(plan, inputs)
        except Exception:  # If the body goes on, what it does next depends on this call's values.
            self._caught = op.name
            raise
        return self._record(plan, inputs, outputs)

    def _access(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        variable, outputs = plan.attrs["variable"].deref(), dispatch.proceed(plan, inputs)
        if "reads_variable" in plan.op.traits:
            step = Step(plan.op.name, (), self._define(outputs))
        else:
            step = Step(plan.op.name, (self._value_of(inputs[0]),), ())
        step.variable = weakref.ref(variable)
        self.trace.steps.append(step)
        return outputs

    def _decomposes(self, plan: Plan) -> bool:
        if plan.op.decomposition is None or plan.op.data_dependent:
            return False
        return self.lowers or execution.routes_of(plan)[0].kernel is None

    def _inline(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Record the ops of a decomposition, or the op itself if those depend on values."""
        mark, outer = len(self.trace.steps), self._opaque
        self._inlining, self._opaque = self._inlining + 1, False
        try:
            outputs = plan.decompose(inputs, (self,))
            opaque = self._opaque
        finally:
            self._inlining, self._opaque = self._inlining - 1, outer
        # The tapes above need outputs with ids of their own, and a formula may return its input.
        renamed = [wrap(tensor._buffer, tensor._type) for tensor in outputs]
        if opaque:
            del self.trace.steps[mark:]
            taken = tuple(map(self._value_of, inputs))
            step = Step(plan.op.name, taken, self._define(renamed), plan, is_barrier=True)
            self.trace.steps.append(step)
        else:
            self._values.update(
                {new._id: self._value_of(old) for new, old in zip(renamed, outputs, strict=True)}
            )
        return renamed

    def _record(
        self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        taken = tuple([self._value_of(tensor) for tensor in inputs])
        static = not plan.op.stateful and self._static.issuperset(taken)
        if static and (plan.op.data_dependent or _is_worth_keeping(plan)):
            self._folded.update(tensor._id for tensor in outputs)
            return outputs  # They become constants when they are used.
        step = Step(
            plan.op.name, taken, self._define(outputs), plan, compilable=_is_compilable(plan)
        )
        step.is_barrier = plan.op.stateful and "draws_key" not in plan.op.traits
        backward = scope.current().backward
        if backward and backward.origin and backward.origin._carries_rule:
            step.repeat = backward.origin._output_ids[0]
        if static:
            self._static.update(step.outputs)
        self.trace.steps.append(step)
        return outputs


def _is_worth_keeping(plan: Plan) -> bool:
    """A broadcast scalar, and what is computed from it elementwise, cost a fused kernel nothing."""
    size = sum(type_.shape.num_elements() for type_ in plan.outputs)
    free = plan.op.family == "elementwise" or "broadcast" in plan.op.traits
    return size <= (1 if free else _LARGEST_FOLDED)


def _is_compilable(plan: Plan) -> bool:
    """A kernel from a plugin other than the device's or the op's must be the one that runs."""
    if "compilable" not in plan.op.traits or plan.op.stateful:
        return False
    if any(type_.device is not plan.device for type_ in (*plan.inputs, *plan.outputs)):
        return False
    backend, route = registry.current().backend(plan.device.backend), execution.routes_of(plan)[0]
    return route.kind == "native" and route.plugin in (plan.owner, backend and backend[0].name)

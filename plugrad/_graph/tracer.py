"""What all tracers share, and the one that traces a body on shapes alone."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import get_ident
from typing import Any, ClassVar, NamedTuple, NoReturn

from plugrad._autodiff.interpreters import (
    DeferringInterpreter,
    RematInterpreter,
    differentiates,
    is_followed,
)
from plugrad._autodiff.structural import structural_op
from plugrad._graph import state
from plugrad._graph.draft import Draft
from plugrad._graph.evaluation import GraphRule, source
from plugrad._graph.graph import Site
from plugrad._graph.guards import Guard
from plugrad._graph.observing import paused
from plugrad._graph.symbols import Symbol, Symbols, check_leaks, is_concrete
from plugrad._graph.untraceable import Untraceable, at_this_line, describe_error
from plugrad._graph.watching import Watch
from plugrad_core.engine import backward, dispatch, execution, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.engine.record import bind, make_record
from plugrad_core.frontend.tensor import Tensor
from plugrad_core.frontend.variable import Variable
from plugrad_core.types import identity, locations
from plugrad_core.types.errors import MissingGradientError
from plugrad_core.types.profiling import Within, backward_of
from plugrad_core.types.values import TensorType

_LARGEST_COMPUTED = 64  # Elements. In a body, Python may read such results of constants.


def active_tracer() -> Tracer | None:
    """The tracer that records the ops which run here."""
    for each in reversed(scope.current().interpreters):
        if isinstance(each, Tracer) and each.is_recording():
            return each
    return None


def order_here() -> int:
    """How deep gradient functions must be traced for the ops that run here.

    That is one more than the number of tapes and accumulators, since forward mode differentiates
    a rule, or 0 if there are none.
    """
    count, tracer = 0, active_tracer()
    for each in reversed(scope.current().interpreters):
        if each is tracer:
            return max(tracer.order, 1) + count if count else tracer.order
        if isinstance(
            each, RematInterpreter
        ):  # Its two calls must agree, whichever tapes are open.
            return 3
        if differentiates(each) and getattr(each, "_open", False):
            count += 4 if getattr(each, "_persistent", False) else 1  # It may record itself.
    return count + 1 if count else 0


class Tracer(DeferringInterpreter):
    """Adds the ops that it sees to a draft.

    Attributes:
        order: See `order_here`. At 0, no gradient function is traced.
        order_matters: With another order the draft would be different.
        folds: In bodies, small results of constants take the place of their ops. Without that,
            which ops a graph has does not depend on how large its tensors are.
    """

    folds = True
    _recompute: ClassVar[Callable[[Callable[[], Any], Any], Any]]  # From `control_flow`.

    def __init__(self, order: int, fuses: bool) -> None:
        self.draft, self.order, self.order_matters = Draft(fuses), order, False
        self._thread: int | None = get_ident()
        self._start = identity.next_id()
        self._values: dict[int, int] = {}
        self._outer_pass = scope.current().backward
        self._depth = len(scope.current().decomposing)
        self._made_in: dict[int, Within] = {}  # By a tensor's id.
        self._formulas: dict[Plan, str] = {}
        self._rule_guards: list[Guard] = []
        self.computed: set[int] = set()  # The ids of what bodies have computed from constants.

    def is_recording(self) -> bool:
        return self._thread == get_ident()

    def defers_gradients(self) -> bool:
        self.order_matters = True
        return self.order > 0 and self.is_recording()

    @abstractmethod
    def is_static(self, tensor: Tensor) -> bool:
        """Whether `tensor` would have the same value in every call."""

    @abstractmethod
    def give_up(self, why: Untraceable) -> None:
        """The code has done what a graph cannot."""

    @abstractmethod
    def value_of(self, tensor: Tensor) -> int:
        """Its number in the draft."""

    @abstractmethod
    def _run(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """The outputs of an op."""

    def recomputed(self, call: Callable[[], Any], f: Any) -> Any:
        return Tracer._recompute(call, f)

    def _break_here(self, what: str) -> None:
        self.give_up(Untraceable(at_this_line(what)))

    def _is_traced(self, tensor: Tensor) -> bool:
        return self.is_recording() and not self.is_static(tensor)

    def _on_read(self, tensor: Tensor, as_data: bool) -> None:
        if self._is_traced(tensor):
            self._break_here("reads a tensor's value")

    def _on_effect(self, what: str, repeatable: bool) -> None:
        if self.is_recording():
            self._break_here(what)

    def _on_tape_use(self, tape: scope.Interpreter, values: Sequence[Any]) -> None:
        if self.is_recording() and getattr(tape, "_born", self._start) < self._start:
            self.order_matters = True
            self.give_up(Untraceable(at_this_line("uses a tape from outside"), for_tapes=True))

    def _site(self, plan: Plan) -> Site:
        within = scope.current().decomposing[self._depth :]
        if (known := source.get()) is not None:
            return Site(plan.device, known.location, known.repeat, within=known.within + within)
        active = scope.current().backward
        origin = active.origin if active and active is not self._outer_pass else None
        repeat = origin._output_ids[0] if origin and origin._carries_rule else 0
        if origin is None:
            return Site(plan.device, locations.here(), within=within)
        within = backward_of(self._made_in.get(origin._output_ids[0], ())) + within
        return Site(plan.device, origin._location, repeat, within=within)

    def _process(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        op = plan.op
        if self.is_recording() and plan.definitions.hooked:
            self._break_here("switches on a tool that must see each op")
        if self.is_recording() and op.data_dependent and not all(map(self.is_static, inputs)):
            self._break_here(f"runs {op.name}, whose result's shape depends on data,")
        if not self.is_recording():
            return dispatch.proceed(plan, inputs)
        site = self._site(plan)
        if "reads_variable" in op.traits or "writes_variable" in op.traits:
            with paused():
                return self._access(plan, inputs, site)
        formula = self._formula_kind(plan)
        if formula == "stateful":
            # The tapes above need outputs with new ids, and a formula may return its input.
            with scope.Changed(interpreters=(*scope.current().interpreters, self)):
                made = plan.decompose(inputs, scope.current().interpreters)
                outputs: Sequence[Tensor] = [structural_op("Identity", [y]) for y in made]
            values: Sequence[int] = [*map(self.value_of, outputs)]
        else:
            with paused():  # A kernel runs again in each replay, so its state needs no guard.
                outputs = self._run(plan, inputs)
                site = site._replace(opaque=formula == "opaque")
                values = self._record(plan, inputs, outputs, site)
        overrides = scope.current().overrides
        has_own = (
            formula == "stateful" and plan.definitions.gradient(op.name).state != "decomposition"
        )
        if has_own or (overrides and op.name in overrides) or _has_python_rule(plan):
            values = self._with_rule(plan, inputs, values, site)
        self._values.update(zip([y._id for y in outputs], values, strict=False))
        if site.within:
            self._made_in.update((y._id, site.within) for y in outputs)
        return outputs

    def _record(
        self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor], site: Site
    ) -> Sequence[int]:
        taken = [*map(self.value_of, inputs)]
        if _has_python_rule(plan):  # Its rule holds tensors of this call.
            return taken[: len(outputs)]
        return self.draft.add(plan.op, taken, [y._type for y in outputs], plan.attrs, site)

    def _access(self, plan: Plan, inputs: Sequence[Tensor], site: Site) -> Sequence[Tensor]:
        variable, outputs = plan.attrs["variable"].deref(), self._run(plan, inputs)
        if "reads_variable" in plan.op.traits:
            self._values[outputs[0]._id] = state.access(self.draft, variable, site)
        else:
            state.access(self.draft, variable, site, self.value_of(inputs[0]))
        return outputs

    def _formula_kind(self, plan: Plan) -> str:
        """For a third party's op that runs by its formula, what else than its inputs that uses.

        It is "opaque" if it reads values, "stateful" if it uses variables, random numbers, or
        computed or watched tensors, and else "".
        """
        op = plan.op
        if op.decomposition is None or op.stateful or op.data_dependent or "exact" in op.traits:
            return ""
        if plan not in self._formulas:
            self._formulas[plan] = ""
            if execution.routes_of(plan)[0].kernel is None:
                try:
                    body = trace_formula(plan, self)
                    outer = scope.current().interpreters
                    if any(map(state.uses_state, body.draft.nodes)) or any(
                        is_followed(x, outer) or not self.is_static(x)
                        for x, _ in body.captures.values()
                    ):
                        self._formulas[plan] = "stateful"
                except Untraceable:
                    self._formulas[plan] = "opaque"
        return self._formulas[plan]

    def _with_rule(
        self, plan: Plan, inputs: Sequence[Tensor], values: Sequence[int], site: Site
    ) -> Sequence[int]:
        """`values` again, with the gradient that the call has now, whatever its Python holds."""
        self.order_matters = True
        count = len(values)
        if not values or not self.is_recording():
            return values
        taken, rule = [*values, *map(self.value_of, inputs)], _untraced
        if self.order:
            try:
                body = self._traced_rule(plan, inputs)
            except Untraceable as why:
                self.give_up(Untraceable(why.what, why.once, for_tapes=True))
                return values
            found = state.functionalize(body.draft, is_body=True)
            given = {i + count: y.value for i, y in enumerate(body.results) if y is not None}
            if found.final or not all(each.trainable for each in found.variables.values()):
                # The graph would use them now, and the function does so in the backward pass.
                what = "has a gradient function that assigns, draws, or reads an untrained variable"
                self.give_up(Untraceable(at_this_line(what), for_tapes=True))
                return values
            self._rule_guards.append(body.watch.guard)
            captured = [value for _, value in body.captures.values()] + [*found.initial.values()]
            taken += [self.value_of(x) for x, _ in body.captures.values()]
            taken += [state.access(self.draft, found.variables[k], site) for k in found.initial]
            outputs = [found.names.get(value, value) for value in given.values()]
            graph = body.draft.graph([*body.arguments, *captured], outputs)
            rule = GraphRule(graph, len(captured), tuple(given))  # type: ignore[assignment]
        label = plan.attrs["label"] if "carries_rule" in plan.op.traits else plan.op.name
        return self.draft.emit("GraphGradient", taken, site, count=count, rule=rule, label=label)

    def check_rules(self) -> None:
        """At the end: a gradient function runs only then, and must see what it was traced with."""
        names, self._rule_guards = [guard.changed() for guard in self._rule_guards], []
        if self.is_recording() and (name := next(filter(None, names), None)):
            what = f"changes {name!r} after a gradient function has captured it"
            self.give_up(Untraceable(what, for_tapes=True))

    def _traced_rule(self, plan: Plan, inputs: Sequence[Tensor]) -> Body:
        needs = tuple([x.dtype.is_differentiable for x in inputs])
        binding, count = bind(plan, needs, scope.current().overrides), len(plan.outputs)

        def gradients(*arguments: Tensor) -> list[Any]:
            if not binding.flows:
                return []
            outputs, rest = arguments[:count], iter(arguments[count:])
            record = make_record(plan, binding, inputs, outputs)
            record.inputs, record.outputs = tuple(inputs), outputs
            upstream = [next(rest) if y.dtype.is_differentiable else None for y in outputs]
            return backward.pull_back(record, upstream)

        types = [*plan.outputs, *(t for t in plan.outputs if t.dtype.is_differentiable)]
        with traced([gradients], types, parent=self, order=self.order - 1) as (body,):
            return body


def _has_python_rule(plan: Plan) -> bool:
    rule = plan.attrs["rule"] if "carries_rule" in plan.op.traits else _untraced
    return rule not in (_untraced, state.to_variable) and not isinstance(rule, GraphRule)


def _untraced(op: Any, *upstream: Any) -> NoReturn:
    raise MissingGradientError(
        f"This graph was traced without so high a derivative of {op.attrs['label']}. Call the "
        "function itself, under one tape for each order."
    )


class BodyTracer(Tracer):
    """Runs no op, but small ones on constants. What it takes from outside it `captures`."""

    def __init__(self, parent: Tracer | None, order: int, fuses: bool) -> None:
        super().__init__(order, fuses)
        self.parent, self.folds = parent, parent is None or parent.folds
        self.computed = parent.computed if parent else self.computed
        self.captures: dict[int, tuple[Tensor, int]] = {}  # By address, with their values.
        self.symbols: Symbols = []
        self.variables: list[Variable] = []  # So that they outlive the draft's weak references.
        self.failure: Untraceable | None = None

    def is_static(self, tensor: Tensor) -> bool:
        if not is_concrete(tensor) or identity.birth(tensor._id) == identity.VARIABLE:
            return False
        return tensor._id > self._start or self.parent is None or self.parent.is_static(tensor)

    def _is_constant(self, tensor: Tensor) -> bool:
        """A tape outside may follow a static tensor from there."""
        own = tensor._id > self._start or identity.birth(tensor._id) == identity.LITERAL
        return self.is_static(tensor) and (own or not tensor.dtype.is_differentiable)

    def _has_op_outside(self, tensor: Tensor) -> bool:
        outer = self.parent
        while outer is not None and tensor._id not in outer._values:
            outer = outer.parent if isinstance(outer, BodyTracer) else None
        return outer is not None and outer._values[tensor._id] not in outer.draft.constants

    def give_up(self, why: Untraceable) -> NoReturn:
        self.failure = self.failure or why
        raise why

    def _on_variable(self, variable: Variable, value: Tensor) -> None:
        self.give_up(Untraceable(at_this_line("makes a variable in each call"), once=True))

    def _on_push(self, interpreter: scope.Interpreter) -> None:
        self._on_tape_use(interpreter, ())

    def value_of(self, tensor: Tensor) -> int:
        if (value := self._values.get(tensor._id)) is not None:
            return value
        if self._is_constant(tensor) and (self.folds or not self._has_op_outside(tensor)):
            return self._values.setdefault(tensor._id, self.draft.constant(tensor))
        if id(tensor) not in self.captures:
            self.captures[id(tensor)] = tensor, self.draft.value(tensor._type)
        return self.captures[id(tensor)][1]

    def _process(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        op = plan.op
        small = (
            op.data_dependent
            or sum(t.shape.num_elements() for t in plan.outputs) <= _LARGEST_COMPUTED
        )
        pure = "exact" in op.traits and not (op.stateful or "holds_graphs" in op.traits)
        if (
            small
            and pure
            and "carries_rule" not in op.traits
            and all(map(self._is_constant, inputs))
        ):
            with suppress(Exception):  # It is for the body to raise that, if it ever runs.
                outputs = dispatch.proceed(plan, inputs)
                self.computed.update(y._id for y in outputs)
                if not (self.folds or op.data_dependent):
                    values = self._record(plan, inputs, outputs, self._site(plan))
                    self._values.update(zip([y._id for y in outputs], values, strict=True))
                return outputs
        return super()._process(plan, inputs)

    def _run(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if plan.op.data_dependent:
            self._break_here(f"runs {plan.op.name}, whose result's shape depends on data,")
        if "variable" in plan.attrs and plan.op.stateful:
            self.variables.append(plan.attrs["variable"])
        if "writes_variable" in plan.op.traits:
            return [plan.attrs["variable"].deref()._value]
        return [Symbol(self, type_) for type_ in plan.outputs]


class Output(NamedTuple):
    """A tensor that a body has returned."""

    value: int
    type: TensorType


@dataclass
class Body:
    """A traced function. In `results` an `Output` stands for each tensor."""

    draft: Draft
    arguments: list[int]
    results: list[Any]
    captures: dict[int, tuple[Tensor, int]]
    variables: list[Variable]
    watch: Watch = field(init=False)


Flat = Callable[..., Sequence[Any]]
"""A function of tensors that returns a list."""


def _trace(function: Flat, types: Sequence[TensorType], tracer: BodyTracer) -> Body:
    def run() -> Body:
        arguments = [Symbol(tracer, type_) for type_ in types]
        values = [tracer._values.setdefault(x._id, tracer.draft.value(x._type)) for x in arguments]
        results = [
            Output(tracer.value_of(y), y._type) if isinstance(y, Tensor) else y
            for y in function(*arguments)
        ]
        tracer.check_rules()
        return Body(tracer.draft, values, results, tracer.captures, tracer.variables)

    outer_source = source.get()
    try:
        source.set(None)
        with scope.Changed(interpreters=(tracer,), backward=None, profiler=None):
            body = run()
    except Exception as error:  # Eagerly, the body may never run.
        raise tracer.failure or Untraceable(f"has a body that {describe_error(error)}") from error
    finally:
        source.set(outer_source)
        tracer._thread = None
        if tracer.parent is not None:
            tracer.parent.order_matters |= tracer.order_matters
    if tracer.failure:
        raise tracer.failure
    return body


def trace_formula(plan: Plan, parent: Tracer | None, folds: bool = True) -> Body:
    tracer = BodyTracer(parent, 0, True)
    tracer.folds = folds
    with scope.Changed(overrides=None):
        return _trace(lambda *inputs: plan.decompose(inputs, (tracer,)), plan.inputs, tracer)


def _refuse_stream(name: str) -> NoReturn:
    raise Untraceable(at_this_line(f"uses {name!r} in a body, which a replay would not advance,"))


@contextmanager
def traced(
    functions: Sequence[Flat],
    types: Sequence[TensorType],
    users: Sequence[Any] = (),
    *,
    parent: Tracer | None = None,
    order: int | None = None,
    fuses: bool = True,
) -> Iterator[list[Body]]:
    """Trace functions of tensors of `types`, which call the functions `users`.

    If that or the block raises `Untraceable`, what they did to Python's state is undone, so that
    they can run eagerly instead.
    """
    parent, order = parent or active_tracer(), order_here() if order is None else order
    fuses &= parent is None or parent.draft.fuses
    tracers = [BodyTracer(parent, order, fuses) for _ in functions]
    watch = Watch(users[0] if users else functions[0], users[1:], _refuse_stream)
    try:
        with watch:
            bodies = [_trace(f, types, each) for f, each in zip(functions, tracers, strict=True)]
        for body, tracer in zip(bodies, tracers, strict=True):
            body.watch = watch
            check_leaks(tracer.symbols)
        if watch.added:
            raise Untraceable(at_this_line("adds a tensor to a container in a body"))
        if name := watch.replaced or watch.written:  # It has happened once, whatever the data.
            raise Untraceable(at_this_line(f"changes {name!r} in a body"), once=True)
        yield bodies
    except BaseException:
        watch.undo()
        raise

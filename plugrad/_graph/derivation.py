"""Makes one graph from another, by tracing a tape, an accumulator or a batch over its ops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from plugrad._autodiff.batched import Batch, Batched
from plugrad._autodiff.batcher import Batcher
from plugrad._autodiff.forward import ForwardAccumulator
from plugrad._autodiff.history import ObservedTape
from plugrad._autodiff.structural import structural_op
from plugrad._graph import state
from plugrad._graph.draft import Draft, taken_from_outside, without_effects
from plugrad._graph.evaluation import evaluate
from plugrad._graph.graph import Graph
from plugrad._graph.guards import Guard
from plugrad._graph.kernels import stacked_type
from plugrad._graph.masks import Mask, Tensors, mask_of, picked, present, scattered
from plugrad._graph.tracer import Body, Flat, active_tracer, order_here, traced
from plugrad._graph.untraceable import Untraceable
from plugrad_core.engine import scope
from plugrad_core.engine.backward import RuleWrapper
from plugrad_core.frontend.tensor import Tensor
from plugrad_core.types import caches
from plugrad_core.types.values import TensorType

D = TypeVar("D")  # Something with a `guard`.
Function = Callable[[Tensors], Tensors]

_MOST_DERIVED = 64


def _distinct(inputs: Tensors, mask: Sequence[bool]) -> list[Tensor]:
    """A tensor that is passed twice has a derivative for each place."""
    return [structural_op("Identity", [x]) if m else x for x, m in zip(inputs, mask, strict=True)]


def vjp(
    function: Function, inputs: Tensors, needs: Mask, upstream: Tensors, wrapper: RuleWrapper
) -> tuple[Tensors, list[Any]]:
    """The outputs, and the gradient of each input that `needs` one. None is zero throughout."""
    inputs = _distinct(inputs, needs)
    tape = ObservedTape(watch_accessed_variables=False)
    tape._rule_wrapper = wrapper
    for source in (sources := picked(inputs, needs)):
        tape._watch(source)
    with tape:
        outputs = function(inputs)
    both = [y is not None and g is not None for y, g in zip(outputs, upstream, strict=True)]
    gradients = tape._backward(picked(outputs, both), picked(upstream, both), sources)
    return outputs, scattered(needs, gradients)


def jvp(
    function: Function, inputs: Tensors, tangents: Tensors, lenient: bool = False
) -> tuple[Tensors, list[Any]]:
    """The outputs and their tangents. If `lenient`, a missing one is a string that says why."""
    inputs = _distinct(inputs, given := mask_of(tangents))
    with ForwardAccumulator(picked(inputs, given), present(tangents)) as accumulator:
        outputs = function(inputs)
    return outputs, [*map(accumulator._tangent if lenient else accumulator._result, outputs)]


def trace_closed(
    function: Flat, types: Sequence[TensorType], fuses: bool, users: Sequence[Any] = ()
) -> Body:
    """Traces a function that uses nothing from outside but constants."""
    tracer = active_tracer()
    with (
        scope.Changed(overrides=None, device=None),
        traced([function], types, users, fuses=fuses) as (body,),
    ):
        captured = {value: x for x, value in body.captures.values()}
        if any(state.uses_state(node) for node in body.draft.nodes) or (
            tracer and not all(map(tracer.is_static, captured.values()))
        ):
            raise Untraceable("has a gradient rule that uses variables, draws or outside tensors")
        body.draft.constants |= captured
        body.results = [y and y.value for y in body.results]
        return body


@dataclass
class Joint:
    """A graph's nodes, and after the first `mark` nodes those of its backward pass.

    Attributes:
        upstream: An input for the gradient of each output that has one, else None.
        gradients: Likewise a value for each of `inputs`.
    """

    draft: Draft
    mark: int
    inputs: list[int]
    outputs: list[int]
    upstream: list[Any]
    gradients: list[Any]
    guard: Guard

    def residuals(self, among: set[int]) -> list[int]:
        """Those of `among` that the backward pass takes. It computes any others again."""
        wanted = present(self.gradients)
        nodes = self.draft.needed([*among], wanted, self.mark)
        return [v for v in dict.fromkeys([*taken_from_outside(nodes), *wanted]) if v in among]

    def forward(self, outputs: Sequence[int], quiet: bool) -> Graph:
        draft = replace(self.draft, nodes=self.draft.nodes[: self.mark])
        return draft.graph(self.inputs, outputs, self.mark if quiet else 0)

    def backward(self, inputs: Sequence[int], outputs: Sequence[int]) -> Graph:
        return self.draft.graph(inputs, outputs, self.mark)


def joint(graph: Graph, needs: Mask, given: Mask, wrapper: RuleWrapper) -> Joint:
    """For the inputs that `needs` marks, from gradients for the outputs that `given` marks."""
    count, marks = len(graph.inputs), list[int]()

    def forward(inputs: Tensors) -> Tensors:
        outputs, tracer = evaluate(graph, inputs), active_tracer()
        assert tracer is not None
        marks.append(len(tracer.draft.nodes))
        return outputs

    def both(*arguments: Tensor) -> Tensors:
        upstream = scattered(given, arguments[count:])
        outputs, gradients = vjp(forward, arguments[:count], needs, upstream, wrapper)
        return [*outputs, *gradients]

    body = trace_closed(
        both, graph._types_of([*graph.inputs, *picked(graph.outputs, given)]), graph._fuses
    )
    inputs, upstream = body.arguments[:count], scattered(given, body.arguments[count:])
    outputs, gradients = body.results[: len(given)], body.results[len(given) :]
    return Joint(body.draft, marks[0], inputs, outputs, upstream, gradients, body.watch.guard)


@dataclass
class Derived:
    """A graph whose outputs belong at the places that `gives` marks. Likewise it `takes` inputs."""

    graph: Graph
    gives: Mask
    guard: Guard
    takes: Mask = ()


def gradient_graph(graph: Graph, needs: Mask, given: Mask, wrapper: RuleWrapper) -> Derived:
    """From some of the inputs and outputs, and the `given` gradients. It recomputes the rest."""
    both = joint(graph, needs, given, wrapper)
    known, wanted = [*both.inputs, *both.outputs], present(both.gradients)
    used = both.residuals({*(both.inputs if graph._derived.get("recomputes") else known)})
    takes = tuple([value in used for value in known])
    made = both.backward([*picked(known, takes), *present(both.upstream)], wanted)
    return Derived(made, mask_of(both.gradients), both.guard, takes)


def tangent_graph(graph: Graph, given: Mask) -> Derived:
    """From the inputs and the `given` tangents to the outputs' tangents."""
    count, quiet = len(graph.inputs), without_effects(graph)

    def push(*arguments: Tensor) -> Tensors:
        tangents = scattered(given, arguments[count:])
        return jvp(lambda inputs: evaluate(quiet, inputs), arguments[:count], tangents)[1]

    body = trace_closed(
        push, graph._types_of([*graph.inputs, *picked(graph.inputs, given)]), graph._fuses
    )
    made = body.draft.graph(body.arguments, present(body.results))
    return Derived(made, mask_of(body.results), body.watch.guard)


def batched_graph(
    graph: Graph, size: int, inputs: Sequence[bool], outputs: Sequence[bool]
) -> Derived:
    """The marked inputs and outputs get a first axis of `size`."""

    def vectorized(*wholes: Tensor) -> Tensors:
        batch = Batch(size)
        with Batcher(batch, may_loop=False):
            examples = [Batched(batch, x) if m else x for x, m in zip(wholes, inputs, strict=True)]
            results = evaluate(graph, examples)
        if any(batch.owns(y) and not m for y, m in zip(results, outputs, strict=True)):
            raise Untraceable("has a value that may differ between the examples")
        return [batch.whole(y) if m else y for y, m in zip(results, outputs, strict=True)]

    types = zip(graph._types_of(graph.inputs), inputs, strict=True)
    body = trace_closed(
        vectorized, [stacked_type(t, size) if m else t for t, m in types], graph._fuses
    )
    return Derived(body.draft.graph(body.arguments, body.results), (), body.watch.guard)


def cached(graph: Graph, make: Callable[..., D], *arguments: Any) -> D:
    """`make(graph, *arguments)`, until the plugins or the Python state of its rules change."""
    return cached_in(graph._derived.setdefault("derived", {}), graph, make, *arguments)


def cached_in(kept: dict[Any, Any], source: Any, make: Callable[..., D], *arguments: Any) -> D:
    """`cached`, for any `source` of which `kept` holds what has been derived."""
    key = make, arguments, order_here(), caches.generation
    found = kept.pop(key, None)
    if found is None or (not isinstance(found, str) and found.guard.changed()):
        try:
            found = make(source, *arguments)
        except Untraceable as why:
            found = why.what
    kept[key] = found  # The one that was used last is last.
    if len(kept) > _MOST_DERIVED:
        kept.pop(next(iter(kept.copy())), None)
    if isinstance(found, str):
        raise Untraceable(found)
    return found  # type: ignore[no-any-return]

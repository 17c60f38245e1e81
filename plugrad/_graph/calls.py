"""Calls a graph as one op, which tapes and transforms then turn into calls of other graphs."""

from collections.abc import Callable
from contextlib import suppress
from itertools import compress
from operator import not_
from typing import Any, NamedTuple

from plugrad._autodiff.interpreters import differentiates, in_remat, is_followed
from plugrad._graph import flow, state
from plugrad._graph.derivation import cached, gradient_graph, joint
from plugrad._graph.evaluation import evaluate, placed
from plugrad._graph.graph import Graph
from plugrad._graph.guards import Guard
from plugrad._graph.masks import Mask, Tensors, picked
from plugrad._graph.tracer import active_tracer
from plugrad._graph.untraceable import Untraceable
from plugrad_core.engine import dispatch, scope
from plugrad_core.engine.tape import Tape
from plugrad_core.frontend import conversion
from plugrad_core.frontend.tensor import Dropped, Tensor
from plugrad_core.host import registry
from plugrad_core.types import caches, locations
from plugrad_core.types.errors import InvalidArgumentError, TracingWarning


class Taped(NamedTuple):
    """A graph to call under tapes. They follow the outputs that `follows` marks, and of its inputs
    and outputs they save those that `saves` marks."""

    graph: Graph
    follows: Mask
    guard: Guard
    saves: Mask


def apply(graph: Graph, inputs: Tensors) -> list[Tensor]:
    """The op Call. Its plan stays with the graph, since the dispatcher keeps none for it."""
    key = "plan", id(block := scope.current().device), caches.generation
    inputs = placed(graph, inputs)
    if (plan := graph._derived.get(key)) is None:
        attrs = {"graph": graph, "devices": graph._devices}
        plan = graph._derived[key] = dispatch.find_plan("Call", inputs, attrs, block)
    return [*dispatch.proceed(plan, inputs)]


def call(graph: Graph, inputs: Tensors, on_unrolled: Callable[[str], None]) -> list[Tensor]:
    """Under a tape the call also gives what its backward pass will need.

    Where it must run op by op instead, `on_unrolled` hears why.
    """
    active = scope.current().interpreters
    needs = tuple([x.dtype.is_differentiable and is_followed(x, active) for x in inputs])
    try:
        if graph._has_effect:
            _check_effects(graph, True in needs)
        if in_remat(active):  # Both calls must go one way.
            cached(graph, _with_residuals, tuple([x.dtype.is_differentiable for x in inputs]))
        tapes = [each for each in active if isinstance(each, Tape)] if True in needs else []
        forward = cached(graph, _with_residuals, needs) if tapes else None
    except Untraceable as why:
        on_unrolled(why.what)
        return evaluate(graph, inputs)
    if forward is None:
        return apply(graph, inputs)
    return apply_and_trim(forward, inputs)[: len(graph.outputs)]


def apply_and_trim(forward: Taped, inputs: Tensors) -> list[Tensor]:
    outputs = apply(forward.graph, inputs)
    for tape in (each for each in scope.current().interpreters if isinstance(each, Tape)):
        if outputs and tape._records and tape._records[-1]._output_ids[:1] == (outputs[0]._id,):
            _trim_record(tape, forward)
    return outputs


def _trim_record(tape: Tape, forward: Taped) -> None:
    """The tape keeps only what the gradient takes, and follows only what it would op by op."""
    record = tape._records[-1]
    values = [
        x if is_saved else Dropped(x._type, "A changed rule in a traced function read a value")
        for x, is_saved in zip([*record.inputs, *record.outputs], forward.saves, strict=True)
    ]
    record.inputs, record.outputs = values[: len(record.needs)], values[len(record.needs) :]
    tape._followed.difference_update(compress(record._output_ids, map(not_, forward.follows)))


def _check_effects(graph: Graph, is_differentiated: bool) -> None:
    active = scope.current().interpreters
    flow.announce_effects()
    if any(state.uses_state(node) for node in graph.nodes):
        raise Untraceable("uses variables or draws on both sides of a stateful op")
    if in_remat(active):
        raise Untraceable("has a stateful op, which recompute_grad must not repeat")
    forward = any(differentiates(each) and not each._is_tape for each in active)
    if is_differentiated and forward and not flow.is_repeatable(graph):
        raise Untraceable("uses the result of a stateful op in forward mode")


def _with_residuals(graph: Graph, needs: Mask) -> Taped:
    """`graph` with further outputs: the values that its gradient needs."""
    given = tuple([graph._types[value].dtype.is_differentiable for value in graph.outputs])
    both = joint(graph, needs, given, None)
    # What only repeats a value, or hands it on, costs less to make again than to keep.
    nodes = [
        n for n in both.draft.nodes[: both.mark] if not (n.has("identity") or n.has("broadcast"))
    ]
    extra = both.residuals({value for node in nodes for value in node.outputs} | {*both.outputs})
    whole = both.forward([*both.outputs, *(v for v in extra if v not in both.outputs)], quiet=False)
    vars(whole)["_digest"] = graph._digest
    saves = (True,) * (len(whole.inputs) + len(whole.outputs))
    with suppress(Untraceable):  # A second derivative has gradients for the further outputs too.
        every = tuple([whole._types[value].dtype.is_differentiable for value in whole.outputs])
        saves = cached(whole, gradient_graph, needs, every, None).takes
    return Taped(whole, followed_outputs(whole, needs), both.guard, saves)


def followed_outputs(graph: Graph, needs: Mask) -> Mask:
    """Those that a tape would follow, if it watched the inputs that `needs` marks."""
    found, gradient = {*picked(graph.inputs, needs)}, registry.current().gradient
    for node in graph.nodes:
        stops = node.has("identity") and gradient(node.op.name).state == "non-differentiable"
        if not (stops or found.isdisjoint(node.inputs)):
            found.update(v for v in node.outputs if graph._types[v].dtype.is_differentiable)
    return tuple([value in found for value in graph.outputs])


def warn_unrolled(graph: Graph, why: str) -> None:
    """Give up the active trace, or else warn once."""
    if (tracer := active_tracer()) is not None:
        tracer.give_up(Untraceable(why))
    elif graph._derived.setdefault(("warned", why), token := object()) is token:
        locations.warn(f"Traced code runs eagerly here, since it {why}.", TracingWarning)


def _call_graph(graph: Graph, values: Any) -> list[Tensor]:
    types = graph._types_of(graph.inputs)
    if len(values) != len(types):
        raise InvalidArgumentError(
            f"{graph!r} takes {len(types)} inputs, not {len(values)}. After the function's tensors "
            "come the variables that `captures` lists."
        )
    inputs = [conversion.convert(x, t.dtype, t.device) for x, t in zip(values, types, strict=True)]
    for index, (x, type_) in enumerate(zip(inputs, types, strict=True)):
        if x.shape != type_.shape:
            raise InvalidArgumentError(f"Input {index} of {graph!r} has the shape {x.shape}.")
    inputs = placed(graph, inputs)
    if active_tracer() or registry.current().hooked:
        return evaluate(graph, inputs)
    if not scope.current().interpreters:
        return apply(graph, inputs)
    return call(graph, inputs, lambda why: warn_unrolled(graph, why))


Graph._call = _call_graph

"""Runs a large eager call of an op that has only a formula as one compiled graph.

A tape records the call as one op, keeps only its inputs, and compiles its gradient too.
"""

from collections.abc import Sequence

from plugrad._autodiff.batched import is_followed
from plugrad._graph import calls, gradients  # noqa: F401 - it supplies the rules of Call
from plugrad._graph.derivation import Derived, Mask, cached, closed, gradient_graph, remembered
from plugrad._graph.graph import Graph
from plugrad._graph.untraceable import Untraceable
from plugrad_core.engine import scope
from plugrad_core.engine.plan import Plan
from plugrad_core.extend import Tensor
from plugrad_core.host.compilers import Compilers
from plugrad_core.types import transfers


def run(plan: Plan, inputs: Sequence[Tensor]) -> list[Tensor] | None:
    """None where the ops must run one by one: for whatever watches or replaces them."""
    active = scope.current()
    if plan.definitions.hooked or active.overrides or transfers.observers.get():
        return None
    if plan.device._first_call.is_on:
        return None
    needs = tuple(
        [x.dtype.is_differentiable and is_followed(x, active.interpreters) for x in inputs]
    )
    try:
        found = remembered(plan.bindings.setdefault("graphs", {}), plan, _traced, needs)
    except Untraceable:
        return None
    if any(is_followed(x, active.interpreters) for x in found.graph._constants.values()):
        return None
    return calls.apply_and_trim(found, inputs)


def _traced(plan: Plan, needs: Mask) -> Derived:
    formula = plan.op.decomposition
    assert formula is not None
    if Compilers().of(plan.device)[0] is None:
        raise Untraceable("has no compiler")
    try:
        body = closed(
            lambda *x: plan.decompose(x, scope.current().interpreters), plan.inputs, True, [formula]
        )
        graph = body.draft.graph(body.arguments, body.results)
        _require_worthwhile(graph)
        graph._derived["recomputes"] = True
        gives = calls.followed_outputs(graph, needs)
        if True in gives:
            cached(graph, gradient_graph, needs, gives, None)
    except Untraceable:
        raise
    except Exception as error:  # Op by op it is raised in its own place and time, if at all.
        raise Untraceable("fails on specs") from error
    takes = (True,) * len(graph.inputs) + (False,) * len(graph.outputs)
    return Derived(graph, gives, body.watch.guard, takes)


def _require_worthwhile(graph: Graph) -> None:
    """Moving elements is often free, and a single op has a kernel already."""
    computing = [n for n in graph.nodes if n.op.family != "linear" and not n.has("identity")]
    if len(computing) < 2 or graph._has_effect:
        raise Untraceable("has nothing to fuse")

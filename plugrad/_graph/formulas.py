"""Runs a large eager call of an op that has only a formula as one compiled graph.

A tape records the call as one op, keeps only its inputs, and compiles its gradient too. The rule of
a large elementwise op is such a formula as well. This is the engine's `environment.Compiled`.
"""

from collections.abc import Sequence

from plugrad._autodiff.interpreters import is_followed
from plugrad._graph import calls
from plugrad._graph import gradients as _rules_of_call  # noqa: F401
from plugrad._graph.derivation import Derived, cached, cached_in, gradient_graph, trace_closed
from plugrad._graph.graph import Graph
from plugrad._graph.masks import Mask, picked, scattered
from plugrad._graph.untraceable import Untraceable
from plugrad_core.engine import dispatch, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.extend import Record, Tensor, literal_value
from plugrad_core.frontend.conversion import literal
from plugrad_core.frontend.tensor import Dropped
from plugrad_core.host.compilers import Compilers
from plugrad_core.types.profiling import Expansion


def run(plan: Plan, inputs: Sequence[Tensor]) -> list[Tensor] | None:
    active = scope.current()
    if not _may_fuse(plan):
        return None
    needs = tuple(
        [x.dtype.is_differentiable and is_followed(x, active.interpreters) for x in inputs]
    )
    try:
        found = cached_in(plan.bindings.setdefault("graphs", {}), plan, _traced, needs)
    except Untraceable:
        return None
    if any(is_followed(x, active.interpreters) for x in found.graph._constants.values()):
        return None
    return calls.apply_and_trim(found, inputs)


def gradients(record: Record, upstream: Tensor) -> Sequence[Tensor | None] | None:
    plan, known = record._plan, [*record.inputs, *record.outputs]
    # A rule has shorter formulas for Python numbers. Each needs a graph, so only a few get one.
    numbers = tuple(map(literal_value, record.inputs))
    if not (_may_fuse(plan) and all(each in (None, 2, 3, 4) for each in numbers)):
        return None
    try:
        back = cached_in(
            plan.bindings.setdefault("graphs", {}), plan, _traced_rule, record.needs, numbers
        )
    except Untraceable:
        return None
    if any(isinstance(x, Dropped) for x in picked(known, back.takes)):
        return None
    inputs = [*picked(known, back.takes), upstream]
    return scattered(back.gives, calls.call(back.graph, inputs, lambda why: None))


def _may_fuse(plan: Plan) -> bool:
    """Not while a plugin may replace single ops, or traces them."""
    active = scope.current()
    is_watched = plan.definitions.hooked or not active.only_tapes
    return not (is_watched or active.overrides or plan.device._first_call.is_on)


def _traced_rule(plan: Plan, needs: Mask, numbers: Sequence[float | None]) -> Derived:
    def call(*inputs: Tensor) -> Sequence[Tensor]:
        triples = zip(inputs, numbers, needs, strict=True)
        return dispatch.proceed(
            plan,
            [
                x if n is None or need else literal(n, x.dtype, x._type.device)
                for x, n, need in triples
            ],
        )

    _require_compiler(plan)
    body = trace_closed(call, plan.inputs, True)
    back = gradient_graph(body.draft.graph(body.arguments, body.results), needs, (True,), None)
    _require_worthwhile(back.graph)
    rule = Expansion(plan.op, plan.inputs, plan.attrs, plan.device, is_rule=True)
    for node in back.graph.nodes:
        node.site = node.site._replace(within=(rule, *node.site.within))
    return back


def _require_compiler(plan: Plan) -> None:
    if Compilers().of(plan.device)[0] is None:
        raise Untraceable("has no compiler")


def _traced(plan: Plan, needs: Mask) -> calls.Taped:
    formula = plan.op.decomposition
    assert formula is not None
    _require_compiler(plan)
    try:
        body = trace_closed(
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
    return calls.Taped(graph, gives, body.watch.guard, takes)


def _require_worthwhile(graph: Graph) -> None:
    """Moving elements is often free, and a single op has a kernel already."""
    computing = [n for n in graph.nodes if n.op.family != "linear" and not n.has("identity")]
    if len(computing) < 2 or graph._has_effect:
        raise Untraceable("has nothing to fuse")

"""Passes over a draft. Each is one walk over its nodes, and returns its outputs' new numbers."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

from plugrad._graph import state
from plugrad._graph.draft import Draft
from plugrad._graph.graph import FUSED, Graph, Placed, with_graphs
from plugrad._graph.tracer import trace_formula
from plugrad._graph.untraceable import Untraceable
from plugrad_core.engine import execution, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.extend import Op
from plugrad_core.host import registry

_LARGEST_FOLDED = 1 << 16  # Elements. A larger result is computed each time, and not kept.


class Plans:
    """The plans of a draft's nodes. Those that shared a plan when traced share their `attrs`."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._found: dict[int, tuple[Any, Plan]] = {}

    def of(self, node: Placed) -> Plan:
        if id(node.attrs) not in self._found:
            plan = self._draft.plan(node.op.name, node.inputs, node.attrs, node.site)
            self._found[id(node.attrs)] = node.attrs, plan
        return self._found[id(node.attrs)][1]


def _rewrite(
    draft: Draft, outputs: Sequence[int], replace: Callable[[Placed], Sequence[int] | None]
) -> list[int]:
    """`replace(node)` gives the values that stand for its outputs, or None to keep it."""
    nodes, draft.nodes, names = draft.nodes, [], dict[int, int]()
    for node in nodes:
        node = node.renamed(names)
        if (values := replace(node)) is None:
            draft.nodes.append(node)
        else:
            names.update(zip(node.outputs, values, strict=False))
    return [names.get(value, value) for value in outputs]


def decompose(
    draft: Draft, outputs: Sequence[int], wanted: Callable[[Plan], bool], folds: bool = True
) -> list[int]:
    """Replace the `wanted` ops by their formulas, where those depend on shapes alone."""
    formulas: dict[Plan, Graph | None] = {}

    def formula(plan: Plan) -> Graph | None:
        if plan not in formulas:
            formulas[plan] = None  # A circle of formulas is reported when the op runs.
            with suppress(Untraceable):
                body = trace_formula(plan, None, folds)
                if not any(state.uses_state(n) for n in body.draft.nodes):
                    body.draft.constants |= {value: x for x, value in body.captures.values()}
                    results = lower(body.draft, [y.value for y in body.results])
                    formulas[plan] = body.draft.graph(body.arguments, results)
        return formulas[plan]

    def lower(draft: Draft, outputs: Sequence[int]) -> list[int]:
        plans = Plans(draft)

        def replace(node: Placed) -> Sequence[int] | None:
            if node.op.decomposition is None or node.op.data_dependent or node.has_effect:
                return None
            plan = plans.of(node)
            decomposes = node.op._decomposes(type_.dtype for type_ in plan.inputs)
            graph = formula(plan) if decomposes and wanted(plan) else None
            return None if graph is None else draft.splice(graph, node.inputs, node.site)

        return _rewrite(draft, outputs, replace)

    return lower(draft, outputs)


def simplify(draft: Draft, outputs: Sequence[int]) -> list[int]:
    """Skip identities, repeated ops and unused ones, and compute what needs only constants."""
    plans, seen = Plans(draft), dict[Any, Placed]()
    constants: dict[int, int] = {}

    def replace(node: Placed) -> Sequence[int] | None:
        if node.has_effect or node.op is FUSED:
            return None
        plan = plans.of(node)
        if node.has("identity") and (node.has("carries_rule") or is_compilable(plan)):
            return node.inputs
        first = seen.setdefault((plan, node.inputs, node.site.repeat), node)
        if first is not node:
            return first.outputs
        if all(value in draft.constants for value in node.inputs) and _is_worth_keeping(plan):
            with suppress(Exception), scope.unseen():  # The call raises it, in its turn.
                results = execution.execute(plan, [draft.constants[v] for v in node.inputs])
                draft.constants.update(zip(node.outputs, results, strict=True))
                return node.outputs
        return None

    same = {v: constants.setdefault(id(x), v) for v, x in draft.constants.items()}
    draft.nodes = [node.renamed(same) for node in draft.needed((), outputs)]
    outputs = _rewrite(draft, [same.get(value, value) for value in outputs], replace)
    draft.nodes = draft.needed((), outputs)
    return outputs


def _is_worth_keeping(plan: Plan) -> bool:
    """A broadcast scalar, and what is computed from it elementwise, cost a fused kernel nothing."""
    if plan.op.data_dependent or "holds_graphs" in plan.op.traits:
        return plan.op.data_dependent
    size = sum(type_.shape.num_elements() for type_ in plan.outputs)
    free = plan.op.family == "elementwise" or "broadcast" in plan.op.traits
    return size <= (1 if free else _LARGEST_FOLDED)


def merge_scans(draft: Draft, outputs: Sequence[int]) -> list[int]:
    """A scan that a gradient runs again, to save more of each round, runs in place of the first."""
    places: dict[Any, int] = {}

    def replace(node: Placed) -> Sequence[int] | None:
        if not (node.graphs and "length" in node.attrs):
            return None
        body = node.attrs["body"]
        rest = node.inputs, node.site.repeat, node.attrs["length"], node.attrs["reverse"]
        place = places.pop((id(body._derived.get("extends")), rest), None)
        if place is None:
            places[id(body), rest] = len(draft.nodes)
            return None
        given = draft.nodes[place].outputs
        draft.nodes[place] = node.but(outputs=(*given, *node.outputs[len(given) :]))
        return draft.nodes[place].outputs

    return _rewrite(draft, outputs, replace)


def draw_early(draft: Draft, inputs: Sequence[int]) -> None:
    """Random numbers go first if their keys need no floats, which leaves the rest as one run."""
    ready, keys, draws = {*inputs, *draft.constants}, list[Placed](), list[Placed]()
    for node in draft.nodes:
        is_key = not any(draft.types[value].dtype.is_floating for value in node.inputs)
        is_movable = node.has("random") or (is_key and not (node.has_effect or node.graphs))
        if is_movable and ready.issuperset(node.inputs):
            (draws if node.has("random") else keys).append(node)
            ready.update(() if node.has("random") else node.outputs)
    taken = [value for node in draws for value in node.inputs]
    early = [*Draft(nodes=keys).needed((), taken), *draws]
    moved = {*early}
    draft.nodes = early + [node for node in draft.nodes if node not in moved]


def is_compilable(plan: Plan) -> bool:
    """Whether a compiler may stand in for its kernel."""
    return "compilable" in plan.op.traits and is_built_in(plan)


def is_built_in(plan: Plan) -> bool:
    """A kernel from a plugin other than the device's or the op's must be the one that runs."""
    if plan.op.stateful or {"compilable", "exact"}.isdisjoint(plan.op.traits):
        return False
    if any(type_.device is not plan.device for type_ in (*plan.inputs, *plan.outputs)):
        return False
    backend, routes = registry.current().backend(plan.device.backend), execution.routes_of(plan)
    # An op's `expression` stands for the kernels that devices make of it, not for its plugin's.
    owners = [
        backend and backend[0].name,
        *[plan.owner] * ("exact" in plan.op.traits or not plan.op.expression),
    ]
    return bool(routes) and routes[0].kind == "native" and routes[0].plugin in owners


def lowered(graph: Graph, keep: Collection[Op | str]) -> Graph:
    found = registry.current()
    listed = [keep] if isinstance(keep, str | Op) else keep
    names = {found.op(getattr(each, "name", each)).name for each in listed}  # type: ignore[arg-type]
    draft = Draft.of(graph)
    outputs = decompose(draft, graph.outputs, lambda plan: plan.op.name not in names, folds=False)
    draft.nodes = [with_graphs(node, lambda inner: lowered(inner, names)) for node in draft.nodes]
    return draft.graph(graph.inputs, outputs)


Graph._lower = lowered

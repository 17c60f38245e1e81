"""The gradients and tangents of the ops that hold graphs. They are such ops again."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from plugrad._autodiff import tangents as forward_mode
from plugrad._autodiff.interpreters import rule_wrapper
from plugrad._graph import calls, flow, kernels
from plugrad._graph.derivation import Joint, cached, gradient_graph, joint, jvp, tangent_graph, vjp
from plugrad._graph.draft import taken_from_outside, without_effects
from plugrad._graph.evaluation import evaluate, placed
from plugrad._graph.graph import Graph, Site, dependent_inputs, descendants, graphs_in, map_graphs
from plugrad._graph.masks import Tensors, mask_of, picked, present, scattered
from plugrad._graph.tracer import order_here
from plugrad._graph.untraceable import Untraceable
from plugrad_core.engine import dispatch, scope
from plugrad_core.extend import Record
from plugrad_core.types.errors import MissingGradientError
from plugrad_ops.graphs import meanings

Rule = Callable[[Record, Tensors], Tensors]


def _call_gradient(op: Record, upstream: Tensors) -> Tensors:
    back = cached(op.attrs["graph"], gradient_graph, op.needs, mask_of(upstream), rule_wrapper())
    inputs = [*picked([*op.inputs, *op.outputs], back.takes), *present(upstream)]
    if (overrides := scope.current().overrides) and order_here():  # An outer tape records these.
        return scattered(back.gives, evaluate(back.graph, placed(back.graph, inputs), overrides))
    results = calls.call(back.graph, inputs, partial(calls.warn_unrolled, back.graph))
    return scattered(back.gives, results)


def _cond_gradient(op: Record, upstream: Tensors) -> Tensors:
    def branch(graph: Graph) -> Callable[[], Tensors]:
        both = joint(graph, op.needs, mask_of(upstream), rule_wrapper())
        back = both.backward([*both.inputs, *present(both.upstream)], present(both.gradients))
        return lambda: scattered(both.gradients, evaluate(back, [*op.inputs, *present(upstream)]))

    return flow.switch(op.inputs[0], [*map(branch, op.attrs["branches"])])


def _loop_joint(op: Record, upstream: Tensors) -> Joint:
    """A carry has a gradient in every round if it has one in any."""
    body, carries = op.attrs["body"], op.attrs["carries"]
    pairs = zip(dependent_inputs(body, carries, op.needs), body._types_of(body.inputs), strict=True)
    needs = tuple([need and type_.dtype.is_differentiable for need, type_ in pairs])
    given = [g is not None and (i >= carries or needs[i]) for i, g in enumerate(upstream)]
    while True:
        both = joint(body, needs, tuple(given), rule_wrapper())
        new = [i for i in range(carries) if both.gradients[i] is not None and not given[i]]
        if not new:
            return both
        for index in new:
            given[index] = True


class _LoopBackward:
    """A loop's backward pass, as a loop that carries the gradients for the inputs at `places`.

    Attributes:
        forward: The body, with further outputs for what the backward pass needs of each round.
        backward: Takes the carries, those outputs, rows of the inputs at `scanned`,
            the rows of the upstream gradients, and the loop's other inputs. Gives the carries,
            and the gradients for the inputs at `rows`.
    """

    def __init__(self, op: Record, upstream: Tensors) -> None:
        both = _loop_joint(op, upstream)
        draft, gradients, carries = both.draft, both.gradients, op.attrs["carries"]
        end = carries + op.attrs.get("scanned", 0)
        saved = both.residuals(descendants(draft.nodes[: both.mark], both.inputs[:carries]))
        self.forward = both.forward([*both.outputs, *saved], quiet=True)
        if not op.attrs["body"]._has_effect:
            self.forward._derived["extends"] = op.attrs["body"]
        self.places = [i for i in range(carries) if both.upstream[i] is not None]
        self.places += [i for i in range(end, len(gradients)) if gradients[i] is not None]
        self.rows = [i for i in range(carries, end) if gradients[i] is not None]
        self.upstream = picked(upstream[carries:], mask_of(both.upstream[carries:]))
        self.initial: list[Any] = []
        taken, given = [], []
        for index in self.places:
            type_ = op.inputs[index]._type
            site, seed = (
                Site(type_.device, op._location),
                upstream[index] if index < carries else None,
            )
            self.initial.append(
                kernels.zeros(type_) if seed is None else dispatch.copy(seed, type_.device)
            )
            if index < carries:
                taken.append(both.upstream[index])
                given.append(draft.on_device(gradients[index], type_, site))
            else:
                taken.append(draft.value(type_))
                given += draft.emit("AddV2", [taken[-1], gradients[index]], site)
        given += [gradients[index] for index in self.rows]
        used = {*taken_from_outside(draft.needed(saved, given, both.mark)), *given}
        self.scanned = [index for index in range(carries, end) if both.inputs[index] in used]
        taken += [
            *saved,
            *(both.inputs[i] for i in self.scanned),
            *present(both.upstream[carries:]),
        ]
        self.backward = both.backward([*taken, *both.inputs[end:]], given)

    def by_input(self, op: Record, results: Tensors) -> Tensors:
        found = dict(zip([*self.places, *self.rows], results, strict=True))
        return [found.get(index) for index in range(len(op.inputs))]


def _scan_gradient(op: Record, upstream: Tensors) -> Tensors:
    devices = [y._type.device for y in op.outputs]
    upstream = [
        g if g is None else dispatch.copy(g, d) for g, d in zip(upstream, devices, strict=True)
    ]
    loop, carries = _LoopBackward(op, upstream), op.attrs["carries"]
    attrs = {name: op.attrs[name] for name in ("carries", "scanned", "length", "reverse")}
    saved, end = [], carries + attrs["scanned"]
    if len(loop.forward.outputs) > len(upstream):
        saved = flow.apply("Scan", op.inputs, body=loop.forward, **attrs)[len(upstream) :]
    rows = [*saved, *(op.inputs[index] for index in loop.scanned), *loop.upstream]
    attrs |= {"carries": len(loop.places), "scanned": len(rows), "reverse": not attrs["reverse"]}
    inputs = [*loop.initial, *rows, *op.inputs[end:]]
    return loop.by_input(op, flow.apply("Scan", inputs, body=loop.backward, **attrs))


def _while_gradient(op: Record, upstream: Tensors) -> Tensors:
    loop = _LoopBackward(op, upstream)
    results = flow.apply(
        "WhileGrad",
        [*op.inputs, *loop.initial],
        body=without_effects(op.attrs["body"]),
        carries=op.attrs["carries"],
        forward=loop.forward,
        backward=loop.backward,
        places=tuple(loop.places),
    )
    return loop.by_input(op, results)


def _while_grad_gradient(op: Record, upstream: Tensors) -> Tensors:
    """The op gives Jᵀu. Its product with w is that of u with Jw, a loop that is no harder."""
    body, carries, places = op.attrs["body"], op.attrs["carries"], op.attrs["places"]
    count = len(body.inputs)
    directions, seeds = (
        dict(zip(places, each, strict=True)) for each in (upstream, op.inputs[count:])
    )
    tangents, gradients = vjp(
        lambda inputs: _loop_jvp(body, carries, inputs, [*map(directions.get, range(count))]),
        op.inputs[:count],
        op.needs[:count],
        [*map(seeds.get, range(carries))],
        rule_wrapper(),
    )
    return [*gradients, *(tangents[i] if i < carries else directions[i] for i in places)]


def _graph_jvp(graph: Graph, inputs: Tensors, tangents: Tensors) -> tuple[Tensors, Tensors]:
    return jvp(partial(evaluate, without_effects(graph)), inputs, tangents)


def _loop_jvp(body: Graph, carries: int, inputs: Tensors, tangents: Tensors) -> Tensors:
    def step(carried: Tensors) -> Tensors:
        given = [*carried[carries:], *tangents[carries:]]
        outputs, pushed = _graph_jvp(body, [*carried[:carries], *inputs[carries:]], given)
        return [*outputs, *pushed]

    return flow.loop(step, [*inputs[:carries], *tangents[:carries]])[carries:]


def _call_tangents(op: Record, tangents: Tensors) -> Tensors:
    pushed = cached(op.attrs["graph"], tangent_graph, mask_of(tangents))
    return scattered(pushed.gives, calls.apply(pushed.graph, [*op.inputs, *present(tangents)]))


def _cond_tangents(op: Record, tangents: Tensors) -> Tensors:
    def branch(graph: Graph) -> Tensors:
        return _graph_jvp(graph, op.inputs, tangents)[1]

    return flow.switch(op.inputs[0], [partial(branch, graph) for graph in op.attrs["branches"]])


def _while_tangents(op: Record, tangents: Tensors) -> Tensors:
    return _loop_jvp(op.attrs["body"], op.attrs["carries"], op.inputs, tangents)


def _scan_tangents(op: Record, tangents: Tensors) -> Tensors:
    carries, scanned = op.attrs["carries"], op.attrs["scanned"]
    end = carries + scanned

    def step(carried: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        inputs = [*carried[:carries], *rows[:scanned], *op.inputs[end:]]
        given = [*carried[carries:], *scattered(tangents[carries:end], rows[scanned:])]
        outputs, pushed = _graph_jvp(op.attrs["body"], inputs, [*given, *tangents[end:]])
        return [*outputs[:carries], *pushed[:carries]], pushed[carries:]

    initial = [*op.inputs[:carries], *tangents[:carries]]
    rows = [*op.inputs[carries:end], *present(tangents[carries:end])]
    carried, stacked = flow.scan(step, initial, rows, op.attrs["length"], op.attrs["reverse"])
    return [*carried[carries:], *stacked]


def _unrolled(op: Record, why: Untraceable) -> Callable[[Tensors], Tensors]:
    """For rules that cannot be traced."""
    calls.warn_unrolled(graphs_in(op.attrs)[0], why.what)
    return partial(kernels.unrolled, op.name, map_graphs(op.attrs, without_effects))


def _gradient(rule: Rule, op: Record, upstream: Tensors) -> Tensors:
    try:
        return rule(op, upstream)
    except Untraceable as why:
        unrolled = _unrolled(op, why)
    return vjp(unrolled, op.inputs, op.needs, upstream, rule_wrapper())[1]


def _tangents(rule: Rule, op: Record, tangents: Sequence[forward_mode.Tangent]) -> Tensors:
    if missing := [each for each in tangents if isinstance(each, str)]:
        raise MissingGradientError(missing[0])
    try:
        return rule(op, tangents)
    except Untraceable as why:
        unrolled = _unrolled(op, why)
    return jvp(unrolled, op.inputs, tangents, lenient=True)[1]


for _name, _backward, _forward in [
    ("Call", _call_gradient, _call_tangents),
    ("Cond", _cond_gradient, _cond_tangents),
    ("While", _while_gradient, _while_tangents),
    ("Scan", _scan_gradient, _scan_tangents),
    ("WhileGrad", _while_grad_gradient, None),  # Forward mode transposes its rule.
]:
    meanings[_name, "gradient"] = partial(_gradient, _backward)
    if _forward is not None:
        forward_mode.own_rules[_name] = partial(_tangents, _forward)

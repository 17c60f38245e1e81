"""Branches and loops over flat lists of tensors: traces their bodies, and runs them as one op."""

from collections.abc import Callable, Sequence
from typing import Any

from plugrad._autodiff.batched import BatchInterpreter
from plugrad._graph import state
from plugrad._graph.draft import without_effects
from plugrad._graph.graph import Graph, Site, graphs_in, walk
from plugrad._graph.kernels import zeros
from plugrad._graph.masks import Tensors, picked, present, scattered
from plugrad._graph.tracer import Body, Output, active_tracer, order_here, traced
from plugrad._graph.untraceable import Untraceable, at_this_line
from plugrad_core.engine import dispatch, scope
from plugrad_core.frontend.tensor import Tensor
from plugrad_core.frontend.variable import transaction
from plugrad_core.types import locations
from plugrad_core.types.values import TensorType, tensor_type

Step = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]
"""From the carries and a row of each scanned tensor, the next carries and the rows to stack."""


def apply(name: str, inputs: Tensors, **attrs: Any) -> list[Tensor]:
    """Run an op that holds graphs. The last of them gives the outputs."""
    devices = graphs_in(attrs)[-1]._devices
    return dispatch.apply(name, inputs, {**attrs, "devices": devices})  # type: ignore[no-any-return]


def announce_effects() -> None:
    """A vectorised call cannot see into a graph, so it is told that it needs a loop."""
    for each in scope.current().interpreters:
        if isinstance(each, BatchInterpreter):
            each._on_effect("has an effect in traced code, which each example needs", False)


def is_repeatable(graph: Graph) -> bool:
    """Whether its outputs can be computed a second time, as derivatives need."""
    return not without_effects(graph)._has_effect


class Closure:
    """What some bodies use besides their arguments. Each of their graphs takes all of it.

    The variables that they assign go in and come out at the position `at`. After the arguments
    come the captured tensors, and then the variables that are only read.
    """

    def __init__(self, bodies: Sequence[Body], at: int) -> None:
        self._at = at
        self._states = {id(body): state.functionalize(body.draft, True) for body in bodies}
        states = self._states.values()
        self.captures = {key: x for body in bodies for key, (x, _) in body.captures.items()}
        self.written = {key: each.variables[key] for each in states for key in each.final}
        self.read = {
            key: each.variables[key]
            for each in states
            for key in each.initial
            if key not in self.written
        }

    def graph(self, body: Body, results: Sequence[Output | None], types: Tensors) -> Graph:
        """With `results` on the devices of `types`. None stands for zeros."""
        draft, found, at = body.draft, self._states[id(body)], self._at
        inputs = {key: value for key, (_, value) in body.captures.items()} | found.initial

        def input_for(key: int, like: Any) -> int:
            return inputs[key] if key in inputs else inputs.setdefault(key, draft.value(like._type))

        written, captures, read = (
            [input_for(*pair) for pair in each.items()]
            for each in (self.written, self.captures, self.read)
        )
        values = [y and found.names.get(y.value, y.value) for y in results]
        outputs = [
            draft.on_device(value, type_, Site(type_.device, locations.here()))
            for value, type_ in zip(values, types, strict=True)
        ]
        outputs[at:at] = [found.final.get(key, inputs[key]) for key in self.written]
        arguments = [*body.arguments[:at], *written, *body.arguments[at:]]
        graph = draft.graph([*arguments, *captures, *read], outputs)
        nodes = [node for each in walk(graph) for node in each.nodes if node.is_barrier]
        if (self.written or self.read) and (formulas := [n for n in nodes if n.op.decomposition]):
            what = f"uses variables or draws beside {formulas[0].op.name}, which may do so unseen,"
            raise Untraceable(at_this_line(what))
        if not is_repeatable(graph):
            if tracer := active_tracer():
                tracer.order_matters = True
            if order_here():
                raise Untraceable(
                    at_this_line("differentiates a body that uses the result of a stateful op")
                )
        return graph

    def apply(self, name: str, arguments: Tensors, outputs_at: int, **attrs: Any) -> list[Tensor]:
        at, written = self._at, [*self.written.values()]
        if written or any(graph._has_effect for graph in graphs_in(attrs)):
            announce_effects()

        def work() -> list[Tensor]:
            before, read = ([v._operand() for v in each] for each in (written, self.read.values()))
            inputs = [*arguments[:at], *before, *arguments[at:], *self.captures.values(), *read]
            outputs = apply(name, inputs, **attrs)
            for variable in written:
                variable.assign(outputs.pop(outputs_at))
            return outputs

        return transaction(written, work)


def switch(
    index: Tensor,
    branches: Sequence[Callable[[], Tensors]],
    users: Sequence[Any] = (),
    reconcile: Callable[[list[Body]], None] = lambda bodies: None,
) -> list[Any]:
    """The results of one branch. One that is None is zeros, unless it is None in all of them.

    `reconcile` may change the bodies' results, or refuse them.
    """
    functions = [lambda index, branch=branch: branch() for branch in branches]
    with traced(functions, [index._type], users) as bodies:
        reconcile(bodies)
        columns = [present(column) for column in zip(*(b.results for b in bodies), strict=True)]
        types = [column[0].type for column in columns if column]
        mask, closure = [bool(column) for column in columns], Closure(bodies, 1)
        graphs = tuple(closure.graph(body, picked(body.results, mask), types) for body in bodies)
    return scattered(mask, closure.apply("Cond", [index], min(len(types), 1), branches=graphs))


def loop(step: Callable[[Tensors], Tensors], initial: Tensors, users: Tensors = ()) -> list[Any]:
    """Replace the carries by `step(carries)` while the first is true. They may start as None."""
    closure, graph, carried, _ = _traced_loop(lambda xs, _: (step(xs), ()), initial, [], users)
    count = len(values := present(carried))
    outputs = closure.apply("While", values, count, body=graph, carries=len(graph.outputs))
    return scattered(carried, outputs)


def scan(
    step: Step, initial: Tensors, scanned: Tensors, length: int, reverse: bool, users: Tensors = ()
) -> tuple[list[Any], list[Any]]:
    """The last carries, and the stacked rows. Carries may start as None, and rows be None."""
    rows = [tensor_type(x._type.spec.shape[1:], x.dtype, x._type.device) for x in scanned]
    closure, graph, carried, stacked = _traced_loop(step, initial, rows, users)
    count = len(values := present(carried))
    sizes = {"carries": count + len(closure.written), "scanned": len(scanned), "length": length}
    outputs = closure.apply(
        "Scan", [*values, *scanned], count, body=graph, **sizes, reverse=reverse
    )
    return scattered(carried, outputs[:count]), scattered(stacked, outputs[count:])


def _traced_loop(
    step: Step, initial: Tensors, rows: Sequence[TensorType], users: Tensors
) -> tuple[Closure, Graph, Tensors, Tensors]:
    """Also gives the first carries, with zeros for a None that the body fills, and its rows."""
    types = [x._type for x in present(initial)]

    def flat(*arguments: Tensor) -> Tensors:
        carried, stacked = step(scattered(initial, arguments), arguments[len(types) :])
        return [*carried, *stacked]

    def close_over(body: Body) -> tuple[Closure, Graph]:
        closure, stacked = Closure([body], len(types)), present(body.results[len(initial) :])
        carried = [y for y, x in zip(body.results, initial, strict=False) if x is not None]
        for y, type_ in zip(carried, types, strict=True):
            if y is not None and y.type.spec != type_.spec:
                changes = f"changes a loop's value from {type_.spec} to {y.type.spec}"
                raise Untraceable(at_this_line(changes))
        return closure, closure.graph(body, carried + stacked, types + [y.type for y in stacked])

    with traced([flat], [*types, *rows], users) as (body,):
        pairs = [*zip(initial, body.results, strict=False)]
        if not any(x is None and y is not None for x, y in pairs):
            closure, graph = close_over(body)
            if body.watch.counted:  # A second round shows whether the count matters.
                with traced([flat], [*types, *rows], users) as (second,):
                    second.watch.undo()
                    other, again = close_over(second)
                uses = [[*each.captures, *each.written, *each.read] for each in (closure, other)]
                if again != graph or uses[0] != uses[1]:
                    differs = "has a loop whose rounds differ by a Python value that it changes,"
                    raise Untraceable(at_this_line(differs))
            return closure, graph, initial, body.results[len(initial) :]
        body.watch.undo()
    filled = [zeros(y.type) if x is None and y is not None else x for x, y in pairs]
    return _traced_loop(step, filled, rows, users)

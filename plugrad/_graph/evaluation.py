"""Runs a graph op by op, so that the active tapes, transforms and tracers see each."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from plugrad._graph.graph import Graph, Site
from plugrad_core.engine import dispatch, scope
from plugrad_core.extend import Record, Tensor

source: ContextVar[Site | None] = ContextVar("plugrad_source", default=None)
"""The site of the node that is being evaluated, which a tracer gives to the nodes that it makes."""


def evaluate(graph: Graph, inputs: Sequence[Tensor], overrides: Any = None) -> list[Tensor]:
    values = {**graph._constants, **dict(zip(graph.inputs, inputs, strict=True))}
    last_use = {value: node for node in graph.nodes for value in node.inputs}
    last_use |= dict.fromkeys(graph.outputs)  # type: ignore[arg-type]
    outer, outer_source = scope.current(), source.get()
    try:
        for node in graph.nodes:
            scope.activate(outer.replace(device=node.site.device, overrides=overrides))
            source.set(node.site)
            taken, results = [values[value] for value in node.inputs], list[Tensor]()
            if node.has("reads_variable"):
                results = [node.attrs["variable"]()._operand()]
            elif node.has("writes_variable"):
                node.attrs["variable"]().assign(*taken)
            else:
                made = dispatch.apply(node.op.name, taken, node.attrs)
                results = made if type(made) is list else [made]
            values.update(zip(node.outputs, results, strict=True))
            for value in node.inputs:
                if last_use[value] is node:
                    values.pop(value, None)
    finally:
        scope.activate(outer)
        source.set(outer_source)
    return [values[value] for value in graph.outputs]


@dataclass(frozen=True)
class GraphRule:
    """A gradient function that has been traced, as the `rule` of a GraphGradient op.

    Attributes:
        graph: Takes the op's outputs, their upstream gradients and its last `captures` inputs.
        gives: The inputs whose gradients the graph returns.
    """

    graph: Graph
    captures: int
    gives: tuple[int, ...]

    def __call__(self, op: Record, *upstream: Tensor | None) -> list[Any]:
        captured = op.inputs[len(op.inputs) - self.captures :]
        inputs = [*op.outputs, *(g for g in upstream if g is not None), *captured]
        found = dict(zip(self.gives, evaluate(self.graph, placed(self.graph, inputs)), strict=True))
        return [found.get(index) for index in range(len(op.inputs))]


def placed(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """`inputs`, each on the device where `graph` expects it."""
    pairs = zip(inputs, graph._types_of(graph.inputs), strict=True)
    return [x if x._type is type_ else dispatch.copy(x, type_.device) for x, type_ in pairs]

"""How the ops that hold graphs run for a whole batch."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from plugrad._autodiff.structural import repeated, swap_first_axes
from plugrad._graph import calls, flow
from plugrad._graph.derivation import batched_graph, cached
from plugrad._graph.graph import dependent_inputs
from plugrad._graph.masks import Tensors, picked
from plugrad._graph.untraceable import Untraceable
from plugrad_core.engine import dispatch
from plugrad_ops.graphs import meanings

Attrs = Mapping[str, Any]
Mask = Sequence[bool]


def _batch(name: str, inputs: Tensors, batched: Mask, attrs: Attrs) -> Tensors:
    """Where the examples may take different ways, a scan runs the op for each."""
    size, rule = len(inputs[batched.index(True)]), _RULES.get(name)
    with suppress(Untraceable):
        if rule and (outputs := rule(name, inputs, batched, size, attrs)) is not None:
            return outputs

    def step(carried: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        rest = iter(rows)
        example = [next(rest) if flag else x for x, flag in zip(inputs, batched, strict=True)]
        return (), dispatch.apply(name, example, attrs)

    return flow.scan(step, (), picked(inputs, batched), size, reverse=False)[1]


def _call(name: str, inputs: Tensors, batched: Mask, size: int, attrs: Attrs) -> Tensors:
    every = (True,) * len(attrs["devices"])
    graph = cached(attrs["graph"], batched_graph, size, tuple(batched), every).graph
    return calls.call(graph, inputs, lambda why: calls.warn_unrolled(graph, why))


def _cond(name: str, inputs: Tensors, batched: Mask, size: int, attrs: Attrs) -> Tensors | None:
    if batched[0]:
        return None
    every = (True,) * len(attrs["devices"])
    graphs = [batched_graph(each, size, batched, every).graph for each in attrs["branches"]]
    return flow.apply(name, inputs, branches=tuple(graphs))


def _loop(name: str, inputs: Tensors, batched: Mask, size: int, attrs: Attrs) -> Tensors | None:
    carries, rows = attrs["carries"], [True] * (len(attrs["devices"]) - attrs["carries"])
    marks, end = (
        dependent_inputs(attrs["body"], carries, batched),
        carries + attrs.get("scanned", 0),
    )
    if "length" not in attrs and marks[0]:  # The number of rounds differs between the examples.
        return None
    body = batched_graph(attrs["body"], size, marks, [*marks[:carries], *rows]).graph
    given = [repeated(x, size) if marks[i] != batched[i] else x for i, x in enumerate(inputs)]
    given[carries:end] = [
        swap_first_axes(given[i]) if marks[i] else given[i] for i in range(carries, end)
    ]
    outputs = flow.apply(name, given, **{**attrs, "body": body})
    carried = [y if marks[i] else repeated(y, size) for i, y in enumerate(outputs[:carries])]
    return [*carried, *map(swap_first_axes, outputs[carries:])]


_RULES = {"Call": _call, "Cond": _cond, "While": _loop, "Scan": _loop}
meanings.update({(name, "batch"): _batch for name, _ in [*meanings]})

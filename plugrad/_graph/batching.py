"""How the ops that hold graphs run for a whole batch."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from plugrad._autodiff.batched import structural_op
from plugrad._graph import calls, flow
from plugrad._graph.derivation import batched_graph, cached, picked
from plugrad._graph.flow import Tensors
from plugrad._graph.graph import spread
from plugrad._graph.untraceable import Untraceable
from plugrad_core.engine import dispatch
from plugrad_core.extend import Tensor
from plugrad_ops.graphs import meanings


def _batch(
    name: str, inputs: Tensors, batched: Sequence[bool], attrs: Mapping[str, Any]
) -> Tensors:
    """Where the examples may take different ways, a scan runs the op for each."""
    size = len(inputs[batched.index(True)])
    with suppress(Untraceable):
        if (outputs := _together(name, inputs, batched, size, attrs)) is not None:
            return outputs

    def step(carried: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        rest = iter(rows)
        example = [next(rest) if flag else x for x, flag in zip(inputs, batched, strict=True)]
        return (), dispatch.apply(name, example, attrs)

    return flow.scan(step, (), picked(inputs, batched), size, reverse=False)[1]


def _together(
    name: str, inputs: Tensors, batched: Sequence[bool], size: int, attrs: Mapping[str, Any]
) -> Tensors | None:
    every = (True,) * len(attrs["devices"])
    if name == "Call":
        graph = cached(attrs["graph"], batched_graph, size, tuple(batched), every).graph
        return calls.call(graph, inputs, lambda why: calls.warn_unrolled(graph, why))
    if name == "Cond" and not batched[0]:
        graphs = [batched_graph(each, size, batched, every).graph for each in attrs["branches"]]
        return flow.apply(name, inputs, branches=tuple(graphs))
    if name not in ("While", "Scan"):
        return None
    carries = attrs["carries"]
    marks, end = spread(attrs["body"], carries, batched), carries + attrs.get("scanned", 0)
    if name == "While" and marks[0]:
        return None
    body = batched_graph(attrs["body"], size, marks, [*marks[:carries], *every[carries:]]).graph
    given = [_repeated(x, size) if marks[i] != batched[i] else x for i, x in enumerate(inputs)]
    given = [_swapped(x) if marks[i] and carries <= i < end else x for i, x in enumerate(given)]
    outputs = flow.apply(name, given, **{**attrs, "body": body})
    carried = [y if marks[i] else _repeated(y, size) for i, y in enumerate(outputs[:carries])]
    return [*carried, *map(_swapped, outputs[carries:])]


def _repeated(x: Tensor, size: int) -> Any:
    return structural_op("BroadcastTo", [x], shape=(size, *x.shape))


def _swapped(x: Tensor) -> Any:
    return structural_op("Transpose", [x], perm=(1, 0, *range(2, x.ndim)))


meanings.update({(name, "batch"): _batch for name, _ in [*meanings]})

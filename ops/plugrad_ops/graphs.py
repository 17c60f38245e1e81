"""The ops whose attributes are graphs. `devices` names the device of each output.

Only `function` makes graphs, and it supplies the `meanings` that run and transform them.
"""

from collections.abc import Callable, Sequence
from typing import Any

from plugrad_core.extend import REQUIRED, PreparedKernel, Spec
from plugrad_ops.define import EVERY_DTYPE, define, parse, plugin, require

_ATTR_DOCS = {
    "graph": "Graph: it takes the values.",
    "branches": "tuple of Graphs: each takes all the values.",
    "body": "Graph: one round, whose first outputs are the next carries.",
    "carries": "int: how many of the first values are carried.",
    "scanned": "int: how many values after the carries are taken row by row.",
    "length": "int: the number of rounds.",
    "reverse": "bool: the rounds run from the last row to the first.",
    "forward": "Graph: `body`, with further outputs to save.",
    "backward": "Graph: one round of the backward pass.",
    "places": "tuple of ints: which of the loop's values get a gradient.",
    "devices": "tuple of strs: the device of each output.",
}

meanings: dict[tuple[str, str], Callable[..., Any]] = {}
"""By an op's name and "kernel", "gradient" or "batch"."""


def _graph_op(heading: str, attrs: str, infer: Callable[..., list[Spec]], *reads: str) -> None:
    name = parse(heading)[0]
    define(
        heading,
        attrs=dict.fromkeys([*attrs.split(), "devices"], REQUIRED),
        attr_docs=_ATTR_DOCS,
        dtypes=EVERY_DTYPE,
        own_dtype=["values"],
        traits=["holds_graphs"],
        infer=lambda *specs, devices, **attrs: infer([*specs], **attrs),
        gradient=lambda op, *upstream: meanings[name, "gradient"](op, upstream),
        reads=["inputs", *reads],
        batch=lambda inputs, batched, **attrs: meanings[name, "batch"](
            name, inputs, batched, attrs
        ),
        samples=lambda s: [],
    )
    plugin.kernel(name, backend=None)(
        PreparedKernel(lambda call: meanings[name, "kernel"](**call.attrs), direct=True)
    )


def _outputs(specs: Sequence[Spec], graph: Any) -> list[Spec]:
    require(hasattr(graph, "specs"), f"it takes a Graph, not {graph!r:.60}.")
    wanted = [graph.specs[value] for value in graph.inputs]
    require(specs == wanted, f"the graph takes ({', '.join(map(str, wanted))}).")
    return [graph.specs[value] for value in graph.outputs]


def _scan_outputs(
    specs: list[Spec], body: Any, carries: int, scanned: int, length: int, reverse: bool
) -> list[Spec]:
    rows = slice(carries, carries + scanned)
    require(all(x.shape[:1] == (length,) for x in specs[rows]), f"it scans {length} rows.")
    specs[rows] = [Spec(x.shape[1:], x.dtype) for x in specs[rows]]
    outputs = _outputs(specs, body)
    return outputs[:carries] + [Spec((length, *y.shape), y.dtype) for y in outputs[carries:]]


_graph_op("Call(*values): The outputs of `graph`.", "graph", _outputs, "outputs")
_graph_op(
    "Cond(*values): The outputs of one of `branches` for all the values. The first picks it "
    "as an index, in which False is 0; one that is out of range picks the last.",
    "branches",
    lambda specs, branches: _outputs(specs, branches[0]),
)
_graph_op(
    "While(*values): Replaces the first `carries` values by the outputs of `body` for all of them, "
    "while the very first is true.",
    "body carries",
    lambda specs, body, carries: _outputs(specs, body),
)
_graph_op(
    "Scan(*values): Runs `body` `length` times, on the first `carries` values, a row of each of "
    "the next `scanned`, and the rest. Its first outputs are the next carries, and the others are "
    "stacked.",
    "body carries scanned length reverse",
    _scan_outputs,
)
_graph_op(
    "WhileGrad(*values): The gradient of While, for its values at `places`. It runs the loop by "
    "`forward`, and then `backward` on the last values and what each round saved, last first.",
    "body carries forward backward places",
    lambda specs, places, **rest: specs[len(specs) - len(places) :],
)

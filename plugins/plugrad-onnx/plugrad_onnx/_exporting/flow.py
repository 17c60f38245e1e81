"""Exporters of branches, loops and assertions. A body takes what it only reads from outside."""

from collections.abc import Sequence
from typing import Any

import plugrad as pg
from plugrad.extend import Graph, Spec
from plugrad_onnx._exporting.builder import Body, Builder, Value
from plugrad_onnx._exporting.converting import convert, specs_of
from plugrad_onnx._exporting.table import exports

_ROUND = Spec((), pg.int64), Spec((), pg.bool)  # The first inputs of a Loop's body.

exports("Call")(lambda b, *values, graph, devices: convert(b, graph, values))


@exports("Assert")
def _assert(b: Builder, condition: Value, *data: Value, **text: Any) -> list[Value]:
    b.bodies[-1].checks.append(b.check(~condition))
    return []


def _holding(b: Builder, op_type: str, *inputs: Any, **attrs: Any) -> list[Value]:
    """A node with bodies. If they check something, it stays even if its results are not used."""
    bodies = [each for each in attrs.values() if isinstance(each, Body)]
    dtypes = [y.dtype for y in bodies[0].outputs[op_type == "Loop" :]]
    outputs = b.node(op_type, *inputs, dtypes=dtypes, **attrs)
    if any(body.checks for body in bodies):
        b.bodies[-1].checks.append(b.op("Size", b.cast(outputs[0], pg.float32)) * 0)
    return outputs


@exports("Cond")
def _cond(b: Builder, *values: Value, branches: Sequence[Graph], devices: Any) -> list[Value]:
    def chosen(first: int) -> list[Value]:
        """The results of the branch that is picked among those from `first` on."""
        if first == len(branches) - 1:
            return convert(b, branches[first], values) or [b.constant(0)]
        with b.body() as taken:
            taken.outputs = convert(b, branches[first], values) or [b.constant(0)]
        with b.body() as others:
            others.outputs = chosen(first + 1)
        picks = b.op("Equal", b.cast(values[0], pg.int64), first)
        return _holding(b, "If", picks, then_branch=taken, else_branch=others)

    return chosen(0)[: len(devices)]


@exports("While")
def _while(b: Builder, *values: Value, body: Graph, carries: int, **rest: Any) -> list[Value]:
    with b.body([*_ROUND, *values[:carries]]) as loop:
        outputs = convert(b, body, [*loop.inputs[2:], *values[carries:]])
        loop.outputs = [outputs[0], *outputs]
    return _holding(b, "Loop", None, values[0], *values[:carries], body=loop)


@exports("WhileGrad")
def _while_gradient(
    b: Builder, *values: Value, carries: int, forward: Graph, backward: Graph, **rest: Any
) -> list[Value]:
    """The first loop counts its rounds and stacks what they save. The second takes that back."""
    count = len(forward.inputs)
    carried, captured, gradients = values[:carries], values[carries:count], values[count:]
    with b.body([*_ROUND, _ROUND[0], *carried]) as loop:
        outputs = convert(b, forward, [*loop.inputs[3:], *captured])
        loop.outputs = [outputs[0], loop.inputs[2] + 1, *outputs]
    rounds, *results = _holding(b, "Loop", None, values[0], b.constant(0), *carried, body=loop)
    with b.body([*_ROUND, *gradients]) as loop:
        place = rounds - 1 - loop.inputs[0]
        saved = [b.op("Gather", each, place) for each in results[carries:]]
        loop.outputs = [
            loop.inputs[1],
            *convert(b, backward, [*loop.inputs[2:], *saved, *captured]),
        ]
    return _holding(b, "Loop", rounds, b.constant(True), *gradients, body=loop)


@exports("Scan")
def _scan(
    b: Builder,
    *values: Value,
    body: Graph,
    carries: int,
    scanned: int,
    length: int,
    reverse: bool,
    devices: Any,
) -> list[Value]:
    end = carries + scanned
    if not length:
        return [*values[:carries], *(b.full(0, y.shape, y.dtype) for y in b.results[carries:])]
    # ONNX takes the number of rounds from what is scanned, and needs some output.
    counter = [] if scanned else [b.op("Range", 0, length, 1)]
    with b.body([*specs_of(body, body.inputs[:end]), *_ROUND[: len(counter)]]) as loop:
        loop.outputs = convert(b, body, [*loop.inputs[:end], *values[end:]]) or [b.constant(0)]
    counts = {"input": scanned or 1, "output": len(loop.outputs) - carries}
    way: Any = {f"scan_{side}_directions": [1] * n for side, n in counts.items() if n and reverse}
    outputs = _holding(
        b, "Scan", *values[:end], *counter, body=loop, num_scan_inputs=scanned or 1, **way
    )
    return outputs[: len(devices)]

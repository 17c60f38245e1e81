"""Turns a plugrad graph into ONNX nodes, op by op."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import plugrad as pg
from plugrad.extend import Graph, Op, Spec
from plugrad_onnx._exporting.builder import OPSET, OPSET_WITH_DRAWS, Builder, Origin, Value
from plugrad_onnx._exporting.table import BUILT_IN
from plugrad_onnx._registry import Registry

F = TypeVar("F", bound=Callable[..., Any])

_EXPORTERS = Registry("exporter")


def exporter(op: Op | str) -> Callable[[F], F]:
    """Registers a function that writes a plugrad op as ONNX nodes, in place of its decomposition.

        @plugrad_onnx.exporter("RmsNorm")
        def rms_norm(graph, x, scale, *, epsilon):
            return graph.op("RMSNormalization", x, scale, epsilon=epsilon)

    It gets the graph, the op's inputs, which have a `shape` and a `dtype`, and its attributes by
    name. It returns a value, a list with one for each output, or `NotImplemented` to decline.
    `graph.op(op_type, *inputs, domain="", **attributes)` adds a node of `graph.opset` and gives
    its output. `graph.node` gives a list, with one for each of its `dtypes`. An input may be None,
    numbers, or `graph.constant(numbers, dtype)`. Only there may a dynamic axis's size be used.
    """
    if not isinstance(op, Op | str):
        raise pg.errors.ArgumentTypeError(
            'exporter takes an op or its name, as in @exporter("Cube")'
        )
    return _EXPORTERS.register(op if isinstance(op, str) else op.name)


def exported_ops() -> set[str]:
    return {name for name in dir(pg.raw_ops) if name in BUILT_IN or name in _EXPORTERS}


def specs_of(graph: Graph, values: Sequence[int]) -> list[Spec]:
    return [graph.specs[value] for value in values]


def opset_of(graph: Graph) -> int:
    return OPSET_WITH_DRAWS if draws(graph) else OPSET


def draws(graph: Graph) -> bool:
    return any("random" in node.op.traits for node in nodes_in(graph))


def nodes_in(graph: Graph) -> Iterator[Any]:
    """Its nodes, and those of its branches and loops."""
    return (node for each in graphs_in(graph) for node in each.nodes)


def graphs_in(graph: Graph) -> Iterator[Graph]:
    yield graph
    for value in (each for node in graph.nodes for each in node.attrs.values()):
        for inner in value if type(value) is tuple else [value]:
            yield from graphs_in(inner) if isinstance(inner, Graph) else ()


def convert(b: Builder, graph: Graph, inputs: Sequence[Value], within: Any = None) -> list[Value]:
    """The outputs of a lowered graph. If it is an op's formula, `within` is that origin."""
    values = {
        value: b.constant(array, graph.specs[value].dtype)
        for value, array in graph.constants.items()
    }
    values.update(zip(graph.inputs, inputs, strict=True))
    outer = b.origin, b.results
    for value, x in values.items():
        x.shape = graph.specs[value].shape
    for node in graph.nodes:
        b.origin = within or Origin(node.op.name, node.location)
        b.results = specs_of(graph, node.outputs)
        made = _convert_op(b, node.op, [values[value] for value in node.inputs], node.attrs)
        for value, y in zip(node.outputs, made, strict=True):
            values[value] = y = b.cast(y, graph.specs[value].dtype)
            y.shape = graph.specs[value].shape
    b.origin, b.results = outer
    return [values[value] for value in graph.outputs]


def _convert_op(b: Builder, op: Op, inputs: Sequence[Value], attrs: Any) -> Sequence[Value]:
    dtypes = dict.fromkeys([x.dtype for x in inputs] + [y.dtype for y in b.results])
    if any(dtype.is_complex for dtype in dtypes):
        return b.refuse("ONNX's runtimes have no complex numbers")
    functions = [each for each in (_EXPORTERS.find(op.name), BUILT_IN.get(op.name)) if each]
    for function in functions:
        if (made := function(b, *inputs, **attrs)) is NotImplemented:
            continue
        made = made if isinstance(made, list | tuple) else [made]
        if len(made) != len(b.results) or not all(isinstance(y, Value) for y in made):
            raise pg.errors.PluginError(
                f"The exporter of {op.name} must return {len(b.results)} of the graph's values, "
                f"not {made!r:.80}."
            )
        return made
    if functions and op.decomposition is not None:
        call = pg.function(lambda *tensors: op(*tensors, **attrs))
        graph = call.graph(*(pg.TensorSpec(x.shape, x.dtype) for x in inputs))
        graph = graph.lowered(exported_ops() - {op.name})
        if all(node.op is not op for node in graph.nodes):
            return convert(b, graph, inputs, b.origin)
    if functions:
        reason = f"there is no form of {op.name} in ONNX for {' and '.join(map(str, dtypes))}"
    else:
        reason = "ONNX has no such op, and it has no formula in others. See plugrad_onnx.exporter"
    if op.stateful:
        raise b.origin.refusal(reason)
    return b.refuse(reason)

"""Turns a region that `plugrad_compile` is offered into a program, if one kernel can run it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from plugrad_core.extend import Device, Region, Spec, dtypes
from plugrad_devices.codegen import expressions
from plugrad_devices.codegen.calls import RunsPrograms, node_for
from plugrad_devices.codegen.program import (
    Apply,
    Cast,
    Constant,
    Input,
    Literal,
    Node,
    Program,
    Reduce,
)

Kernel = Callable[..., Sequence[Any]]

# A region beyond these is declined, so `plugrad._graph.grouping` cuts its groups to fit.
_MOST_NODES = 1100  # A compiler's time grows faster than a function's length.
_MOST_OPERANDS = 15  # With their layouts, they fill the 1,024 bytes of arguments of OpenCL.
_CONSTANTS = {"ZerosLike": 0, "OnesLike": 1}


def compile_region(
    region: Region, build: Callable[..., Kernel | None], most_nodes: int = _MOST_NODES
) -> Kernel | None:
    """The kernel for `region`, or None.

    `build` is like `RunsPrograms._program_kernel`, but what it builds always returns a list.
    """
    last = region.nodes[-1]
    shape = region.specs[last.inputs[0] if last.op.family == "reduction" else last.outputs[0]].shape
    program = _program(region, shape) if _is_worthwhile(region, shape, most_nodes) else None
    reductions = {
        (node.attrs["axis"], bool(node.attrs["keep_dims"]))
        for node in region.nodes
        if node.op.family == "reduction"
    }
    if program is None or len(reductions) > 1:
        return None
    shapes = [region.specs[value].shape for value in region.inputs]
    return build(program, shape, shapes, *next(iter(reductions), ((), False)))


def compile_on(device: Device, region: Region) -> Kernel | None:
    """None also for a device of another plugin, which has overridden the backend."""
    if not isinstance(device, RunsPrograms):
        return None

    def build(program: Program, *rest: Any) -> Kernel:
        kernel = device._program_kernel(program, *rest)
        return kernel if len(program.outputs) > 1 else lambda *buffers: [kernel(*buffers)]

    return compile_region(region, build)


def _is_worthwhile(region: Region, shape: tuple[int, ...], most_nodes: int) -> bool:
    computing = sum("broadcast" not in node.op.traits for node in region.nodes)
    most = _MOST_OPERANDS if sum(size > 1 for size in shape) <= 4 else 9  # Longer layouts.
    return (
        2 <= computing <= most_nodes
        and math.prod(shape) > 0
        and len(region.inputs) + len(region.outputs) <= most
        and all(spec.dtype is not dtypes.string for spec in region.specs.values())
    )


def _program(region: Region, shape: tuple[int, ...]) -> Program | None:
    nodes: list[Node] = [Input(region.specs[value].dtype) for value in region.inputs]
    nodes += [Constant(x.item(), region.specs[v].dtype) for v, x in region.constants.items()]
    index = {value: place for place, value in enumerate([*region.inputs, *region.constants])}
    for op, inputs, outputs, attrs in region.nodes:
        if len(outputs) != 1 or any(isinstance(nodes[index[value]], Reduce) for value in inputs):
            return None
        args, (own, dtype) = tuple(index[value] for value in inputs), region.specs[outputs[0]]
        if "broadcast" in op.traits and (own == shape or outputs[0] not in region.outputs):
            index[outputs[0]] = args[0]
            # A sum's gradient is a broadcast 1, and a compiler drops the products with a literal 1.
            if inputs[0] in region.constants and region.constants[inputs[0]] == 1:
                index[outputs[0]] = len(nodes)
                nodes.append(Literal(1, dtype))
            continue
        if op.name in expressions.REDUCTIONS and region.specs[inputs[0]].shape == shape:
            if op.name == "Mean" and not dtype.is_floating:
                return None
            nodes.append(Reduce(op.name, args[0], dtype))
        elif own != shape:
            return None
        elif op.name in _CONSTANTS:
            nodes.append(Literal(_CONSTANTS[op.name], dtype))
        elif op.name == "Cast":
            nodes.append(Cast((args[0],), dtype))
        elif op.expression and (
            found := node_for(op, [region.specs[v] for v in inputs], [Spec(own, dtype)], attrs)
        ):
            node, numbers = found
            places = range(len(nodes), len(nodes) + len(numbers))
            nodes += numbers
            _append_specialized(nodes, replace(node, args=(*args, *places)))
        else:
            return None
        index[outputs[0]] = len(nodes) - 1
    return Program(tuple(nodes), tuple(index[value] for value in region.outputs))


def _append_specialized(nodes: list[Node], node: Apply) -> None:
    """Append `node`, with a literal for each constant on which its C branches.

    Those are exponents and divisors, for which the compiler then finds code several times as fast.
    """
    tested, args = expressions.tested_names(node.text), list(node.args)
    for place, name in enumerate(node.names):
        if name in tested and isinstance(constant := nodes[args[place]], Constant):
            args[place] = len(nodes)
            nodes.append(Literal(constant.value, constant.dtype))
    nodes.append(replace(node, args=tuple(args)))

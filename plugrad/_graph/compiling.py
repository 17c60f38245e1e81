"""Offers runs of steps to `plugrad_compile`: first whole, and then in groups that can be fused."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from plugrad._graph import grouping, passes
from plugrad._graph.trace import Step, Trace, needed_outside, taken_from_outside
from plugrad._graph.tracer import Tracer
from plugrad_core.engine import dispatch, scope
from plugrad_core.extend import Device
from plugrad_core.frontend import conversion
from plugrad_core.frontend.tensor import Tensor, wrap
from plugrad_core.host.compilers import Compilers
from plugrad_core.types import transfers
from plugrad_core.types.regions import Node, Region
from plugrad_core.types.values import tensor_type


def compile_trace(trace: Trace) -> None:
    compiler = _Compiler(trace)
    compiler.offer(grouping.whole_runs(trace), {}, fewest=1)
    for most_ops in grouping.group_limits(trace):
        groups = grouping.fused_groups(trace, most_ops)
        compiler.offer(groups, grouping.broadcasts(trace), fewest=2)
    constants = trace.constants  # The listing still shows those that are now in kernels.
    passes.eliminate_dead_code(trace)
    trace.constants = constants


class _Compiler:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.plugins = Compilers()
        self.offered: set[tuple[Step, ...]] = set()

    def offer(self, runs: Sequence[list[Step]], broadcasts: dict[int, Step], fewest: int) -> None:
        """Replace each run for which a plugin gives a kernel."""
        users, steps = self.trace.users(), []
        for run in runs:
            compiled = None
            if len(run) >= fewest and run[0].compilable and tuple(run) not in self.offered:
                self.offered.add(tuple(run))
                copies = [broadcasts[v] for v in taken_from_outside(run) if v in broadcasts]
                # One broadcast may feed another.
                copies.sort(key=lambda step: step.outputs)
                compiled = self._compiled([*copies, *run], needed_outside(run, users))
            steps += [compiled] if compiled else run
        self.trace.steps = steps

    def _compiled(self, steps: Sequence[Step], outputs: Sequence[int]) -> Step | None:
        assert steps[-1].plan is not None
        device = steps[-1].plan.device
        region = _region(self.trace, steps, outputs, device)
        kernel, plugin = self.plugins.compile(region, device)
        if kernel is None:
            return None
        return Step(
            "Compiled", region.inputs, region.outputs, kernel=kernel, plugin=plugin, members=steps
        )


def _values(tensor: Tensor) -> Any:
    number = conversion.literal_value(tensor)
    if number is not None:
        return np.array(number, tensor.dtype.dtype)
    return np.array(transfers.download(tensor._type.device, tensor._buffer))


def _nodes(steps: Sequence[Step]) -> tuple[Node, ...]:
    return tuple(Node(s.plan.op, s.inputs, s.outputs, s.plan.attrs) for s in steps if s.plan)


def _region(trace: Trace, steps: Sequence[Step], outputs: Sequence[int], device: Device) -> Region:
    taken = taken_from_outside(steps)
    scalars = [v for v in taken if v in trace.constants and not trace.types[v].shape]
    constants = {value: _values(trace.constants[value]) for value in scalars}
    inputs = tuple(value for value in taken if value not in constants)
    values = [*taken, *(value for step in steps for value in step.outputs)]
    specs = {value: trace.types[value].spec for value in values}
    return Region(
        _nodes(steps), inputs, tuple(outputs), specs, constants, partial(_lowered, device)
    )


def _lowered(device: Device, region: Region) -> Region:
    """Traces the region again, through every decomposition. No op runs on its inputs."""
    with scope.unseen(device=device):
        tensors = {v: conversion.convert(array) for v, array in region.constants.items()}
        for value in region.inputs:
            tensors[value] = wrap(None, tensor_type(*region.specs[value], device))
        tracer = Tracer([tensors[value] for value in region.inputs], lowers=True)
        with scope.Changed(interpreters=(tracer,)):
            for node in region.nodes:
                results = dispatch.apply(
                    node.op.name, [tensors[v] for v in node.inputs], node.attrs
                )
                tensors.update(
                    zip(node.outputs, results if type(results) is list else [results], strict=True)
                )
    tracer.finish([tensors[value] for value in region.outputs])
    trace = tracer.trace
    passes.simplify(trace)
    constants = {value: _values(tensor) for value, tensor in trace.constants.items()}
    specs = {value: type_.spec for value, type_ in enumerate(trace.types)}
    return Region(
        _nodes(trace.steps),
        tuple(range(trace.arguments)),
        tuple(trace.results),
        specs,
        constants,
        lambda lowered: lowered,
    )

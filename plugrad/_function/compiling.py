"""Offers runs of steps to `plugrad_compile`: first whole, and then in groups that can be fused."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from plugrad._function import grouping, passes
from plugrad._function.trace import Step, Trace, needed_outside, taken_from_outside
from plugrad._function.tracer import Tracer
from plugrad_core import conversion, dispatch, locations, registry, scope, transfers
from plugrad_core.devices import Device
from plugrad_core.errors import PluginError, PluginWarning
from plugrad_core.loading import manager
from plugrad_core.regions import Node, Region
from plugrad_core.tensor import Tensor, tensor_type, wrap


def compile_trace(trace: Trace) -> None:
    compiler = _Compiler(trace)
    if compiler.impls:
        compiler.offer(grouping.whole_runs(trace), {}, fewest=1)
        for most_ops in grouping.group_limits(trace):
            groups = grouping.fused_groups(trace, most_ops)
            compiler.offer(groups, grouping.broadcasts(trace), fewest=2)
        constants = trace.constants  # The listing still shows those that are now in kernels.
        passes.drop_dead(trace)
        trace.constants = constants


class _Compiler:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        tiers = {info.name: info.tier for info in registry.current().plugins}
        impls = [i for i in manager.hook.plugrad_compile.get_hookimpls() if i.plugin_name in tiers]
        self.impls = sorted(impls, key=lambda impl: (-tiers[impl.plugin_name], impl.plugin_name))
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
        for impl in self.impls[:]:
            try:
                given = {"region": region, "device": device}
                kernel = impl.function(*(given[name] for name in impl.argnames))
                if not (kernel is None or callable(kernel)):
                    raise PluginError(f"it must return a kernel or None, not {kernel!r:.80}")
            except Exception as error:
                self.impls.remove(impl)
                locations.warn(
                    f"plugrad_compile of plugin {impl.plugin_name!r} failed, so this function "
                    f"runs without it: {type(error).__name__}: {error}",
                    PluginWarning,
                )
                continue
            if kernel is not None:
                return Step(
                    "Compiled",
                    region.inputs,
                    region.outputs,
                    kernel=kernel,
                    plugin=impl.plugin_name,
                    members=steps,
                )
        return None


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

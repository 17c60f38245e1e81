"""How a profiler sees a graph that is ready to run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from plugrad._graph import compiling
from plugrad._graph.draft import Draft, needed_outside, users_in
from plugrad._graph.graph import FUSED, Placed
from plugrad._graph.passes import Plans
from plugrad_core.host.compilers import Compilers
from plugrad_core.types.profiling import Profiler, Within


def _traced_op(node: Placed) -> object:
    return node.site.within[0].call if node.site.within else id(node)


def _ops_of(node: Placed) -> Iterator[Placed]:
    for each in node.attrs["members"]:
        yield from _ops_of(each) if each.op is FUSED else [each]


def apart(draft: Draft, plans: Plans) -> Draft:
    """With no kernel that takes in more than one traced op. A formula is still compiled as one."""

    def split(node: Placed) -> list[Placed]:
        runs = (
            [[*each] for _, each in groupby(_ops_of(node), _traced_op)] if node.op is FUSED else []
        )
        if len(runs) < 2:
            return [node]
        users = users_in([*_ops_of(node)], node.outputs)
        parts = [replace(draft, nodes=each) for each in runs]
        for part in parts:
            outputs = needed_outside(part.nodes, users)
            compiling.fuse(compiling.Prepared(part, outputs, plans, []), Compilers())
        return [each for part in parts for each in part.nodes]

    nodes = [each for node in draft.nodes for each in split(node)]
    return draft if [*map(id, nodes)] == [*map(id, draft.nodes)] else replace(draft, nodes=nodes)


def run(
    profiler: Profiler, node: Placed, plans: Plans, kernel: Callable[..., Any], buffers: Any
) -> Any:
    """The results of the node's kernel, which is timed."""
    if node.op is not FUSED:
        return profiler.node(plans.of(node), node.site.within, kernel, *buffers)
    members = [*_ops_of(node)]
    names = [each.op.name for each in members]
    return profiler.compiled(names, node.site.device, _shared(members), kernel, *buffers)


def _shared(nodes: Sequence[Placed]) -> Within:
    """The calls that all are parts of. A backward pass may repeat its forward one first."""
    found = []
    for calls in zip(*[node.site.within for node in nodes], strict=False):
        if len({each.call for each in calls}) > 1:
            break
        found.append(calls[-1])
    return tuple(found)

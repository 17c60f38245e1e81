"""Offers runs of nodes to `plugrad_compile`: first whole, and then in groups that can be fused."""

from collections.abc import Sequence
from functools import partial

from plugrad._graph import grouping, passes
from plugrad._graph.draft import Draft, needed_outside, taken_from_outside, users_in
from plugrad._graph.graph import FUSED, Graph, Placed, values_of
from plugrad_core.host.compilers import Compilers
from plugrad_core.types.regions import Node, Region


def compile_draft(draft: Draft, outputs: Sequence[int], plans: passes.Plans) -> None:
    draft.nodes = [
        node.but().at(node.site._replace(compilable=True))
        if not (node.has_effect or node.op is FUSED) and passes.is_compilable(plans.of(node))
        else node
        for node in draft.nodes
    ]
    compiler = _Compiler(draft, outputs)
    compiler.offer(grouping.whole_runs(draft), {}, fewest=1)
    for most_ops in grouping.group_limits(draft):
        groups = grouping.fused_groups(draft, outputs, most_ops)
        compiler.offer(groups, grouping.broadcasts(draft), fewest=2)
    draft.nodes = draft.needed((), outputs)


class _Compiler:
    def __init__(self, draft: Draft, outputs: Sequence[int]) -> None:
        self.draft, self.outputs = draft, outputs
        self.plugins = Compilers()
        self.offered: set[tuple[Placed, ...]] = set()

    def offer(
        self, runs: Sequence[list[Placed]], broadcasts: dict[int, Placed], fewest: int
    ) -> None:
        """Replace each run for which a plugin gives a kernel."""
        users, nodes = users_in(self.draft.nodes, self.outputs), []
        for run in runs:
            compiled = None
            if len(run) >= fewest and run[0].site.compilable and tuple(run) not in self.offered:
                self.offered.add(tuple(run))
                copies = [broadcasts[v] for v in taken_from_outside(run) if v in broadcasts]
                # One broadcast may feed another.
                copies.sort(key=self.draft.nodes.index if len(copies) > 1 else id)
                compiled = self._compiled([*copies, *run], needed_outside(run, users))
            nodes += [compiled] if compiled else run
        self.draft.nodes = nodes

    def _compiled(self, nodes: list[Placed], outputs: Sequence[int]) -> Placed | None:
        draft, site = self.draft, nodes[-1].site
        inputs = [
            v for v in taken_from_outside(nodes) if v not in draft.constants or draft.types[v].shape
        ]
        part = Draft(True, draft.types, draft.constants, nodes).graph(inputs, outputs)
        kernel, plugin = self.plugins.compile(_region(part), site.device)
        if kernel is None:
            return None
        attrs = {"kernel": kernel, "plugin": plugin, "members": nodes}
        return Placed(FUSED, tuple(inputs), tuple(outputs), attrs).at(
            site._replace(compilable=False)
        )


def _region(graph: Graph) -> Region:
    """A view of a graph of compilable ops."""
    nodes = tuple([Node(*node) for node in graph.nodes])
    constants = {value: values_of(each).copy() for value, each in graph._constants.items()}
    lower = partial(_lowered, graph)
    return Region(nodes, graph.inputs, graph.outputs, {**graph.specs}, constants, lower)


def _lowered(graph: Graph, region: Region) -> Region:
    draft = Draft.of(graph)
    outputs = passes.simplify(draft, passes.decompose(draft, graph.outputs, lambda plan: True))
    return _region(draft.graph(graph.inputs, outputs))

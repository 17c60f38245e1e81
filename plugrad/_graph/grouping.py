"""Finds the runs of nodes that one kernel can compute."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from plugrad._graph.draft import Draft, Users, needed_outside, taken_from_outside, users_in
from plugrad._graph.graph import Placed

# Groups stay within what the built-in compilers take: see `plugrad_devices.codegen.regions`.
_MOST_OPS_ON_CPU, _MOST_OPS = 1 << 14, 1 << 10
_MOST_OPERANDS = 15


def whole_runs(draft: Draft) -> list[list[Placed]]:
    """All nodes in order, with each stretch of compilable ones on one device as one list."""

    def kind(node: Placed) -> int:
        return id(node.site.device) if node.site.compilable else id(node)

    return [list(run) for _, run in groupby(draft.nodes, kind)]


def _domain(draft: Draft, node: Placed) -> tuple[int, tuple[int, ...]] | None:
    """The device and the shape over which a node that can be fused runs."""
    values = {"elementwise": node.outputs, "reduction": node.inputs}.get(node.op.family)
    if not (values and node.site.compilable):
        return None
    return id(node.site.device), draft.types[values[0]].spec.shape


def group_limits(draft: Draft) -> tuple[int, ...]:
    """The lengths to try in turn: what one device takes is too long for another."""
    return (_MOST_OPS_ON_CPU, _MOST_OPS) if len(draft.nodes) > _MOST_OPS else (_MOST_OPS,)


def fused_groups(draft: Draft, outputs: Sequence[int], most_ops: int) -> list[list[Placed]]:
    """All nodes, in groups of elementwise ops of one shape that may end in a reduction.

    A group runs where its last node stood. Going backwards, a node joins the earliest group that
    uses it. So nothing is computed, and stored, before it is needed, and there can be no cycle.
    """
    users = users_in(draft.nodes, outputs)
    place: dict[Placed | None, int] = {None: len(draft.nodes)}
    groups: dict[int, list[Placed]] = {}
    for index in reversed(range(len(draft.nodes))):
        node = draft.nodes[index]
        if _domain(draft, node) and node.op.family == "elementwise":
            first = min(place[user] for user in users[node.outputs[0]])
            group = groups.get(first)
            if group and len(group) < most_ops and _domain(draft, group[0]) == _domain(draft, node):
                index = first
        place[node] = index
        groups.setdefault(index, []).append(node)
    return [
        part
        for index in sorted(groups)
        for part in _within_operand_limit(draft, groups[index][::-1], users)
    ]


def _within_operand_limit(
    draft: Draft, group: list[Placed], users: Users
) -> Iterator[list[Placed]]:
    """Halves a group until a kernel can take its operands."""
    inputs = [
        v for v in taken_from_outside(group) if v not in draft.constants or draft.types[v].shape
    ]
    if len(group) < 2 or len(inputs) + len(needed_outside(group, users)) <= _MOST_OPERANDS:
        yield group
    else:
        yield from _within_operand_limit(draft, group[: len(group) // 2], users)
        yield from _within_operand_limit(draft, group[len(group) // 2 :], users)


def broadcasts(draft: Draft) -> dict[int, Placed]:
    """The nodes that only repeat a value, by their output. A group takes in copies of its own."""
    return {
        node.outputs[0]: node
        for node in draft.nodes
        if node.site.compilable and node.has("broadcast")
    }

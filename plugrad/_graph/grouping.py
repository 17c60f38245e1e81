"""Finds the runs of steps that one kernel can compute."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from plugrad._graph.trace import Step, Trace, needed_outside, taken_from_outside
from plugrad_core.types.values import TensorType

# Groups stay within what the built-in compilers take: see `plugrad_devices.codegen.regions`.
_MOST_OPS_ON_CPU, _MOST_OPS = 1 << 14, 1 << 10
_MOST_OPERANDS = 15

Users = dict[int, list[Step | None]]


def whole_runs(trace: Trace) -> list[list[Step]]:
    """All steps in order, with each stretch of compilable ones on one device as one list."""

    def kind(step: Step) -> int:
        return id(step.plan.device) if step.compilable and step.plan else id(step)

    return [list(run) for _, run in groupby(trace.steps, kind)]


def _domain(step: Step) -> tuple[int, tuple[int, ...]] | None:
    """The device and the shape over which a step that can be fused runs."""
    if not step.compilable or step.plan is None:
        return None
    types: Sequence[TensorType] = {
        "elementwise": step.plan.outputs,
        "reduction": step.plan.inputs,
    }.get(step.plan.op.family, ())
    return (id(step.plan.device), types[0].spec.shape) if types else None


def group_limits(trace: Trace) -> tuple[int, ...]:
    """The lengths to try in turn: what one device takes is too long for another."""
    return (_MOST_OPS_ON_CPU, _MOST_OPS) if len(trace.steps) > _MOST_OPS else (_MOST_OPS,)


def fused_groups(trace: Trace, most_ops: int) -> list[list[Step]]:
    """All steps, in groups of elementwise ops of one shape that may end in a reduction.

    A group runs where its last step stood. Going backwards, a step joins the earliest group that
    uses it. So nothing is computed, and stored, before it is needed, and there can be no cycle.
    """
    users = trace.users()
    place: dict[Step | None, int] = {None: len(trace.steps)}
    groups: dict[int, list[Step]] = {}
    for index in reversed(range(len(trace.steps))):
        step = trace.steps[index]
        if _domain(step) and step.plan and step.plan.op.family == "elementwise":
            first = min(place[user] for user in users[step.outputs[0]])
            group = groups.get(first)
            if group and len(group) < most_ops and _domain(group[0]) == _domain(step):
                index = first
        place[step] = index
        groups.setdefault(index, []).append(step)
    return [
        part
        for index in sorted(groups)
        for part in _within_operand_limit(trace, groups[index][::-1], users)
    ]


def _within_operand_limit(trace: Trace, group: list[Step], users: Users) -> Iterator[list[Step]]:
    """Halves a group until a kernel can take its operands."""
    inputs = [
        v for v in taken_from_outside(group) if v not in trace.constants or trace.types[v].shape
    ]
    if len(group) < 2 or len(inputs) + len(needed_outside(group, users)) <= _MOST_OPERANDS:
        yield group
    else:
        yield from _within_operand_limit(trace, group[: len(group) // 2], users)
        yield from _within_operand_limit(trace, group[len(group) // 2 :], users)


def broadcasts(trace: Trace) -> dict[int, Step]:
    """The steps that only repeat a value, by their output. A group takes in copies of its own."""
    return {
        step.outputs[0]: step for step in trace.steps if step.compilable and step.has("broadcast")
    }

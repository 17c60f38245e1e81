"""Decides which values are stored, and which of those one loop nest computes together.

A value is computed where it is used, unless that would repeat work. Each of the others starts as a
group of its own. Two groups then become one if they run over the same elements, share some of
them, and nothing has to happen between them.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from plugrad_devices.compiler.affine import Shape, coalesce, row_major
from plugrad_devices.compiler.values import (
    Concat,
    Constant,
    Control,
    Input,
    Iota,
    Map,
    Reduce,
    Result,
    Take,
    Template,
    Value,
    View,
)

MOST_COST = 512
"""Of one nest's body. A C compiler's time grows faster than the body."""

_MOST_REPEATED = 12  # The cost that is worth repeating to save a store and its loads.

Domain = tuple[Shape, tuple[bool, ...]]
"""The extents that a nest runs over, and which of them it reduces."""


@dataclass(eq=False)
class Group:
    """What one step computes.

    Attributes:
        members: Its results. It stores those that are needed elsewhere.
        domain: None for a template, a loop or a branch, which take in nothing else.
        reads: The stored values that it uses, and whether only at the element that it is at.
    """

    members: list[Value]
    domain: Domain | None
    reads: dict[Value, bool] = field(default_factory=dict)
    cost: int = 0


def fuse(
    values: Sequence[Value],
    outputs: Collection[Value],
    stored: Collection[Value],
    alone: Collection[Value],
    max_operands: int,
) -> list[Group]:
    """Groups for `values`, in order. `stored` and `alone` hold what `nests` refused."""
    roots = _stored(values, {*outputs, *stored})
    _limit_bodies(values, roots, max_operands // 2)
    groups = [_group(v, roots) for v in values if v in roots and not isinstance(v, Input | Result)]
    merger = _Merger(groups, {*outputs}, max_operands)
    for value in reversed(values):
        if value in roots:
            merger.merge_around(value, alone)
    return merger.groups()


def _own_memory(value: Value) -> tuple[Value, ...]:
    """The arguments that `value` can only take from memory."""
    if isinstance(value, Template | Control):
        return value.args
    return value.args[:1] if isinstance(value, Take) else ()


def _parts(value: Value) -> Iterator[tuple[Value, Any, float]]:
    """Each argument that may be computed in place, how its elements are moved on the way, and the
    share of the value's elements that need it."""
    for index, arg in enumerate(value.args):
        if isinstance(value, View):
            yield arg, None if value.is_reshape else value.coalesced, 1
        elif isinstance(value, Concat):
            yield arg, (value, index), arg.size / value.size
        elif isinstance(value, Take) and index:
            yield arg, value, 1
        elif isinstance(value, Map | Reduce):
            yield arg, None, 1


def _stored(values: Sequence[Value], roots: set[Value]) -> set[Value]:
    """Going backwards, counts how often each element would be computed."""
    cheap = _cheap(values)
    uses: dict[Value, dict[Any, float]] = defaultdict(dict)
    paths: dict[Any, int] = {}
    for value in reversed(values):
        roots.update(_own_memory(value))
        own = uses.pop(value, {})
        if isinstance(value, Input | Reduce | Template | Control | Result):
            roots.add(value)
        elif isinstance(value, Map):
            again = len(own) - 1 if value.size == 1 else sum(own.values()) / value.size - 1
            cost, loads = cheap.get(value, (_MOST_REPEATED * 1e9, ()))
            is_worth_it = cost * again <= _MOST_REPEATED and (len(loads) - 1) * again <= 1
            if value.code.can_fault or (again > 1e-9 and not is_worth_it):
                roots.add(value)
        elif isinstance(value, Concat | Take) and len(own) > 4:
            roots.add(value)
        if value in roots:
            own = {value: value.args[0].size if isinstance(value, Reduce) else value.size}
        for arg, move, share in _parts(value):
            for path, count in own.items():
                key = path if move is None else paths.setdefault((path, move), len(paths))
                uses[arg][key] = count * share
    return roots


def _cheap(values: Sequence[Value]) -> dict[Value, tuple[float, frozenset[Value]]]:
    """The values that take little to compute again: their cost, and the large ones they load."""
    found: dict[Value, tuple[float, frozenset[Value]]] = {}
    for value in values:
        if isinstance(value, Constant | Iota):
            found[value] = 0, frozenset()
        elif isinstance(value, View):
            (arg,), is_broadcast = value.args, value.args[0].size < value.size
            found[value] = (
                (0, frozenset()) if is_broadcast else found.get(arg, (0, frozenset([arg])))
            )
        elif isinstance(value, Map) and value.code.cost < _MOST_REPEATED:
            parts = [found.get(arg, (0, frozenset([arg]))) for arg in {*value.args}]
            cost = value.code.cost + sum(each for each, _ in parts)
            if cost <= _MOST_REPEATED:
                found[value] = cost, frozenset().union(*(loads for _, loads in parts))
    return found


def _limit_bodies(values: Sequence[Value], roots: set[Value], most_reads: int) -> None:
    """Stores the arguments of a value whose body would be too long, or have too many operands."""
    bodies: dict[Value, tuple[int, frozenset[Value]]] = {}

    def body_of(value: Value) -> tuple[int, frozenset[Value]]:
        parts = [(0, frozenset([a])) if a in roots else bodies[a] for a in {*value.args}]
        if isinstance(value, Concat):  # Each element comes from one part.
            cost = max(cost for cost, _ in parts)
        else:
            cost = sum(cost for cost, _ in parts) + (
                value.code.cost if isinstance(value, Map) else 0
            )
        return cost, frozenset().union(*(reads for _, reads in parts))

    for value in values:
        cost, reads = bodies[value] = body_of(value)
        if isinstance(value, Map) and (cost > MOST_COST or len(reads) > most_reads):
            large = [a for a in value.args if bodies[a][0] > 8 or len(bodies[a][1]) > 2]
            roots.update(large)
            bodies[value] = body_of(value)


def _group(root: Value, roots: Collection[Value]) -> Group:
    if isinstance(root, Template | Control):
        members = [root, *root.results] if isinstance(root, Control) else [root]
        return Group([*members], None, dict.fromkeys(root.args, False))
    shape = root.args[0].shape if isinstance(root, Reduce) else root.shape
    extents, (_, kept) = coalesce(shape, [row_major(shape), row_major(root.shape)])
    group = Group([root], (extents, tuple([not stride for stride in kept])))
    stack, seen = [(root, True)], set[tuple[Value, bool]]()
    while stack:
        value, is_here = stack.pop()
        group.cost += value.code.cost if isinstance(value, Map) else 0
        group.reads.update(dict.fromkeys(_own_memory(value), False))
        for arg, move, _ in _parts(value):
            state = arg, is_here and move is None
            if arg in roots:
                group.reads[arg] = group.reads.get(arg, True) and state[1]
            elif state not in seen:
                seen.add(state)
                stack.append(state)
    return group


def _shared_domain(a: Domain | None, b: Domain | None) -> Domain | None:
    if a is None or b is None or a == b:
        return a and b
    plain, other = (b, a) if any(a[1]) else (a, b)
    return other if plain == ((math.prod(other[0]),), (False,)) else None


class _Merger:
    """Sets of groups are bit masks, in which a merged group has the bits of all its parts."""

    def __init__(self, groups: Sequence[Group], outputs: set[Value], max_operands: int) -> None:
        self._outputs, self._max_operands = outputs, max_operands
        self._maker = {value: group for group in groups for value in group.members}
        self._readers: dict[Value, dict[Group, None]] = defaultdict(dict)
        self._bits = {group: 1 << index for index, group in enumerate(groups)}
        self._before: dict[Group, int] = {}
        for group in groups:
            self._before[group] = 0
            for value in group.reads:
                self._readers[value][group] = None
                if maker := self._maker.get(value):
                    self._before[group] |= self._bits[maker] | self._before[maker]

    def groups(self) -> list[Group]:
        """In the order of their last members."""
        return sorted(self._bits, key=lambda group: self._bits[group].bit_length())

    def merge_around(self, value: Value, alone: Collection[Value]) -> None:
        """Tries the group that makes `value` with those that read it, and those with each other."""
        near = [group for group in self._readers[value] if group.reads[value]]
        near.sort(key=lambda group: self._bits[group].bit_length())
        if value in self._maker:
            near.insert(0, self._maker[value])
        apart: list[Group] = []
        for group in near:
            if group.members[0] not in alone and not any(self._merge(a, group) for a in apart[-4:]):
                apart.append(group)

    def _waits(self, group: Group, other: Group) -> bool:
        """Whether `group` needs more of `other` than the element that both are at."""
        for value, is_here in group.reads.items():
            maker = self._maker.get(value)
            if maker is other:
                if not is_here or isinstance(value, Reduce):
                    return True
            elif maker and self._before[maker] & self._bits[other]:
                return True
        return False

    def _merge(self, a: Group, b: Group) -> bool:
        domain = _shared_domain(a.domain, b.domain)
        if not domain or a.cost + b.cost > MOST_COST or self._waits(a, b) or self._waits(b, a):
            return False
        members = [*a.members, *b.members]
        reads = {v: a.reads.get(v, True) and b.reads.get(v, True) for v in (*a.reads, *b.reads)}
        reads = {v: is_here for v, is_here in reads.items() if self._maker.get(v) not in (a, b)}
        written = sum(v in self._outputs or bool(self._readers[v].keys() - {a, b}) for v in members)
        if len(reads) + written > self._max_operands:
            return False
        for value in (*a.reads, *b.reads):
            self._readers[value].pop(b, None)
            self._readers[value].pop(a, None)
        for value in reads:
            self._readers[value][a] = None
        self._maker.update(dict.fromkeys(b.members, a))
        a.members, a.domain, a.reads, a.cost = members, domain, reads, a.cost + b.cost
        bits = self._bits[a] = self._bits[a] | self._bits.pop(b)
        before = self._before[a] = (self._before[a] | self._before.pop(b)) & ~bits
        for group, earlier in self._before.items():
            if earlier & bits:
                self._before[group] = earlier | bits | before
        return True

"""Chooses the sizes at which a function is traced, among those that it accepts."""

import math
import random
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import plugrad as pg
from plugrad.extend import Graph
from plugrad_onnx._exporting.converting import graphs_in
from plugrad_onnx._exporting.tracing import Axis, Exportable, Sizes, Trace

_BASES = (4, 6, 16, 32, 64, 96, 224, 240, 256, 512)  # Tried in turn, until one is accepted.
_LIMITS = (13, 61, 509, 4093, 65521)  # Tried in turn, for the largest size.
_SPREADS = (128, 128, 128, 128, 128, 256, 512, 1024)  # The most steps, for each ordinary sample.
_MOST_ELEMENTS = 1 << 22  # Of constants that grow with an axis, at its largest size.

Group = tuple[Axis, ...]


def _graph_size(graph: Graph) -> tuple[int, int]:
    """How many nodes it has, and how many constant elements, with those of its bodies."""
    graphs = [*graphs_in(graph)]
    elements = sum(x.size for g in graphs for x in g.constants.values())
    return sum(len(g.nodes) for g in graphs), elements


def _parts(group: Group) -> Iterator[Group]:
    """The sets of axes that may have a size of their own, likeliest first."""
    by_place = {tuple(each for each in group if each[1] == axis): None for _, axis in group}
    counts = range(1, len(group) // 2 + 1 if len(group) <= 8 else 2)
    subsets = (part for count in counts for part in combinations(group, count))
    return (part for part in dict.fromkeys([*by_place, *subsets]) if part != group)


class SizeSearch:
    """What sizes a function accepts.

    Attributes:
        groups: The dynamic axes. Those in one group must have the same size.
    """

    def __init__(self, exported: Exportable) -> None:
        self._exported, self._errors = exported, list[Exception]()
        self._base = self._find_base()
        self.groups = sorted(self._split(tuple(exported.axes)) if exported.axes else [])
        self._steps = {group: self._find_step(group) for group in self.groups}
        self._limits = {group: self._find_limit(group) for group in self.groups}

    def _attempt(self, sizes: Sizes) -> Trace | None:
        try:
            return self._exported.trace(sizes)
        except pg.errors.TracingError:
            raise
        except Exception as error:  # The user's own checks of a shape may raise anything.
            error.add_note(f"This was while export traced it for {self._exported.describe(sizes)}.")
            self._errors.append(error)
            return None

    def _find_base(self) -> int:
        for size in _BASES if self._exported.axes else _BASES[:1]:
            if trace := self._attempt(dict.fromkeys(self._exported.axes, size)):
                self._first = trace
                return size
        if self._exported.axes:
            self._errors[0].add_note(f"It failed with each of {_BASES} in place of None.")
        raise self._errors[0]

    def _with(self, group: Group, size: int) -> Sizes:
        return dict.fromkeys(self._exported.axes, self._base) | dict.fromkeys(group, size)

    def _split(self, group: Group) -> list[Group]:
        for part in _parts(group):
            if any(self._attempt(self._with(part, n)) for n in (2 * self._base, self._base + 1)):
                return self._split(part) + self._split(tuple(x for x in group if x not in part))
        return [group]

    def _find_step(self, group: Group) -> int:
        """The distance between its sizes, as where an image is cut into patches."""
        for step in range(1, self._base + 1):
            sizes = (self._with(group, self._base + count * step) for count in (1, 2))
            if not self._base % step and all(map(self._attempt, sizes)):
                return step
        raise pg.errors.InvalidArgumentError(
            f"Axis {group[0][1]} of {self._exported.names[group[0][0]]!r} is dynamic, but the "
            f"function takes the size {self._base} and fails at larger ones: {self._errors[-1]}"
        ) from self._errors[-1]

    def _find_limit(self, group: Group) -> int:
        """How many steps it can go, before the function fails or its trace gets too large."""
        step, (nodes, elements) = self._steps[group], _graph_size(self._first.graph)
        good = 2
        for limit in _LIMITS:
            if (count := (limit - self._base) // step) <= good:
                continue
            if not (trace := self._attempt(self._with(group, self._base + count * step))):
                for _ in range(4):
                    middle = round(math.sqrt(good * count))
                    fits = self._attempt(self._with(group, self._base + middle * step))
                    good, count = (middle, count) if fits else (good, middle)
                break
            good, weight = count, _graph_size(trace.graph)
            if weight[0] > 2 * nodes + 8 or 256 * (weight[1] - elements) > _MOST_ELEMENTS:
                break
        return good

    def _sizes(self, counts: Sequence[int]) -> dict[Axis, int]:
        pairs = zip(self.groups, counts, strict=True)
        return {axis: self._base + n * self._steps[group] for group, n in pairs for axis in group}

    def ordinary(self) -> Iterator[tuple[Sizes, Trace]]:
        """Sizes that are large enough for no special case, and the largest of each group."""
        if not self.groups:
            yield {}, self._first
            return
        rng, limits = random.Random(0), [*self._limits.values()]
        plans = [(spread, None) for spread in _SPREADS] + [(128, i) for i in range(len(limits))]
        for spread, largest in plans:
            for tries in range(1, 9):  # The axes may bound each other.
                counts = [rng.randint(min(60, n // 8), min(spread, n)) for n in limits]
                counts = [
                    limits[i] if i == largest else n // tries**2 for i, n in enumerate(counts)
                ]
                if trace := self._attempt(sizes := self._sizes(counts)):
                    yield sizes, trace
                    break
            else:
                raise self._errors[-1]

    def small(self) -> Iterator[tuple[Sizes, Trace]]:
        """Sizes at which a trace may have other ops, as where an axis of 1 broadcasts."""
        others: Any = self._sizes([1 + i % 2 for i in range(len(self.groups))])
        for group, step in self._steps.items():
            for size in (1, 2, 3, *(self._base + n * step for n in (0, 7, 24))):
                if trace := self._attempt(sizes := others | dict.fromkeys(group, size)):
                    yield sizes, trace

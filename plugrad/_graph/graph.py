"""`Graph`: a computation as a list of ops over numbered values, each of which is made once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plugrad._autodiff.batched import bytes_of
from plugrad._autodiff.fingerprints import hashable
from plugrad_core.extend import Device, Op, Spec, Tensor
from plugrad_core.frontend import conversion
from plugrad_core.types import transfers
from plugrad_core.types.locations import Location, describe
from plugrad_core.types.profiling import Within
from plugrad_core.types.regions import Node
from plugrad_core.types.values import TensorType

FUSED = Op("Fused", ["*values"])
"""In an executable, stands for a compiled run. It has a `kernel`, a `plugin` and `members`,
and may have those as a graph, `part`."""


class Site(NamedTuple):
    """Where a node runs, and where the user's code asked for it.

    Attributes:
        repeat: Nodes that differ in this are repeated on purpose, to save memory.
        opaque: Its formula reads values, so its Python runs each time, and may use any state.
        within: The calls whose formulas it comes from, for the profiler.
    """

    device: Device
    location: Location
    repeat: int = 0
    opaque: bool = False
    within: Within = ()


class Placed(Node):
    """A node with its site."""

    site: Site
    __hash__ = object.__hash__

    def at(self, site: Site) -> Placed:
        self.site = site
        return self

    def but(self, **changes: Any) -> Placed:
        return self._replace(**changes).at(self.site)

    def renamed(self, names: Mapping[int, int]) -> Placed:
        inputs = tuple([names.get(value, value) for value in self.inputs])
        return self if inputs == self.inputs else self.but(inputs=inputs)

    @property
    def location(self) -> str:
        """The `file:line` of the user's code that asked for it, or for the op that it serves."""
        return describe(self.site.location)

    def has(self, trait: str) -> bool:
        return trait in self.op.traits

    @property
    def graphs(self) -> Sequence[Graph]:
        return graphs_in(self.attrs) if "holds_graphs" in self.op.traits else ()

    @property
    def has_effect(self) -> bool:
        return self.op.stateful or self.site.opaque or any(g._has_effect for g in self.graphs)

    @property
    def is_barrier(self) -> bool:
        """It runs a plugin's Python, which may use any variable. No access moves across it."""
        return (
            self.site.opaque
            or (self.op.stateful and "exact" not in self.op.traits)
            or any(node.is_barrier for graph in self.graphs for node in graph.nodes)
        )


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """What `function` has traced. It never changes, and equal computations are equal graphs.

        graph = f.graph(x)
        print(graph)
        (y,) = graph(x)

    Values are known by number. Variables and random keys are inputs, and what is assigned is an
    output: `f.captures` lists them. Control flow is an op whose attributes are graphs.

    Attributes:
        nodes: Each is `(op, inputs, outputs, attrs)`, in an order in which they can run. Its
            `location` is the user's `file:line`.
        inputs: The values that a call supplies.
        outputs: The values that it returns.
    """

    nodes: tuple[Placed, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    _types: tuple[TensorType, ...]
    _constants: Mapping[int, Tensor]
    _fuses: bool = True
    _derived: dict[Any, Any] = field(default_factory=dict)  # Its executable, gradients and such.

    # These come from the modules that trace and run graphs.
    _call: ClassVar[Callable[[Graph, Sequence[Any]], list[Tensor]]]
    _lower: ClassVar[Callable[[Graph, Collection[Op | str]], Graph]]
    _text: ClassVar[Callable[[Graph], str]]

    @cached_property
    def specs(self) -> Mapping[int, Spec]:
        """The shape and dtype of each value."""
        return MappingProxyType({value: each.spec for value, each in enumerate(self._types)})

    @cached_property
    def constants(self) -> Mapping[int, NDArray[Any]]:
        """The values that are neither inputs nor computed, as NumPy arrays."""
        return MappingProxyType({v: values_of(each) for v, each in self._constants.items()})

    def __call__(self, *inputs: Any) -> list[Tensor]:
        """The outputs, for a tensor for each input. Tapes and transforms follow the call."""
        return Graph._call(self, inputs)

    def lowered(self, keep: Collection[Op | str] = ()) -> Graph:
        """The same computation with each op that has a formula decomposed, but those in `keep`."""
        return Graph._lower(self, keep)

    def _types_of(self, values: Sequence[int]) -> list[TensorType]:
        return [self._types[value] for value in values]

    @cached_property
    def _devices(self) -> tuple[str, ...]:
        """Those of its outputs, as the attribute `devices` of an op that holds it."""
        return tuple([type_.device.name for type_ in self._types_of(self.outputs)])

    @cached_property
    def _has_effect(self) -> bool:
        return any(node.has_effect for node in self.nodes)

    @cached_property
    def _structure(self) -> tuple[Any, ...]:
        nodes = tuple([(n.op, n.inputs, n.outputs, hashable(n.attrs, _itself)) for n in self.nodes])
        return nodes, self.inputs, self.outputs, self._types, hashable(self.constants, _itself)

    @cached_property
    def _digest(self) -> int:
        """A hash of the forward computation alone, whichever gradients the graph also holds."""
        nodes = [(n.op.name, n.attrs) for n in self.nodes if not n.has("identity")]
        return hash(hashable([*nodes, *self.constants.values()], _digest_of))

    @cached_property
    def _peak(self) -> int:
        """About the most bytes that its computed values take at one time."""
        live: dict[int, int] = {}
        held = peak = 0
        for node in reversed(self.nodes):
            for value in {*node.inputs, *node.outputs} - {*live, *self.inputs, *self._constants}:
                live[value] = bytes_of(self._types[value])
                held += live[value]
            peak = max(peak, held + sum(graph._peak for graph in node.graphs))
            held -= sum(live.pop(value) for value in node.outputs)
        return peak

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Graph) and self._structure == other._structure)

    def __hash__(self) -> int:
        return hash(self._structure)

    def __str__(self) -> str:
        return Graph._text(self)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(str(self.specs[v]) for v in each) for each in (self.inputs, self.outputs)
        )
        return f"<Graph ({inputs}) -> ({outputs})>"


def values_of(tensor: Tensor) -> NDArray[Any]:
    """A constant's elements. No interpreter hears of it."""
    number = conversion.literal_value(tensor)
    array: NDArray[Any] = np.array(
        transfers.download(tensor._type.device, tensor._buffer) if number is None else number,
        tensor.dtype.dtype,
    )
    array.flags.writeable = False
    return array


def _itself(value: Any) -> Any:
    return id(value) if type(value).__hash__ is None else value


def _digest_of(value: Any) -> Any:
    return value._digest if isinstance(value, Graph) else _itself(value)


def graphs_in(attrs: Mapping[str, Any]) -> list[Graph]:
    return [each for value in attrs.values() for each in _listed(value) if isinstance(each, Graph)]


def _listed(value: Any) -> Sequence[Any]:
    return value if type(value) is tuple else (value,)


def map_graphs(attrs: Mapping[str, Any], change: Callable[[Graph], Graph]) -> Mapping[str, Any]:
    """`attrs` with `change(graph)` for each graph among them."""

    def changed(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(changed, value))
        return change(value) if isinstance(value, Graph) else value

    return MappingProxyType({name: changed(value) for name, value in attrs.items()})


def with_graphs(node: Placed, change: Callable[[Graph], Graph]) -> Placed:
    return node.but(attrs=map_graphs(node.attrs, change)) if node.graphs else node


def walk(graph: Graph) -> Iterator[Graph]:
    """The graph, and all that are inside it."""
    yield graph
    for node in graph.nodes:
        for inner in node.graphs:
            yield from walk(inner)


def descendants(nodes: Sequence[Placed], values: Collection[int]) -> set[int]:
    """`values`, and all that is computed from them."""
    found = set(values)
    for node in nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def dependent_inputs(body: Graph, carries: int, marks: Sequence[bool]) -> list[bool]:
    """Which inputs of a loop's body come to depend on the marked ones, in any round."""
    marks = list(marks)
    while True:
        found = descendants(
            body.nodes, [v for v, mark in zip(body.inputs, marks, strict=True) if mark]
        )
        new = [i for i in range(carries) if not marks[i] and body.outputs[i] in found]
        if not new:
            return marks
        for index in new:
            marks[index] = True

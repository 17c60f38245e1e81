"""`Draft`: a graph while it is being made or changed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from plugrad._graph.graph import Graph, Placed, Site, with_graphs
from plugrad_core.engine import dispatch
from plugrad_core.engine.plan import Plan
from plugrad_core.extend import Op, Tensor
from plugrad_core.frontend import conversion
from plugrad_core.frontend.tensor import wrap
from plugrad_core.types.values import TensorType


@dataclass
class Draft:
    """`types` has the type of each value. With `fuses` false, its graphs are not compiled."""

    fuses: bool = True
    types: list[TensorType] = field(default_factory=list)
    constants: dict[int, Tensor] = field(default_factory=dict)
    nodes: list[Placed] = field(default_factory=list)

    @staticmethod
    def of(graph: Graph) -> Draft:
        return Draft(graph._fuses, [*graph._types], {**graph._constants}, [*graph.nodes])

    def value(self, type_: TensorType) -> int:
        self.types.append(type_)
        return len(self.types) - 1

    def constant(self, tensor: Tensor) -> int:
        self.constants[value := self.value(tensor._type)] = tensor
        return value

    def add(
        self,
        op: Op,
        inputs: Sequence[int],
        types: Sequence[TensorType],
        attrs: Mapping[str, Any],
        site: Site,
    ) -> tuple[int, ...]:
        """The outputs of a new node."""
        outputs = tuple(map(self.value, types))
        self.nodes.append(Placed(op, tuple(inputs), outputs, attrs).at(site))
        return outputs

    def plan(self, name: str, inputs: Sequence[int], attrs: Mapping[str, Any], site: Site) -> Plan:
        stand_ins = [wrap(None, self.types[value]) for value in inputs]
        return dispatch.find_plan(name, stand_ins, attrs, site.device)

    def emit(self, name: str, inputs: Sequence[int], site: Site, **attrs: Any) -> tuple[int, ...]:
        """`add`, for an op by name."""
        plan = self.plan(name, inputs, attrs, site)
        return self.add(plan.op, inputs, plan.outputs, plan.attrs, site)

    def on_device(self, value: int | None, type_: TensorType, site: Site) -> int:
        """`value` on the device of `type_`. None stands for zeros."""
        site = site._replace(device=type_.device)
        if value is None:
            zero = self.constant(conversion.literal(0, type_.dtype, type_.device))
            return self.emit("BroadcastTo", [zero], site, shape=type_.spec.shape)[0]
        if self.types[value] is type_:
            return value
        return self.emit("Copy", [value], site, device=type_.device.name)[0]

    def splice(self, graph: Graph, inputs: Sequence[int], like: Site) -> list[int]:
        """Add the nodes of `graph`, as if the user had asked for them at the site `like`."""
        names = dict(zip(graph.inputs, inputs, strict=True))
        names |= {value: self.constant(each) for value, each in graph._constants.items()}
        anew = cache(replace)  # Each use of a formula is a call of its own.
        for node in graph.nodes:
            within = (*like.within, *map(anew, node.site.within))
            site = node.site._replace(location=like.location, repeat=like.repeat, within=within)
            taken, types = [names[v] for v in node.inputs], graph._types_of(node.outputs)
            made = self.add(node.op, taken, types, node.attrs, site)
            names.update(zip(node.outputs, made, strict=True))
        return [names[value] for value in graph.outputs]

    def needed(self, inputs: Sequence[int], outputs: Sequence[int], quiet: int = 0) -> list[Placed]:
        """The nodes that lead from `inputs` to `outputs` or to an effect.

        The effects of the first `quiet` nodes have happened before, and are left out if possible.
        """
        given, nodes = set(inputs), []
        wanted = set(outputs) - given
        for index, node in reversed([*enumerate(self.nodes)]):
            if not wanted.isdisjoint(node.outputs) or (index >= quiet and node.has_effect):
                wanted.update(value for value in node.inputs if value not in given)
                nodes.append(node if index >= quiet else with_graphs(node, without_effects))
        return nodes[::-1]

    def graph(self, inputs: Sequence[int], outputs: Sequence[int], quiet: int = 0) -> Graph:
        """The `needed` nodes, numbered afresh. An input may be a value that the draft computes."""
        new, names = Draft(), dict[int, int]()
        for value in inputs:
            names.setdefault(value, new.value(self.types[value]))

        def name(value: int) -> int:
            if value not in names:
                names[value] = new.constant(self.constants[value])
            return names[value]

        for node in self.needed(inputs, outputs, quiet):
            taken, types = [*map(name, node.inputs)], [self.types[v] for v in node.outputs]
            made = new.add(node.op, taken, types, node.attrs, node.site)
            for old, value in zip(node.outputs, made, strict=True):
                names.setdefault(old, value)
        results = tuple(map(name, outputs))
        given = tuple(range(len(inputs)))
        return Graph(tuple(new.nodes), given, results, tuple(new.types), new.constants, self.fuses)


def without_effects(graph: Graph) -> Graph:
    """For running a second time. A stateful op stays if an output depends on it."""
    if not graph._has_effect:
        return graph
    return Draft.of(graph).graph(graph.inputs, graph.outputs, quiet=len(graph.nodes))


def taken_from_outside(nodes: Sequence[Placed]) -> list[int]:
    made = {value for node in nodes for value in node.outputs}
    return [*dict.fromkeys(value for node in nodes for value in node.inputs if value not in made)]


Users = dict[int, list[Placed | None]]


def users_in(nodes: Sequence[Placed], outputs: Sequence[int]) -> Users:
    """The nodes that take each value. None stands for the caller."""
    found: Users = {value: [None] for value in outputs}
    for node in nodes:
        for value in node.inputs:
            found.setdefault(value, []).append(node)
    return found


def needed_outside(nodes: Sequence[Placed], users: Users) -> list[int]:
    inside: set[Placed | None] = set(nodes)
    made = [value for node in nodes for value in node.outputs]
    return [value for value in made if not inside.issuperset(users.get(value, ()))]

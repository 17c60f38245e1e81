"""Turns a draft's reads, assignments and random draws into inputs and outputs."""

import weakref
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from plugrad._graph.draft import Draft
from plugrad._graph.graph import Placed, Site
from plugrad_core.frontend.tensor import Tensor, wrap
from plugrad_core.frontend.variable import Variable
from plugrad_core.host import placement, registry
from plugrad_core.types import identity
from plugrad_core.types.values import tensor_type
from plugrad_ops.keys import STATE, streams


class Stream(Variable):
    """The state of a random stream, so that a loop can carry it as it does a variable."""

    def __init__(self, seed: int | None) -> None:
        self._seed, self._trainable = seed, False
        self._name = "random state" if seed is None else f"random state {seed}"
        self._id = identity.next_id() + identity.VARIABLE + (1 << 62)  # So that it is locked last.

    @property
    def _type(self) -> Any:  # type: ignore[override]
        return tensor_type(*STATE, placement.host())

    @property
    def _lock(self) -> Any:  # type: ignore[override]
        return streams.lock

    @property
    def _value(self) -> Tensor:
        return wrap(streams.state(self._seed), self._type, self._id)

    @_value.setter
    def _value(self, value: Tensor) -> None:
        streams.set_state(self._seed, value._buffer)


stream_of = cache(Stream)


def access(draft: Draft, variable: Variable, site: Site, value: int | None = None) -> Any:
    """Add a read, and return its value, or else an assignment. The draft's hold on it is weak."""
    attrs, types = {"variable": weakref.ref(variable)}, [variable._type]
    found = registry.current()
    if value is None:
        return draft.add(found.op("ReadVariableOp"), (), types, attrs, site)[0]
    return draft.add(found.op("AssignVariableOp"), [value], (), attrs, site)


def to_variable(op: Any, upstream: Tensor) -> tuple[None, Tensor]:
    """As eagerly, the gradient of a read goes to the variable, not to what was assigned."""
    return None, upstream


def is_access(node: Placed) -> bool:
    return node.has("reads_variable") or node.has("writes_variable")


def uses_state(node: Placed) -> bool:
    """It reads, assigns or draws."""
    return is_access(node) or node.has("draws_key")


def _variable(node: Placed) -> Variable:
    return node.attrs["variable"]()  # type: ignore[no-any-return]


@dataclass
class State:
    """What has been taken out of a draft. Variables are known by their ids.

    Attributes:
        initial: The input that stands for each variable that is read.
        final: The value that each assigned variable ends with.
        draws: The nodes that drew random keys. Their outputs are inputs now.
        names: Values that have been replaced by others.
    """

    variables: dict[int, Variable] = field(default_factory=dict)
    initial: dict[int, int] = field(default_factory=dict)
    final: dict[int, int] = field(default_factory=dict)
    draws: list[Placed] = field(default_factory=list)
    names: dict[int, int] = field(default_factory=dict)


def functionalize(draft: Draft, is_body: bool) -> State:
    """Read each variable before all else, and write it after. So a call that fails changes none.

    In a function, though not in a body, nothing moves across a barrier: the reads after the first
    one and the writes before the last one stay in the draft.
    """
    accessed = [_variable(node) for node in draft.nodes if is_access(node)]
    if is_body or any(isinstance(each, Stream) for each in accessed):
        thread_streams(draft)
    nodes, draft.nodes = draft.nodes, []
    state, names = State(), dict[int, int]()
    held: dict[int, int] = {}
    writes: dict[int, Placed] = {}
    start: int | None = None  # Where the nodes since the last barrier begin.

    def early(node: Placed) -> None:
        nonlocal start
        if start is not None:
            draft.nodes.insert(start, node)
            start += 1
        elif node.has("draws_key"):
            state.draws.append(node)
        else:
            state.initial[_variable(node)._id] = node.outputs[0]

    def present(variable: Variable, site: Site) -> int:
        if variable._id not in held:
            held[variable._id] = access(draft, variable, site)
            early(draft.nodes.pop())
        return held[variable._id]

    def assigned(variable: Variable, write: Placed) -> int:
        if not variable.dtype.is_differentiable:
            return write.inputs[0]
        inputs = [write.inputs[0], present(variable, write.site)]
        attrs = {"count": 1, "rule": to_variable, "label": "a read after an assignment"}
        return draft.emit("GraphGradient", inputs, write.site, **attrs)[0]

    for node in nodes:
        node = node.renamed(names)
        if is_access(node):
            variable = state.variables.setdefault(_variable(node)._id, _variable(node))
            if node.inputs:
                writes[variable._id] = node
            elif write := writes.get(variable._id):
                names[node.outputs[0]] = assigned(variable, write)
            else:
                names[node.outputs[0]] = present(variable, node.site)
        elif node.has("draws_key"):
            early(node)
        elif node.is_barrier and not is_body:
            draft.nodes += [*writes.values(), node]
            held, writes, start = {}, {}, len(draft.nodes)
        else:
            draft.nodes.append(node)
    for key, write in writes.items():  # A body's next round reads what this one has assigned.
        state.final[key] = assigned(state.variables[key], write) if is_body else write.inputs[0]
    state.names = names
    return state


def thread_streams(draft: Draft) -> None:
    """Replace each draw by a pure function of its stream's state, which gives the same key."""
    nodes, draft.nodes = draft.nodes, []
    for node in nodes:
        if not node.has("draws_key"):
            draft.nodes.append(node)
            continue
        stream, site = stream_of(node.attrs["seed"]), node.site._replace(device=placement.host())
        after, key = draft.emit("NextKey", [access(draft, stream, site)], site)
        access(draft, stream, site, after)
        there = draft.types[node.outputs[0]].device
        draft.emit("Copy", [key], site._replace(device=there), device=there.name)
        draft.nodes[-1] = draft.nodes[-1].but(outputs=node.outputs)

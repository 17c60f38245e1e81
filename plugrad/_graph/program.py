"""`Program`: a function's graph, with the variables and random streams that it is tied to."""

import operator
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

from plugrad._autodiff.batched import bytes_of
from plugrad._graph import calls, flow, state
from plugrad._graph.draft import Draft, needed_outside, taken_from_outside, users_in
from plugrad._graph.executable import executable
from plugrad._graph.graph import Graph, Placed, walk
from plugrad_core.engine import dispatch, execution, scope
from plugrad_core.frontend.tensor import Tensor, wrap
from plugrad_core.frontend.variable import Variable, transaction
from plugrad_core.types import identity

_BYTES_PER_NODE = 1500  # With its line in an executable.
_buffer_of = operator.attrgetter("_buffer")


class Captures(NamedTuple):
    """What a function's graph takes after the call's tensors, and gives after its results.

    Attributes:
        reads: A variable for each further input. A random stream's state counts as one.
        writes: The variable to which each further output is assigned.
    """

    reads: tuple[Variable, ...]
    writes: tuple[Variable, ...]


class Program:
    """The graph's inputs are the `arguments`, the variables that it `reads`, and random keys."""

    def __init__(
        self, draft: Draft, arguments: int, results: Sequence[int], start: int, threads: bool
    ) -> None:
        """`start` is when the trace began. If it `threads` the streams, it takes no keys."""
        if threads:
            state.thread_streams(draft)
        found = state.functionalize(draft, is_body=False)
        inputs = [*range(arguments), *found.initial.values(), *(n.outputs[0] for n in found.draws)]
        outputs = [*(found.names.get(value, value) for value in results), *found.final.values()]
        self.graph = graph = draft.graph(inputs, outputs)
        self.results, self.draws = len(results), found.draws
        self._variables = [*map(weakref.ref, found.variables.values())]
        places = {key: index for index, key in enumerate(found.variables)}
        self._reads, self._writes = ([places[k] for k in of] for of in (found.initial, found.final))
        assigned = [n.attrs["variable"]()._id for n in graph.nodes if n.has("writes_variable")]
        self._locked = [*{*self._writes, *map(places.__getitem__, assigned)}]
        self._keys = [draft.plan(n.op.name, (), n.attrs, n.site) for n in found.draws]
        self._types = graph._types_of(graph.outputs[: self.results])
        self.captured = {x._id for x in draft.constants.values() if x._id < start}
        own = [x for g in walk(graph) for x in g._constants.values() if x._id > start]
        self.size = sum(bytes_of(x._type) for x in own)
        self.size += _BYTES_PER_NODE * sum(len(each.nodes) for each in walk(graph))

    def captures(self) -> Captures:
        reads, writes = ([self._variables[i]() for i in of] for of in (self._reads, self._writes))
        return Captures(tuple(reads), tuple(writes))  # type: ignore[arg-type]

    def __call__(
        self, tensors: Sequence[Tensor], on_unrolled: Callable[[str], None] | None = None
    ) -> list[Tensor] | None:
        """The results, or None if a variable is gone. With `on_unrolled`, tapes see the call."""
        variables: list[Any] = [*map(operator.call, self._variables)]
        for variable in variables:
            if variable is None:
                return None
        work = self._run if on_unrolled is None else partial(self._dispatch, on_unrolled)
        if not self._locked:
            return work(tensors, variables)
        # After an error, the writes before a barrier stay, as they would eagerly.
        locked = [variables[index] for index in self._locked]
        return transaction(locked, partial(work, tensors, variables), survives=Exception)

    def _run(self, tensors: Sequence[Tensor], variables: list[Variable]) -> list[Tensor]:
        buffers = [*map(_buffer_of, tensors)]
        for index in self._reads:
            buffers.append(variables[index]._value._buffer)
        for plan in self._keys:
            buffers.append(plan.run() if plan.run else execution.run_checked(plan))
        outputs = self._executable(*buffers)
        if self._writes:
            for index, buffer in zip(self._writes, outputs[self.results :], strict=True):
                variables[index]._swap(buffer)
        return [*map(wrap, outputs, self._types)]

    @cached_property
    def _executable(self) -> Callable[..., list[Any]]:
        """A program is dropped when the plugins change, so this one stays right."""
        return executable(self.graph).__call__

    def _dispatch(
        self, unrolled: Callable[[str], None], tensors: Sequence[Tensor], variables: list[Variable]
    ) -> list[Tensor]:
        if self._locked:
            flow.announce_effects()
        inputs = [*tensors, *(variables[index]._operand() for index in self._reads)]
        for plan in self._keys:
            with scope.Changed(device=plan.device):
                inputs += dispatch.proceed(plan, ())
        values = {**self.graph._constants, **dict(zip(self.graph.inputs, inputs, strict=True))}
        for graph, taken, given in self._stages:
            made = calls.call(graph, [values[value] for value in taken], unrolled)
            values.update(zip(given, made, strict=True))
        outputs = [values[value] for value in self.graph.outputs]
        for index, value in zip(self._writes, outputs[self.results :], strict=True):
            variables[index].assign(value)
        return outputs[: self.results]

    @cached_property
    def _stages(self) -> list[tuple[Graph, list[int], list[int]]]:
        """The graph in parts, each with the values that it takes and gives.

        A result that leads to another ends a part, so that a tape can take it as a source. The
        tensors that the function captures are inputs, since a tape may watch them.
        """
        graph, parts = self.graph, [list[Placed]()]
        results = graph.outputs[: self.results]
        sources, made = {v for v in results if graph._types[v].dtype.is_differentiable}, set[int]()
        for node in graph.nodes:
            if not made.isdisjoint(node.inputs):
                parts.append([])
                made.clear()
            parts[-1].append(node)
            made.update(sources.intersection(node.outputs))
        own = {
            value
            for value, x in graph._constants.items()
            if x._id not in self.captured or identity.birth(x._id) == identity.LITERAL
        }
        users, stages = users_in(graph.nodes, graph.outputs), []
        for nodes in parts:
            taken = [value for value in taken_from_outside(nodes) if value not in own]
            given = needed_outside(nodes, users)
            given += own.intersection(results) if nodes is parts[-1] else ()  # New in each call.
            draft = Draft(graph._fuses, [*graph._types], {**graph._constants}, nodes)
            stages.append((draft.graph(taken, given), taken, given))
        return stages

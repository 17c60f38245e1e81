"""Records ops while they run for real, so a call that proves untraceable simply carries on."""

import weakref
from collections.abc import Sequence
from threading import get_ident
from typing import Any

from plugrad._graph.graph import Graph, Site, dependent_inputs, graphs_in
from plugrad._graph.state import is_access
from plugrad._graph.symbols import is_concrete
from plugrad._graph.tracer import Tracer
from plugrad._graph.untraceable import Untraceable, at_this_line
from plugrad_core.engine import dispatch, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.frontend.tensor import Tensor
from plugrad_core.frontend.variable import Variable
from plugrad_core.types import identity
from plugrad_core.types.errors import TracingError


class Recorder(Tracer):
    """The tracer of a function's first call. The draft's first values are the `arguments`.

    Attributes:
        graph_break: The first thing that the code did which a replay would get wrong.
        one_off: Something that it did which a second call may well not do.
        for_tapes: As in `Untraceable`, for the graph break.
        failed_in_body: A branch or a loop has raised an error.
    """

    def __init__(self, arguments: Sequence[Tensor], order: int, fuses: bool, strict: bool) -> None:
        super().__init__(order, fuses)
        self.graph_break = self.one_off = self._caught = ""
        self.failed_in_body = self.for_tapes = self._stopped = self._other_thread = False
        self._strict = strict
        self.attempted: list[Graph] = []  # Those of the ops that have failed.
        self._arguments = {id(tensor): self.draft.value(tensor._type) for tensor in arguments}
        self.arguments = arguments  # Kept, so that nothing else takes their addresses.
        self._static: set[int] = set()  # Values that are the same in every call.
        self._before: dict[int, tuple[weakref.ref[Variable], Any]] = {}
        self._tapes: list[weakref.ref[scope.Interpreter]] = []

    @property
    def is_complete(self) -> bool:
        return not self._stopped

    @property
    def may_start_over(self) -> bool:
        """It has traced a body, and has had no effect that could not be undone."""
        nodes = self.draft.nodes
        graphs = [*self.attempted, *(graph for node in nodes for graph in node.graphs)]
        lasting = [n for n in nodes if n.has_effect and not (is_access(n) or n.has("draws_key"))]
        return bool(graphs) and not (self._stopped or lasting or any(g._has_effect for g in graphs))

    def finish(self, results: Sequence[Tensor]) -> list[int]:
        """The results' values. Sees whether the call made something that a replay would miss."""
        self.check_rules()
        values = [*map(self.value_of, results)] if self.is_recording() else []
        accessed = [node.attrs["variable"] for node in self.draft.nodes if is_access(node)]
        if any(find() is None for find in accessed):
            self._stopped = True
            self.one_off = self.one_off or "makes variables of its own in each call"
        if any(tape() is not None for tape in self._tapes):
            self.break_graph("records on a tape that outlives the call")
        if self._caught:
            self.break_graph(f"catches an error from {self._caught}")
        if self._other_thread:
            self.break_graph("runs ops in another thread")
        return values

    def close(self, undo: bool = False) -> None:
        """Stop recording. With `undo`, give the variables back the values that they had."""
        self._thread = None
        for reference, buffer in self._before.values():
            if undo and (variable := reference()) is not None:
                variable._swap(buffer)
        self._before.clear()

    def break_graph(self, graph_break: str, for_tapes: bool = False) -> None:
        self.for_tapes = for_tapes and (self.for_tapes or not self.graph_break)
        self.graph_break, self._stopped = self.graph_break or graph_break, True
        if self._strict and not for_tapes:
            raise TracingError(graph_break)

    def give_up(self, why: Untraceable) -> None:
        self.failed_in_body |= why.__cause__ is not None
        if why.once:
            self.one_off, self._stopped = self.one_off or why.what, True
        elif self._strict and why.__cause__ is not None:
            raise why.__cause__
        else:
            self.break_graph(why.what, why.for_tapes and self.order > 0)

    def is_recording(self) -> bool:
        return self._thread == get_ident() and not self._stopped

    def is_static(self, tensor: Tensor) -> bool:
        if id(tensor) in self._arguments or identity.birth(tensor._id) == identity.VARIABLE:
            return False
        value = self._values.get(tensor._id)
        return is_concrete(tensor) if value is None else value in self._static

    def has_computed(self, tensor: Tensor) -> bool:
        value = self._values.get(tensor._id)
        return id(tensor) in self._arguments or (
            value is not None and value not in self.draft.constants
        )

    def _on_variable(self, variable: Variable, value: Tensor) -> None:
        if self.is_recording() and not self.one_off:
            self.one_off = at_this_line("makes a variable in each call")

    def _on_push(self, interpreter: scope.Interpreter) -> None:
        if self.is_recording() and interpreter._is_tape:
            self._tapes.append(weakref.ref(interpreter))

    def value_of(self, tensor: Tensor) -> int:
        """A tensor that no recorded op made is a constant."""
        value = self._arguments.get(id(tensor), self._values.get(tensor._id))
        if value is None:
            unseen = identity.birth(tensor._id) == identity.COMPUTED and tensor._id > self._start
            if unseen and tensor._id not in self.computed:  # As by a layer that builds itself.
                self.one_off = self.one_off or "uses tensors that another thread computes"
            if not is_concrete(tensor):
                self.one_off = self.one_off or "captures a tensor of a vectorised call"
            value = self.draft.constant(tensor)
            self._static.add(value)
            if identity.birth(tensor._id) != identity.VARIABLE:  # Its values share that id.
                self._values[tensor._id] = value
        return value

    def _process(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        self._other_thread |= self._thread not in (None, get_ident())
        if "writes_variable" in plan.op.traits and self._thread == get_ident():
            variable = plan.attrs["variable"].deref()
            self._before.setdefault(variable._id, (weakref.ref(variable), variable._value._buffer))
        return super()._process(plan, inputs)

    def _run(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        try:
            return dispatch.proceed(plan, inputs)
        except Exception:  # If the body goes on, what it does next depends on this call's values.
            self._caught = plan.op.name
            self.attempted += graphs_in(plan.attrs) if "holds_graphs" in plan.op.traits else ()
            self.failed_in_body |= "holds_graphs" in plan.op.traits
            raise

    def _record(
        self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor], site: Site
    ) -> Sequence[int]:
        values, node = super()._record(plan, inputs, outputs, site), self.draft.nodes[-1:]
        if node and node[0].outputs is values and not node[0].has_effect:
            varying = [value not in self._static for value in node[0].inputs]
            if "body" in plan.attrs and plan.op.name == "While":  # Its counter may be static.
                varying = dependent_inputs(plan.attrs["body"], plan.attrs["carries"], varying)
                self._static.update(v for v, m in zip(values, varying) if not (m or varying[0]))  # noqa: B905
            elif True not in varying:
                self._static.update(values)
        return values

    def _with_rule(
        self, plan: Plan, inputs: Sequence[Tensor], values: Sequence[int], site: Site
    ) -> Sequence[int]:
        ruled = super()._with_rule(plan, inputs, values, site)
        self._static.update(
            new for new, old in zip(ruled, values, strict=True) if old in self._static
        )
        return ruled

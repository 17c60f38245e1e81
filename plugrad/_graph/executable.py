"""Turns a graph into a Python function of buffers, with one line for each kernel.

The source is made of numbered names alone. Each value is deleted after its last use, which hands
its buffer back to the device's pool for the next kernel.
"""

import weakref
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property, partial
from types import FunctionType
from typing import Any

from plugrad._graph import compiling, profiling, state, verifying
from plugrad._graph.draft import Draft
from plugrad._graph.graph import FUSED, Graph, Placed
from plugrad_core.engine import execution, scope
from plugrad_core.host.compilers import Compilers
from plugrad_core.types import caches, locations
from plugrad_core.types.errors import (
    DivisionByZeroError,
    InvalidArgumentError,
    OutOfRangeError,
    PluginError,
)
from plugrad_core.types.locks import Lock
from plugrad_core.types.profiling import Profiler

_OF_VALUES = DivisionByZeroError, InvalidArgumentError, OutOfRangeError


def executable(graph: Graph, carries: int = 0) -> "Executable":
    """It is made once, until the plugins change. A loop's body has `carries`."""
    found: Executable | None = graph._derived.get(key := ("executable", carries))
    if found is None or found.generation != caches.generation:
        with graph._derived.setdefault("lock", Lock()), scope.unseen(backward=None, profiler=None):
            found = graph._derived.get(key)
            if found is None or found.generation != caches.generation:
                found = graph._derived[key] = Executable(graph, carries)
    return found


class Executable:
    """A graph, ready to run on buffers.

    Attributes:
        draft: The graph as it runs: in ops that have kernels, simplified and fused.
        overwrites: The inputs that it writes to. The loop must hand it copies of its own.
    """

    def __init__(self, graph: Graph, carries: int) -> None:
        self.generation, self.inputs = caches.generation, graph.inputs
        ready = compiling.prepared(graph, carries, plugins := Compilers())
        self.draft, self.outputs, self._plans, self.overwrites = ready
        if graph._fuses:
            compiling.fuse(ready, plugins)
        self._unbuilt: set[int] = set()
        self._load(self.draft)

    def _load(self, draft: Draft) -> None:
        self.draft = draft
        self._names: dict[str, Any] = {f"v{v}": x._buffer for v, x in draft.constants.items()}
        self._names["__name__"] = __name__  # So that it is not taken for the user's code.
        self._nodes_by_line: dict[int, Placed] = {}
        exec(compile(self._source(), "<plugrad.function>", "exec"), self._names)
        self._function: Callable[..., list[Any]] = self._names.pop("run")

    def _source(self) -> str:
        def listed(values: Any) -> str:
            return ", ".join(f"v{value}" for value in values)

        nodes, lines = self.draft.nodes, [f"def run({listed(self.inputs)}):"]
        last_use = {v: i for i, node in enumerate(nodes) for v in (*node.inputs, *node.outputs)}
        dying: dict[int, list[int]] = {}
        for value in last_use.keys() - self.draft.constants.keys() - set(self.outputs):
            dying.setdefault(last_use[value], []).append(value)
        for index, node in enumerate(nodes):
            name, targets = f"k{index}", listed(node.outputs)
            if state.is_access(node):
                self._names[name] = node.attrs["variable"]
                use = f"_swap({listed(node.inputs)})" if node.inputs else "_value._buffer"
                lines.append(f"{targets or '_'} = {name}().{use}")
            else:
                plan = None if node.op is FUSED else self._plans.of(node)
                first = partial(_first_call, weakref.ref(self), name, node)
                self._names[name] = (plan and plan.run) or first
                targets = targets if plan and plan.single else f"[{targets}]"
                lines.append(f"{targets} = {name}({listed(node.inputs)})")
                self._nodes_by_line[len(lines)] = node
            if index in dying:
                lines.append(f"del {listed(dying[index])}")
        return "\n    ".join([*lines, f"return [{listed(self.outputs)}]"])

    def __call__(self, *buffers: Any) -> list[Any]:
        if (profiler := scope.current().profiler) is not None:
            return profiler.graph(self._profiled, profiler, buffers)  # type: ignore[no-any-return]
        try:
            return self._function(*buffers)
        except Exception as error:
            self._explain(error)
            raise

    def _profiled(self, profiler: Profiler, buffers: Sequence[Any]) -> list[Any]:
        own = self if profiler.fused else self._apart or self
        timed = {
            f"k{index}": partial(own._timed, f"k{index}", node, profiler)
            for index, node in enumerate(own.draft.nodes)
            if not state.is_access(node)
        }
        try:
            return FunctionType(own._function.__code__, own._names | timed)(*buffers)  # type: ignore[no-any-return]
        except Exception as error:
            own._explain(error)
            raise

    @cached_property
    def _apart(self) -> "Executable | None":
        """The same with each traced op in kernels of its own, or None if that is so already."""
        with scope.unseen(backward=None, profiler=None):
            draft = profiling.apart(self.draft, self._plans)
        if draft is self.draft:
            return None
        other = copy(self)
        other._load(draft)
        other._unbuilt = {*map(id, draft.nodes)} - {*map(id, self.draft.nodes)}
        return other

    def _timed(self, name: str, node: Placed, profiler: Profiler, *buffers: Any) -> Any:
        if id(node) in self._unbuilt:  # Only the profiler needs this kernel, so no build counts.
            with scope.Changed(profiler=None):
                self._names[name](*buffers)
            self._unbuilt.discard(id(node))
        return profiling.run(profiler, node, self._plans, self._names[name], buffers)

    def _explain(self, error: Exception) -> None:
        """Say which node raised it. Call this in the frame that has called the function."""
        inner = error.__traceback__ and error.__traceback__.tb_next
        if inner and (node := self._nodes_by_line.get(inner.tb_lineno)) is not None:
            if "part" in node.attrs and isinstance(error, _OF_VALUES):
                known = {**self._names, **inner.tb_frame.f_locals}
                _raise_op_by_op(node.attrs["part"], [known[f"v{v}"] for v in node.inputs], error)
            self._blame(node, error)

    def _blame(self, node: Placed, error: Exception) -> None:
        if node.op is FUSED:
            error.add_note(f"Raised in a kernel that plugin {node.attrs['plugin']!r} compiled.")
        else:
            execution.blame(self._plans.of(node), error, node.site.within)
        node = node.attrs["members"][-1] if node.op is FUSED else node
        error.add_note(f"{node.op.name} was traced at {locations.describe(node.site.location)}.")


def _raise_op_by_op(part: Graph, buffers: list[Any], error: Exception) -> None:
    """A compiled kernel cannot tell which of its ops met a bad value, so they run again, apart."""
    try:
        executable(part)(*buffers)
    except type(error) as exact:
        raise exact from None


def _first_call(owner: "weakref.ref[Executable]", name: str, node: Placed, *buffers: Any) -> Any:
    """Checks a kernel's results, and steps aside unless each call is to be verified."""
    self = owner()
    assert self is not None
    if node.op is not FUSED:
        results = execution.run_checked(plan := self._plans.of(node), *buffers)
        self._names[name] = plan.run or partial(execution.run_checked, plan)
        return results
    results = node.attrs["kernel"](*buffers)
    types = [self.draft.types[value] for value in node.outputs]
    try:
        got: Any = [t.device.describe(each) for t, each in zip(types, results, strict=True)]
    except (AttributeError, TypeError, ValueError):
        got = None
    if type(results) not in (list, tuple) or got != [type_.spec for type_ in types]:
        raise PluginError(
            f"The kernel that plugin {node.attrs['plugin']!r} compiled must return a list of "
            f"buffers of {', '.join(str(type_.spec) for type_ in types)}, and it returned "
            f"{', '.join(map(str, got)) if got else repr(results)[:60]}."
        )
    if verifying.is_on():
        verifying.verify(node, buffers, results)
    else:
        self._names[name] = node.attrs["kernel"]
    return results

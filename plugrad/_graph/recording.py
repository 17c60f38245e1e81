"""Runs a function's body once under a tracer, and judges whether the trace may be replayed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plugrad._api import nest, random_state
from plugrad._autodiff.batched import Batched
from plugrad._graph import arguments, signature
from plugrad._graph.guards import Guard
from plugrad._graph.program import Program
from plugrad._graph.recorder import Recorder
from plugrad._graph.watching import Watch
from plugrad_core.engine import scope
from plugrad_core.frontend import conversion
from plugrad_core.frontend.tensor import Tensor, wrap
from plugrad_core.frontend.variable import Variable
from plugrad_core.types import caches
from plugrad_core.types.errors import TracingError

Call = tuple[tuple[Any, ...], dict[str, Any]]

_RESULT = object()  # Marks a tensor's place among a call's results.


@dataclass
class Recording:
    """What is known of one signature.

    Attributes:
        graph_break: Why it runs eagerly.
        one_off: Why it has no trace yet: the call did something that the next may well not do.
        order_matters: It holds only for calls under as many tapes as this one was.
    """

    graph_break: str = ""
    one_off: str = ""
    program: Program | None = None
    template: Any = None
    guard: Guard | None = None
    order_matters: bool = False

    def packed(self, results: list[Tensor]) -> Any:
        """A replay's results, nested as the body's were."""
        template = self.template
        if template is _RESULT:
            return results[0]
        if type(template) in (list, tuple) and len(template) == template.count(_RESULT):
            return type(template)(results)
        remaining = iter(results)
        return nest.map_structure(lambda x: next(remaining) if x is _RESULT else x, template)


def run_body(
    body: Callable[..., Any], call: Call, replace: Callable[[Any], Tensor] = conversion.convert
) -> Any:
    """Call `body` with tensors for its arrays. A variable among its results is read."""
    saw_array = False

    def noting(leaf: Any) -> Tensor:
        nonlocal saw_array
        saw_array |= isinstance(leaf, np.ndarray)
        return replace(leaf)

    with arguments.replaced(call, noting) as (args, kwargs):
        try:
            result = body(*args, **kwargs)
        except (TypeError, AttributeError) as error:
            if saw_array:
                error.add_note(
                    "`function` passes each NumPy argument as a tensor of the array's own dtype. "
                    "Convert it before the call, or with pg.cast inside."
                )
            raise
    leaves = nest.flatten(result)
    if any(isinstance(leaf, Variable) for leaf in leaves):  # A later call would overwrite it.
        return nest.pack_sequence_as(
            result, [x.read_value() if isinstance(x, Variable) else x for x in leaves]
        )
    return result


def _aliased(tensor: Tensor) -> Tensor:
    """A new object, to tell an argument from the same tensor where the body captures it."""
    if not isinstance(tensor, Batched):
        return wrap(tensor._buffer, tensor._type, tensor._id)
    alias = Batched(tensor._batch, tensor._whole)
    alias._id = tensor._id
    return alias


def record(
    body: Callable[..., Any],
    call: Call,
    tensors: Sequence[Tensor],
    order: int,
    fuses: bool,
    strict: bool = False,
    trial: bool = False,
    threads: bool = False,
) -> tuple[Any, Recording]:
    """The body's result and its recording. A `trial` leaves variables and random streams alone."""
    generation, before = caches.generation, signature.contents(call)
    drawn = random_state.capture() if trial else None
    fresh = [*map(_aliased, tensors)]
    tracer, remaining = Recorder(fresh, order, fuses, strict), iter(fresh)
    objects = [leaf for leaf in arguments.leaves(call) if not isinstance(leaf, np.ndarray)]
    interpreters = (*(() if trial else scope.current().interpreters), tracer)
    try:
        with scope.Changed(interpreters=interpreters), Watch(body, objects) as watch:
            result = run_body(body, call, lambda leaf: next(remaining))
        leaves = nest.flatten(result)
        if odd := [leaf for leaf in leaves if not isinstance(leaf, (Tensor, *signature.PLAIN))]:
            tracer.break_graph(f"returns a {type(odd[0]).__name__}, which a replay cannot make")
        if signature.contents(call) != before:
            tracer.break_graph("changes a list, dict or dataclass that it is passed")
        _judge(watch, tracer)
        results = tracer.finish([leaf for leaf in leaves if isinstance(leaf, Tensor)])
    except Exception as error:
        trial |= isinstance(error, TracingError) or tracer.failed_in_body
        raise
    finally:
        tracer.close(undo=trial)
        if drawn is not None:
            random_state.install(random_state.revive(drawn))
    changed = "registers a plugin, an op or a gradient" if generation != caches.generation else ""
    if watch.replaced:
        changed = changed or f"reads {watch.replaced!r} and changes it in each call"
    entry = Recording(tracer.graph_break, order_matters=tracer.order_matters)
    entry.one_off = "" if entry.graph_break else tracer.one_off or changed
    if tracer.is_complete:
        entry.program = Program(tracer.draft, len(fresh), results, tracer._start, threads)
        places = [_RESULT if isinstance(x, Tensor) else x for x in leaves]
        entry.template, entry.guard = nest.pack_sequence_as(result, places), watch.guard
    return result, entry


def _judge(watch: Watch, tracer: Recorder) -> None:
    for name, tensor in watch.tensors:
        if not tracer.is_static(tensor):
            tracer.break_graph(f"stores a tensor in {name!r}, where only a variable would keep up")
    if not all(map(tracer.is_static, watch.added)):  # As a layer collects its penalties.
        tracer.order_matters = True
        if tracer.order:
            tracer.break_graph("adds a tensor to a container, where a tape outside may need it")
    if watch.stream:
        tracer.break_graph(f"uses the iterator {watch.stream!r}, which a replay would not advance")

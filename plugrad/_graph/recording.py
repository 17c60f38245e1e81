"""Runs a function's body once under a tracer, and judges whether the trace may be replayed."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from plugrad._api import nest, random_state
from plugrad._autodiff.batched import Batched
from plugrad._autodiff.interpreters import in_remat
from plugrad._graph import arguments, signature
from plugrad._graph.guards import Guard
from plugrad._graph.program import Program
from plugrad._graph.recorder import Recorder
from plugrad._graph.shape_recorder import ShapeRecorder
from plugrad._graph.untraceable import describe_error
from plugrad._graph.watching import Watch
from plugrad_core.engine import scope
from plugrad_core.frontend import conversion
from plugrad_core.frontend.tensor import Tensor, wrap
from plugrad_core.frontend.variable import Variable
from plugrad_core.types import caches
from plugrad_core.types.devices import Device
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
        for_tapes: Only a tape outside makes it run eagerly.
    """

    graph_break: str = ""
    one_off: str = ""
    program: Program | None = None
    template: Any = None
    guard: Guard | None = None
    order_matters: bool = False
    for_tapes: bool = False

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
    graph_break: str = "",
    on_shapes: bool = False,
) -> tuple[Any, Recording]:
    """The body's result and its recording. A `trial` leaves variables and random streams alone.

    With a `graph_break` the body runs eagerly from the start. `on_shapes` it raises instead.
    """
    generation, before = caches.generation, signature.contents(call)
    drawn, failure = random_state.capture(), None
    tracer: Recorder
    if on_shapes:
        tracer = ShapeRecorder(tensors, order, fuses)
    else:
        tracer = Recorder([*map(_aliased, tensors)], order, fuses, strict)
    remaining = iter(tracer.arguments)
    objects = [leaf for leaf in arguments.leaves(call) if not isinstance(leaf, np.ndarray)]
    if graph_break:
        tracer.break_graph(graph_break)
    watch = Watch(body, objects)
    interpreters = (*(() if trial else scope.current().interpreters), tracer)
    try:
        with scope.Changed(interpreters=interpreters), Device._first_call(not graph_break), watch:
            result = run_body(body, call, lambda leaf: next(remaining))
        leaves = nest.flatten(result)
        if odd := [leaf for leaf in leaves if not isinstance(leaf, (Tensor, *signature.PLAIN))]:
            tracer.break_graph(f"returns a {type(odd[0]).__name__}, which a replay cannot make")
        if signature.contents(call) != before:
            tracer.break_graph("changes a list, dict or dataclass that it is passed")
        _break_on_python_state(watch, tracer)
        results = tracer.finish([leaf for leaf in leaves if isinstance(leaf, Tensor)])
    except Exception as error:
        if isinstance(error, TracingError) and tracer.graph_break:
            error.args = (tracer.graph_break,)  # Without what an op has put before it.
        undoes = isinstance(error, TracingError) or tracer.failed_in_body or bool(graph_break)
        repeats = in_remat(interpreters)
        if strict or trial or repeats or not tracer.may_start_over or watch.stream:
            tracer.close(undo=undoes or trial)
            raise
        failure = error
    finally:
        tracer.close(undo=trial or failure is not None)
        if trial or failure is not None:
            random_state.install(random_state.revive(drawn))
    if failure is not None:  # Perhaps only since its branches and loops were traced.
        watch.undo()
        reason = f"{describe_error(failure)} when its branches and loops are traced"
        with suppress(Exception):
            return record(body, call, tensors, order, fuses, graph_break=reason)
        raise failure
    changed = "registers a plugin, an op or a gradient" if generation != caches.generation else ""
    if watch.replaced:
        changed = changed or f"reads {watch.replaced!r} and changes it in each call"
    entry = Recording(
        tracer.graph_break, order_matters=tracer.order_matters, for_tapes=tracer.for_tapes
    )
    entry.one_off = "" if entry.graph_break else tracer.one_off or changed
    if tracer.is_complete:
        entry.program = Program(tracer.draft, len(tensors), results, tracer._start, threads)
        places = [_RESULT if isinstance(x, Tensor) else x for x in leaves]
        entry.template, entry.guard = nest.pack_sequence_as(result, places), watch.guard
    return result, entry


def _break_on_python_state(watch: Watch, tracer: Recorder) -> None:
    for name, tensor in watch.tensors:
        if not tracer.is_static(tensor):
            tracer.break_graph(f"stores a tensor in {name!r}, where only a variable would keep up")
    stored = [*watch.added, *(tensor for _, tensor in watch.tensors)]
    if any(x.dtype.is_differentiable and tracer.has_computed(x) for x in stored):
        tracer.order_matters = True  # As where a layer collects its penalties.
        if tracer.order:
            tracer.break_graph("keeps a tensor that a tape outside may need", for_tapes=True)
    if watch.stream:
        tracer.break_graph(f"uses the iterator {watch.stream!r}, which a replay would not advance")

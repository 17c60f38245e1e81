"""`py_function`: Python that runs eagerly, inside a graph too.

In a graph the function runs under a tape of its own. That tape leaves the op inside its last
output, a string tensor, so it lives just as long as a backward pass may need it.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plugrad._api.arguments import on_device_of
from plugrad._api.specs import TensorSpec
from plugrad._api.static_shapes import ensure_shape
from plugrad._autodiff.structural import structural_op
from plugrad._autodiff.tape import GradientTape
from plugrad._graph.observing import paused
from plugrad._graph.recorder import Recorder
from plugrad._graph.tracer import active_tracer, order_here
from plugrad_core.engine import dispatch, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.extend import Record, Spec, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.tensor import Operand, Tensor
from plugrad_core.host import placement
from plugrad_core.types import identity, transfers
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_core.types.values import TensorType

_TOKEN = Spec((), dtypes.string)
Flat = Callable[..., list[Tensor]]


def py_function(
    func: Callable[..., Any] | None = None,
    inp: Sequence[Any] | None = None,
    Tout: Any = None,
    name: str | None = None,
) -> Any:
    """Call `func` eagerly on the tensors `inp`, in each replay of a `function` too.

    Gradients pass through the ops inside. `Tout` is the result's dtype or `TensorSpec`, or a list
    of them for a list of results. Without `func` this is a decorator.

    Under `function`, the tensors that the trace has computed must come through `inp`, and pass
    through the host. Each replay must give results of the same shapes, and if it is differentiated
    read no further trainable variables. A branch or a loop that calls it is not traced. Where
    no op inside connects an input to a result, as after `.numpy()`, the gradient is 0, not None.
    """
    if Tout is None:
        raise ArgumentTypeError("py_function needs Tout: the result's dtype, or a list of them.")
    if func is None:
        return lambda function: functools.wraps(function)(
            lambda *args, **kwargs: _with_keywords(function, Tout, args, kwargs)
        )
    if not isinstance(inp, list | tuple):
        raise ArgumentTypeError(f"inp must be a list of tensors, not {type(inp).__name__}.")
    several = isinstance(Tout, list | tuple)
    wanted = [
        t if isinstance(t, TensorSpec) else TensorSpec(None, t)
        for t in (Tout if several else [Tout])
    ]
    call = functools.partial(_results, func, wanted, several)
    with on_device_of(*inp):
        tensors = [conversion.convert(value) for value in inp]
    tracer = active_tracer()
    for each in scope.current().interpreters:  # Only a recorder learns the results' shapes.
        if not (each is tracer and isinstance(each, Recorder)):
            each._on_effect("calls py_function", True)
    results = _record(tracer, call, tensors) if isinstance(tracer, Recorder) else call(*tensors)
    return results if several else results[0]


def _with_keywords(func: Any, Tout: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    count, names = len(args), [*kwargs]
    return py_function(
        lambda *values: func(*values[:count], **dict(zip(names, values[count:], strict=True))),
        [*args, *kwargs.values()],
        Tout,
    )


def _results(func: Any, wanted: list[TensorSpec], several: bool, *inputs: Tensor) -> list[Tensor]:
    returned = func(*inputs)
    if not (several and isinstance(returned, list | tuple)):
        returned = [] if returned is None else [returned]
    if len(returned) != len(wanted):
        raise InvalidArgumentError(
            f"The function returned {len(returned)} values, and Tout lists {len(wanted)}."
        )
    with on_device_of(*inputs):
        return [
            ensure_shape(conversion.convert(y, spec.dtype), spec.shape)
            for y, spec in zip(returned, wanted, strict=True)
        ]


class _Captures(scope.BlockInterpreter):
    """Notes the older tensors and the variables that a function uses. A `tape` watches them."""

    def __init__(self, tape: GradientTape | None) -> None:
        self.found: dict[int, Any] = {}
        self._tape, self._start = tape, identity.next_id()

    def note(self, value: Any) -> None:
        if value._id < self._start and identity.birth(value._id) != identity.LITERAL:
            self.found.setdefault(value._id, value)

    def _on_read(self, tensor: Tensor, as_data: bool) -> None:
        if identity.birth(tensor._id) != identity.VARIABLE:
            self.note(tensor)

    def _process(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if "reads_variable" in plan.op.traits:
            self.note(plan.attrs["variable"].deref())
        for x in inputs:
            self._on_read(x, False)
        if self._tape is not None:
            self._tape.watch([self.found[x._id] for x in inputs if self._follows_from_now(x)])
        return dispatch.proceed(plan, inputs)

    def _follows_from_now(self, x: Tensor) -> bool:
        return x._id in self.found and x.dtype.is_differentiable


class _Run(bytes):
    """One run of a function, as an element of a string tensor."""

    tape: GradientTape | None
    sources: list[Any]  # What the op's inputs are to the tape.
    outputs: list[Tensor]


def _run(call: Flat, inputs: list[Tensor], taped: bool) -> tuple[_Run, dict[int, Any]]:
    """The run, and what it has captured."""
    run = _Run()
    run.tape = GradientTape(persistent=True) if taped else None
    captures = _Captures(run.tape)
    # The gradient for an input must not include that for a captured tensor which is the same.
    run.sources = [structural_op("Identity", [x]) for x in inputs]
    with run.tape or scope.Changed():
        if run.tape:
            run.tape.watch([x for x in run.sources if x.dtype.is_differentiable])
        with captures:
            run.outputs = call(*run.sources)
    return run, captures.found


def _record(tracer: Recorder, call: Flat, inputs: list[Tensor]) -> list[Tensor]:
    """Run the function, which tells the op's shapes, and then have the op give those results."""
    taped, tracer.order_matters = order_here() > 0, True
    with paused(), scope.unseen(backward=None):
        run, found = _run(call, inputs, taped)
    if not all(tracer.is_static(x) for x in found.values() if isinstance(x, Tensor)):
        raise InvalidArgumentError(
            "The function of a py_function uses a tensor of the `function` around it, which a "
            "replay would not renew. Pass it in `inp`."
        )
    captured = {key: x for key, x in found.items() if taped and x.dtype.is_differentiable}
    results = [y._type for y in run.outputs]
    callback = _Forward(
        call, [x._type for x in inputs], results, captured, taped, scope.current().device, run
    )
    return _apply(callback, [*inputs, *captured.values()], results)


def _apply(callback: Any, inputs: Sequence[Operand], types: Sequence[TensorType]) -> list[Tensor]:
    attrs = {"callback": callback, "specs": (*(each.spec for each in types), _TOKEN)}
    with scope.Changed(device=placement.host()):
        *outputs, _ = dispatch.apply("EagerPyFunc", inputs, attrs)
    return [dispatch.copy(y, each.device) for y, each in zip(outputs, types, strict=True)]


def _tensors(arrays: Sequence[Any], types: Sequence[TensorType]) -> list[Tensor]:
    return [conversion.convert(x, t.dtype, t.device) for x, t in zip(arrays, types, strict=True)]


def _arrays(run: _Run) -> list[Any]:
    token = np.empty((), object)
    token[()] = run
    return [*(np.array(transfers.download(y._type.device, y._buffer)) for y in run.outputs), token]


class _Callback:
    def gradient(self, op: Record, upstream: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Another such op. It takes this one's inputs too, as its result depends on them."""
        given = {i: g for i, g in enumerate(upstream) if g is not None}
        places = [i for i, need in enumerate(op.needs) if need]
        callback = _Backward([*given], places)
        inputs = [op.outputs[-1], *op.inputs, *given.values()]
        found = _apply(callback, inputs, [op.inputs[i]._type for i in places])
        return [*map(dict(zip(places, found, strict=True)).get, range(len(op.inputs)))]


@dataclass(eq=False)
class _Forward(_Callback):
    """Takes the function's inputs, and then what it has `captured`. `first` has run already."""

    call: Flat
    inputs: list[TensorType]
    results: list[TensorType]
    captured: dict[int, Any]
    taped: bool
    device: Any  # That of the `device` block around the call.
    first: _Run | None

    def __call__(self, *arrays: Any) -> list[Any]:
        run, self.first = self.first, None
        if run is None:
            with scope.unseen(backward=None, device=self.device):
                inputs = _tensors(arrays[: len(self.inputs)], self.inputs)
                run, found = _run(self.call, inputs, self.taped)
            self._check(run, found)
        run.sources += self.captured.values()
        return _arrays(run)

    def _check(self, run: _Run, found: dict[int, Any]) -> None:
        for y, traced in zip(run.outputs, self.results, strict=True):
            if y.shape != traced.shape:
                raise InvalidArgumentError(
                    f"A py_function returned the shape {y.shape}, and {traced.shape} when it was "
                    "traced. Pad its results to one shape, or call it outside the `function`."
                )
        for key, x in found.items():
            if self.taped and getattr(x, "trainable", False) and key not in self.captured:
                raise InvalidArgumentError(
                    f"A py_function read the variable {x.name!r}, which it did not when it was "
                    "traced, so no gradient would reach that. Pass it in `inp`."
                )


@dataclass(eq=False)
class _Backward(_Callback):
    """Takes a run, its op's inputs, and the upstream gradients of its outputs at `given`."""

    given: list[int]
    places: list[int]

    def __call__(self, token: Any, *arrays: Any) -> list[Any]:
        before, run = token[()], _Run()
        targets, sources = [before.outputs[i] for i in self.given], before.sources
        with scope.unseen(backward=None, device=None):
            upstream = _tensors(arrays[len(sources) :], [y._type for y in targets])
            with before.tape as tape:  # It records itself, for the derivatives of higher order.
                tape.watch(upstream)
                found = tape.gradient(targets, [sources[i] for i in self.places], upstream, "zero")
        run.tape, run.sources, run.outputs = tape, [None, *sources, *upstream], found
        return _arrays(run)

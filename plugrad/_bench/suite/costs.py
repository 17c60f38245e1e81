"""Counts the arithmetic and the bytes of some work, from what its ops declare."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from numbers import Real
from typing import Any

import plugrad as pg
from plugrad.errors import PluginError
from plugrad.extend import Call, Spec, hookimpl

from .internals import dispatch, scope

Amount = float | None
"""None is unknown, and so is any sum that has it."""


def size_of(spec: Spec | pg.Tensor) -> int:
    return math.prod(spec.shape) * spec.dtype.size


def _total(amounts: Iterable[Amount]) -> Amount:
    listed: list[Any] = [*amounts]
    return None if None in listed else sum(listed)


class _NeedsValues(Exception):
    """What comes next depends on elements, and only shapes are at hand."""


class _OpByOp:
    """While any plugin has this hook, `function` runs its body."""

    @hookimpl
    def plugrad_execute(self) -> None:
        return None


class Trace(scope.Interpreter):  # type: ignore[misc]
    """Notes each op as `(plan, inputs, outputs)`. Unless it `runs` them, no kernel is called."""

    def __init__(self, runs: bool = False) -> None:
        self.steps: list[tuple[Any, Sequence[pg.Tensor], Sequence[pg.Tensor]]] = []
        self._runs = runs

    def of(self, work: Callable[[], Any]) -> Any:
        with ExitStack() as ends:
            if self._runs:
                manager, hook = pg.extend.plugin_manager(), _OpByOp()
                manager.register(hook)
                ends.callback(manager.unregister, hook)
            scope.push(self)
            ends.callback(scope.remove, self)
            return work()

    def _process(self, plan: Any, inputs: Sequence[pg.Tensor]) -> Sequence[pg.Tensor]:
        if self._runs or "reads_variable" in getattr(plan.op, "traits", ()):
            outputs: Sequence[pg.Tensor] = dispatch.proceed(plan, inputs)
        elif plan.op.data_dependent or plan.op.stateful:
            raise _NeedsValues
        else:
            outputs = [pg.Tensor._wrap(None, each) for each in plan.outputs]
        self.steps.append((plan, inputs, outputs))
        return outputs

    def _on_read(self, tensor: Any, as_data: bool) -> None:
        if not self._runs:
            raise _NeedsValues

    def sources(self) -> list[pg.Tensor]:
        """The tensors that the ops took from outside, and whose elements they read."""
        steps = [step for step in self.steps if not _is_free(step[0])]
        made = {id(y._buffer) if y._buffer is not None else y._id for *_, ys in steps for y in ys}
        taken = {
            id(x._buffer): x
            for plan, inputs, _ in steps
            for x in inputs
            if x._buffer is not None and "shape_only" not in plan.op.traits
        }
        return [x for key, x in taken.items() if key not in made]

    def flops(self) -> Amount:
        return _total(_flops(plan) for plan, *_ in self.steps)

    def bytes(self, results: Iterable[pg.Tensor]) -> Amount:
        """The least for any way to do the work: op by op, or with only its ends in memory."""
        apart = _total(_bytes(plan) for plan, *_ in self.steps)
        if apart is None or len(self.steps) == 1:
            return apart
        return min(apart, sum(map(size_of, [*self.sources(), *results])))


def traced(work: Callable[[], Any], runs: bool = False) -> Trace | None:
    """None if the work cannot be followed on shapes alone."""
    try:
        (trace := Trace(runs)).of(work)
    except _NeedsValues:
        return None
    return trace


def _is_free(plan: Any) -> bool:
    return "identity" in plan.op.traits


def _declared(field: str, call: Call) -> Amount:
    if (function := getattr(call.op, field)) is None:
        return None
    amount = function(call)
    if isinstance(amount, bool) or not (isinstance(amount, Real) and 0 <= float(amount) < 1e30):
        raise PluginError(f"{call.op.name}: `{field}` must return a count, not {amount!r:.60}.")
    return float(amount)


def _flops(plan: Any) -> Amount:
    op, call = plan.op, plan.call(plan.device)
    if op.data_dependent:
        return None
    if (declared := _declared("flops", call)) is not None:
        return declared
    if _is_free(plan) or {"broadcast", "shape_only"} & op.traits:
        return 0
    if op.family in ("elementwise", "reduction"):
        return math.prod((call.outputs if op.family == "elementwise" else call.inputs)[0].shape)
    if not op._decomposes(spec.dtype for spec in call.inputs):
        return None
    inputs = [pg.Tensor._wrap(None, each) for each in plan.inputs]
    try:
        plan.decompose(inputs, (parts := Trace(),))
    except _NeedsValues:
        return None
    return parts.flops()


def _bytes(plan: Any) -> Amount:
    op, call = plan.op, plan.call(plan.device)
    if op.data_dependent:
        return None
    if (declared := _declared("bytes_moved", call)) is not None:
        return declared
    read = () if "shape_only" in op.traits else call.inputs
    return 0 if _is_free(plan) else sum(map(size_of, (*read, *call.outputs)))

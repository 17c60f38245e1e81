"""The check of an op under `function`."""

import itertools
import warnings

from plugrad._conformance.trial import ConformanceError, InaccurateError, Trial, UncheckedError
from plugrad._conformance.variants import PLAIN, Variant, is_usual_or_complex, usual_dtype
from plugrad._graph.decorator import function
from plugrad_core.engine import scope
from plugrad_core.extend import Device, DType, Op, Tensor, raw_ops
from plugrad_core.frontend import conversion
from plugrad_core.host import registry
from plugrad_core.types.errors import TracingWarning


def replayed(trial: Trial) -> None:
    """A replay is right too, with the op fused to a neighbour where the device does that."""

    runs, untraceable = itertools.count(), list[str]()

    @function
    def traced(always: Tensor, *inputs: Tensor) -> list[Tensor]:
        next(runs)
        neighbours = [
            raw_ops.SelectV2(always, x, x) if x.dtype in trial.device.dtypes else x for x in inputs
        ]
        return trial.call(neighbours, trial.device)

    def second_call() -> list[Tensor]:
        with scope.Changed(device=trial.device), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", TracingWarning)
            traced(conversion.convert(True), *trial.inputs())
            results: list[Tensor] = traced(conversion.convert(True), *trial.inputs())
            if other := trial.redrawn():  # A later replay must leave these results alone.
                traced(conversion.convert(True), *other.inputs())
        untraceable.extend(str(w.message) for w in caught if w.category is TracingWarning)
        return results

    reference = trial.reference(trial.call)
    try:
        trial.judge(trial.attempt(lambda: trial.call(trial.inputs(), trial.device)), reference)
    except InaccurateError as error:
        raise UncheckedError("the op differs from the CPU's outside `function` too") from error
    trial.judge(trial.attempt(second_call), reference)
    if untraceable or registry.current().hooked:
        raise UncheckedError(f"it was not replayed: {(*untraceable, 'a tool sees each op')[0]}")
    if next(runs) > 1:
        raise ConformanceError("the function ran again in place of a replay, with no warning")


def wants_replay(op: Op, device: Device, dtype: DType, variant: Variant) -> bool:
    """One real dtype, since each costs a build. All these variants share that build."""
    kinds = ("nan", "huge", "large-transposed", "no-rows", "index-past-end")
    replays = not (op.on_host or op.data_dependent)
    if variant is PLAIN:
        return replays and is_usual_or_complex(op, dtype)
    return replays and dtype is usual_dtype(op) and variant.name in kinds

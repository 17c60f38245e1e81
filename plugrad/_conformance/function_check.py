"""The check of an op under `function`."""

import warnings

from plugrad._conformance.trial import InaccurateError, Trial, UncheckedError
from plugrad._conformance.variants import PLAIN, Variant, usual_dtype
from plugrad._graph.decorator import function
from plugrad_core.engine import scope
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops
from plugrad_core.frontend.tensor import Tensor
from plugrad_core.types.devices import Device
from plugrad_core.types.dtypes import DType
from plugrad_core.types.errors import TracingWarning
from plugrad_core.types.ops import Op


def replayed(trial: Trial) -> None:
    """A replay is right too, with the op fused to a neighbour where the device does that."""

    @function
    def traced(always: Tensor, *inputs: Tensor) -> list[Tensor]:
        neighbours = [
            raw_ops.SelectV2(always, x, x) if x.dtype in trial.device.dtypes else x for x in inputs
        ]
        return trial.call(neighbours, trial.device)

    def second_call() -> list[Tensor]:
        with scope.Changed(device=trial.device), warnings.catch_warnings():
            warnings.simplefilter("ignore", TracingWarning)  # Running eagerly is right as well.
            traced(conversion.convert(True), *trial.inputs())
            results: list[Tensor] = traced(conversion.convert(True), *trial.inputs())
            if other := trial.redrawn():  # A later replay must leave these results alone.
                traced(conversion.convert(True), *other.inputs())
        return results

    reference = trial.reference(trial.call)
    try:
        trial.judge(trial.attempt(lambda: trial.call(trial.inputs(), trial.device)), reference)
    except InaccurateError as error:
        raise UncheckedError("the op differs from the CPU's outside `function` too") from error
    trial.judge(trial.attempt(second_call), reference)


def wants_replay(op: Op, device: Device, dtype: DType, variant: Variant) -> bool:
    """One dtype, since each costs a build. All these variants share that build."""
    kinds = ("nan", "huge", "large-transposed", "no-rows", "index-past-end")
    return (
        dtype is usual_dtype(op) and not op.on_host and (variant is PLAIN or variant.name in kinds)
    )

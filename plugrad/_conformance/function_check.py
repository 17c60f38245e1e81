"""The check of an op under `function`."""

import itertools
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress

from plugrad._conformance.arithmetic import accumulates, has_tiles
from plugrad._conformance.trial import (
    CRASHES,
    ConformanceError,
    InaccurateError,
    Trial,
    UncheckedError,
)
from plugrad._conformance.variants import (
    PLAIN,
    Variant,
    is_primitive,
    is_usual_or_complex,
    usual_dtype,
)
from plugrad._graph.decorator import function
from plugrad_core.engine import scope
from plugrad_core.extend import Device, DType, Op, Tensor, dtypes, raw_ops
from plugrad_core.frontend import conversion
from plugrad_core.host import registry
from plugrad_core.host.compilers import Compilers
from plugrad_core.types.errors import TracingWarning

_ALWAYS = ("nan", "huge", "large-transposed", "no-rows", "index-past-end")
_ADVICE = (
    "It is right outside `function`. If the compiler got its decomposition, an algebraic "
    "simplifier may have rewritten that, as (1 + x) - 1 to x: keep {} whole, by naming it in the "
    "compiler's `keep`, or turn the simplifier off."
)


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
    try:
        trial.judge(trial.attempt(second_call), reference)
    except InaccurateError as error:
        advice = _ADVICE.format(trial.op.name)
        advice = advice if trial.op.decomposition else advice.partition(" If ")[0]
        raise InaccurateError(f"{error}. {advice}") from None
    if untraceable or registry.current().hooked:
        raise UncheckedError(f"it was not replayed: {(*untraceable, 'a tool sees each op')[0]}")
    if next(runs) > 1:
        raise ConformanceError("the function ran again in place of a replay, with no warning")


def replay(compute: Callable[..., list[Tensor]], inputs: Sequence[Tensor]) -> list[Tensor]:
    """What `compute` gives under `function`, in the call after the one that traces it."""
    traced = function(compute)
    traced(*inputs)
    results: list[Tensor] = traced(*inputs)
    return results


def has_compiler(device: Device) -> bool:
    compilers = Compilers()
    with suppress(*CRASHES):  # The cases report it.
        return compilers.take_regions or compilers.of(device)[0] is not None
    return True


def wants_replay(op: Op, device: Device, dtype: DType, variant: Variant) -> bool:
    """Each dtype costs a build, which most of these variants share."""
    if op.on_host or op.data_dependent:
        return False
    if variant is PLAIN and is_usual_or_complex(op, dtype):
        return True
    if dtype is usual_dtype(op) and variant.name in _ALWAYS:
        return True
    if variant.costly:
        return has_compiler(device)
    return dtype in dtypes.FLOATS and variant.name in _compiled(op, dtype) and has_compiler(device)


def _compiled(op: Op, dtype: DType) -> tuple[str, ...]:
    """The further variants for a device with a compiler. Without one, a replay adds nothing."""
    sums = ("long-rows", "long-columns", "long-tiles")
    if is_replayed_in_full(op, dtype):
        hard = ("tiny", "ties") * (dtype is usual_dtype(op))
        large = (*sums, *["large-aligned"] * bool(hard)) * is_primitive(op)
        return ("plain", "halfway", "tiled", *hard, *large)
    if not (dtype._is_half and op.decomposition):
        return ()
    if op.family == "elementwise":
        return ("tiny",)
    return ("long-tiles",) if has_tiles(op) and accumulates(op) else ("long-rows",)


def is_replayed_in_full(op: Op, dtype: DType) -> bool:
    """Otherwise only its first sample is replayed."""
    return is_usual_or_complex(op, dtype) or is_primitive(op) or "correctly_rounded" in op.traits

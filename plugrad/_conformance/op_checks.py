"""What is checked for each op. To add a check, write a function of a `Trial` and list it below."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from plugrad._autodiff.tape import GradientTape
from plugrad._conformance.function_check import replayed, wants_replay
from plugrad._conformance.gradients import check_gradients
from plugrad._conformance.hard_values import Array
from plugrad._conformance.layouts import dense
from plugrad._conformance.tolerance import Reference, is_float
from plugrad._conformance.transform_checks import batching, floats, forward, wants_batching, weights
from plugrad._conformance.trial import (
    ConformanceError,
    InaccurateError,
    InapplicableError,
    Outcome,
    Trial,
    UncheckedError,
    fallback,
    fill_free_memory,
    identical,
    read,
)
from plugrad._conformance.variants import PLAIN, Variant, is_usual_or_complex, usual_dtype
from plugrad_core.engine import dispatch, execution, scope
from plugrad_core.engine.plan import Plan, Route
from plugrad_core.extend import Device, DType, Op, Tensor, dtypes, raw_ops
from plugrad_core.frontend import conversion
from plugrad_core.host import placement, registry
from plugrad_core.types.errors import MissingGradientError, UnimplementedError


def values(trial: Trial) -> None:
    """The outputs are right, the inputs are unchanged, and the outputs outlive both the inputs
    and later calls."""
    reference = trial.reference(trial.call)
    inputs = trial.inputs()
    got, route = _routed(trial, inputs)
    if route == "native" and _is_random(trial) and isinstance(reference, Reference):
        reference = _own_draw(got, reference)
    try:
        trial.judge(got, reference)
    except InaccurateError as error:
        _excuse_formula(trial, reference, route, error)
        raise
    for index, array in enumerate(trial.sample.inputs):
        if not identical(read(inputs[index]), array):
            raise ConformanceError(f"it changed input {index} ({trial.op.input_name(index)})")
    del inputs

    outputs: list[Tensor] = []

    def after_freeing() -> list[Tensor]:
        outputs.extend(trial.call(trial.inputs(), trial.device))
        fill_free_memory(trial.device, trial.sample.inputs)
        return outputs

    again = trial.attempt(after_freeing)
    if isinstance(again, list):
        _survive_other_calls(trial, outputs, again)
    if isinstance(got, list) and isinstance(again, list) and all(map(identical, got, again)):
        return
    try:
        trial.judge(again, reference)
    except ConformanceError as error:
        raise ConformanceError(f"in a second call, whose inputs were freed, {error}") from error


def _survive_other_calls(trial: Trial, outputs: list[Tensor], before: list[Array]) -> None:
    if (other := trial.redrawn()) is None:
        return
    inputs = other.inputs()
    for _ in range(2):  # A kernel may alternate between two buffers.
        other.attempt(partial(other.call, inputs, trial.device))
    if not all(map(identical, map(read, outputs), before)):
        raise ConformanceError(
            "a later call with the same shapes changed this call's result. A kernel must "
            "allocate its output in each call, and not once when it is prepared"
        )


def _routed(trial: Trial, inputs: list[Tensor]) -> tuple[Outcome, str]:
    """The op's outcome, and how it ran. It counts as on the host if any part of it was."""
    run = partial(trial.call, inputs, trial.device)
    with fallback("error"):
        got = trial.attempt(run)
    if isinstance(got, UnimplementedError):
        got, route = trial.attempt(run), "host"
    elif isinstance(got, BaseException):
        return got, ""
    else:
        route = dispatch.find_plan(trial.op.name, inputs, trial.sample.attrs, trial.device).route
    trial.routes.append(route)
    return got, route


def _is_random(trial: Trial) -> bool:
    return "random" in trial.op.traits and trial.device is not placement.host()


def _own_draw(got: Outcome, reference: Reference) -> Reference:
    """A device may draw other numbers than the CPU, from the same distribution, and repeatably."""
    if isinstance(got, BaseException):
        return reference
    for ours, theirs in zip(got, reference.results, strict=True):
        ours, theirs = (np.sort(x.astype(np.float64), axis=None) for x in (ours, theirs))
        both = np.concatenate([ours, theirs])
        gap = np.abs(np.searchsorted(ours, both, "right") - np.searchsorted(theirs, both, "right"))
        # The Kolmogorov-Smirnov test, at a level that chance exceeds once in 10 ** 8 times.
        if gap.max(initial=0) > 4.4 * np.sqrt(ours.size) or not np.isfinite(ours).all():
            raise ConformanceError("its numbers do not have the distribution of the CPU's")
    return Reference(reference.compute, (), got, pointwise=True)


def _excuse_formula(
    trial: Trial, reference: Reference | BaseException, route: str, error: InaccurateError
) -> None:
    """A third-party op that is as inaccurate on the CPU says nothing about another device."""
    on_host = trial.device is placement.host()
    if trial.exact or (on_host and not trial.variant.extreme):
        return
    host_routes = _host_routes(trial)
    same = [each for each in host_routes if each.kind == route == "decomposed"] or host_routes
    try:
        trial.judge(_by_routes(trial, same), reference)
    except InaccurateError:
        raise UncheckedError(f"the op itself is inaccurate, on the CPU too: {error}") from error


def _host_routes(trial: Trial) -> list[Route]:
    taken = tuple(dtypes.as_dtype(x.dtype) for x in trial.sample.inputs)
    return list(execution.routes(trial.op, placement.host(), taken))


def _by_routes(trial: Trial, routes: list[Route]) -> Outcome:
    """The op's outcome on the CPU, if only these ways to run it existed."""

    def run() -> list[Tensor]:
        inputs = trial.inputs(placement.host())
        plan = Plan(trial.op, [x._type for x in inputs], trial.sample.attrs, placement.host())
        plan.routes = routes
        return list(execution.execute(plan, inputs))

    return trial.attempt(run)


def decomposition(trial: Trial) -> None:
    """The CPU's kernel agrees with the op's decomposition, and with any kernel that it beats."""
    reference = trial.reference(trial.call)
    best, *others = _host_routes(trial)
    for route in others:
        got = _by_routes(trial, [route])
        if isinstance(got, UnimplementedError):
            continue
        try:
            trial.judge(got, reference)
        except ConformanceError as error:
            other = f"the kernel from {route.plugin!r}" if route.kernel else "the decomposition"
            against = "its `numpy`" if trial.op.numpy else f"the kernel from {best.plugin!r}"
            problem = f"{other} disagrees with {against} in float64: {error}"
            if trial.variant.extreme and not trial.exact:
                raise UncheckedError(problem) from error
            raise ConformanceError(problem) from error


def _derivatives(trial: Trial, order: int, tensors: list[Tensor], device: Device) -> list[Tensor]:
    """The second order is for the upstream gradients too, so that a linear op has one."""
    sources = floats(tensors)
    with GradientTape() as outer:
        outer.watch(sources if order == 2 else [])
        with GradientTape() as inner:
            inner.watch(sources)
            outputs = floats(trial.call(tensors, device))
        upstream = weights(outputs)
        outer.watch(upstream if order == 2 else [])
        found: list[Tensor] = inner.gradient(outputs, sources, upstream, "zero")
    if order == 2:
        sources += upstream
        found = outer.gradient(found, sources, weights(found), "zero")
    for gradient, source in zip(found, sources, strict=True):
        if gradient.device != source.device:
            raise ConformanceError(f"a gradient is on {gradient.device}, not {source.device}")
    return found


def _gradients(order: int, trial: Trial) -> None:
    """Inside the device's block for inputs on the CPU, and outside it for inputs on the device."""
    derive = partial(_derivatives, trial, order)
    reference = trial.reference(derive, steps=2 * order)
    sources = [
        f"input {index} ({trial.op.input_name(index)})"
        for index, x in enumerate(trial.sample.inputs)
        if is_float(x)
    ]
    count = len(reference.results) if isinstance(reference, Reference) else 0
    sources += [f"upstream gradient {index}" for index in range(count - len(sources))]
    places = [("outside", trial.device, None), ("inside", placement.host(), trial.device)]
    for where, home, block in places[: 1 if trial.device is placement.host() else 2]:
        with scope.Changed(device=block):
            got = trial.attempt(partial(derive, trial.inputs(home), trial.device))
        taken = f"taken {where} the device block"
        trial.judge(
            got, reference, [f"the order {order} gradient for {s}, {taken}," for s in sources]
        )


def rule(trial: Trial) -> None:
    """The gradient rule agrees with finite differences, to the second order if it has one."""
    arrays = trial.sample.inputs

    def outputs(*inputs: Any) -> list[Tensor]:
        tensors = [  # An op without float64 gets its own dtype back.
            raw_ops.Cast(x, DstT=array.dtype) if x.dtype != array.dtype else x
            for x, array in zip(map(conversion.convert, inputs), arrays, strict=True)
        ]
        # Half precision is too coarse for finite differences.
        return [y for y in floats(trial.call(tensors, trial.device)) if not y.dtype._is_half]

    def squared(*inputs: Any) -> list[Tensor]:
        """Its upstream gradient varies, so that a linear op's rule is differentiated too."""
        return [y * y for y in outputs(*inputs)]

    trial.reference(trial.call)
    with scope.Changed(device=trial.device):
        if not (outputs(*arrays) and any(map(is_float, arrays))):
            raise InapplicableError("no sample has a float input, and a float32 or float64 output")
        try:
            check_gradients(outputs, *arrays, order=1)
        except MissingGradientError as error:
            raise UncheckedError("there is no gradient for it") from error
        with suppress(MissingGradientError):  # The second-gradient case reports that.
            check_gradients(squared, *arrays, order=2)


def _is_differentiable(op: Op, dtype: DType) -> bool:
    return (
        dtype.is_differentiable
        and registry.current().gradient(op.name).state != "non-differentiable"
    )


def _has_alternative(op: Op, device: Device, dtype: DType, variant: Variant) -> bool:
    if device is not placement.host() or variant.layout is not dense or max(variant.size) > 100:
        return False
    return len(list(execution.routes(op, device, (dtype,) * len(op.inputs)))) > 1


def _wants_first(op: Op, device: Device, dtype: DType, variant: Variant) -> bool:
    kinds = ("no-rows", "large", "transposed", "ties") if dtype is usual_dtype(op) else ()
    return _is_differentiable(op, dtype) and (variant is PLAIN or variant.name in kinds)


def _wants_second(op: Op, device: Device, dtype: DType, variant: Variant) -> bool:
    return _is_differentiable(op, dtype) and variant is PLAIN and not dtype._is_half


def _wants_forward(op: Op, device: Device, dtype: DType, variant: Variant) -> bool:
    return _is_differentiable(op, dtype) and variant is PLAIN and is_usual_or_complex(op, dtype)


def _wants_rule(op: Op, device: Device, dtype: DType, variant: Variant) -> bool:
    fine, coarse = dtypes.COMPLEX[::-1] if dtype.is_complex else (dtypes.float64, dtypes.float32)
    widest = fine if fine in op.dtypes else coarse
    on_host = device is placement.host()
    return on_host and variant is PLAIN and dtype is widest and _is_differentiable(op, dtype)


@dataclass(frozen=True)
class Check:
    """`run` raises for a sample that fails. `wanted` picks the cases that earn their cost."""

    name: str
    run: Callable[[Trial], None]
    wanted: Callable[[Op, Device, DType, Variant], bool] = lambda op, device, dtype, variant: True


CHECKS = [
    Check("values", values),
    Check("decomposition", decomposition, _has_alternative),
    Check("gradient", partial(_gradients, 1), _wants_first),
    Check("second-gradient", partial(_gradients, 2), _wants_second),
    Check("rule", rule, _wants_rule),
    Check("function", replayed, wants_replay),
    Check("forward", forward, _wants_forward),
    Check("batching", batching, wants_batching),
]

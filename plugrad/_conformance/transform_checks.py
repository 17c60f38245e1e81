"""Checks of forward mode and of batching, which no op implements but each can get wrong."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from plugrad._autodiff.batching import vectorized_map
from plugrad._autodiff.forward import ForwardAccumulator
from plugrad._autodiff.tape import GradientTape
from plugrad._conformance.hard_values import Array
from plugrad._conformance.layouts import dense
from plugrad._conformance.trial import ConformanceError, Trial
from plugrad._conformance.variants import PLAIN, Variant, usual_dtype
from plugrad_core.engine import scope
from plugrad_core.extend import Device, DType, Op, Sample, Tensor, raw_ops
from plugrad_core.host import placement

_EXAMPLES = 3


def weights(tensors: Sequence[Tensor], seed: int = 0) -> list[Tensor]:
    """Of both signs, away from zero, and exact in every float dtype."""
    rng = np.random.default_rng(seed)

    def part(y: Tensor) -> Array:
        return np.asarray(rng.integers(8, 25, y.shape) * rng.choice([-1, 1], y.shape) / 16)

    drawn = [part(y) + 1j * part(y) if y.dtype.is_complex else part(y) for y in tensors]
    return [
        dense(np.asarray(weight).astype(y.dtype.dtype), y._type.device)
        for weight, y in zip(drawn, tensors, strict=True)
    ]


def floats(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor.dtype.is_differentiable]


def _tangents(trial: Trial, tensors: list[Tensor], device: Device) -> list[Tensor]:
    primals = floats(tensors)
    with ForwardAccumulator(primals, weights(primals, seed=1)) as accumulator:
        outputs = floats(trial.call(tensors, device))
    found: list[Tensor] = accumulator.jvp(outputs, "zero")
    return found


def forward(trial: Trial) -> None:
    """Forward mode agrees with the CPU's, and on the CPU it is the transpose of the gradient."""
    compute = partial(_tangents, trial)
    reference = trial.reference(compute, steps=2)
    got = trial.attempt(partial(compute, trial.inputs(), trial.device))
    count = len(got) if isinstance(got, list) else 0
    trial.judge(got, reference, [f"the tangent of float output {i}" for i in range(count)])
    if trial.device is placement.host() and isinstance(got, list):
        _compare_with_gradient(trial, got)


def _compare_with_gradient(trial: Trial, tangents: list[Array]) -> None:
    """Both modes give the derivative of one weighted sum along one direction."""
    tensors = trial.inputs()
    sources = floats(tensors)
    with GradientTape() as tape:
        tape.watch(sources)
        outputs = floats(trial.call(tensors, trial.device))
    upstream = weights(outputs)
    gradients = tape.gradient(outputs, sources, upstream, "zero")
    sides = [
        zip(tangents, upstream, strict=True),
        zip(gradients, weights(sources, seed=1), strict=True),
    ]
    ours, theirs = (np.concatenate([[], *(_products(a, b) for a, b in side)]) for side in sides)
    coarse = any(y.dtype._is_half for y in outputs)
    allowed = (1e-2 if coarse else 1e-4) * (np.linalg.norm(ours) + np.linalg.norm(theirs))
    if abs(ours.sum() - theirs.sum()) > allowed + 1e-5:
        raise ConformanceError(
            f"a directional derivative is {ours.sum():.7g} in forward mode and {theirs.sum():.7g} "
            f"from the gradient. Is the op's family, {trial.op.family!r}, right, and is its rule "
            "linear in the upstream gradient?"
        )


def _products(a: Array | Tensor, b: Tensor) -> Array:
    """The terms of the real inner product, for which a gradient is the tangent's transpose."""
    return np.ravel(np.asarray(a, complex).conj() * np.asarray(b, complex)).real


def _outline(sample: Sample) -> object:
    return [(x.shape, x.dtype) for x in sample.inputs], repr(sample.attrs)


def _other_examples(trial: Trial) -> list[Sequence[Array]]:
    """The sample drawn again, so that the inputs meet whatever the op asks of them."""
    found: list[Sequence[Array]] = []
    for index in range(1, _EXAMPLES):
        drawn = replace(PLAIN, name=f"example {index}").samples(trial.op, usual_dtype(trial.op))
        alike = (each for each in drawn if _outline(each) == _outline(trial.sample))
        found.append(next(alike, trial.sample).inputs)
    return found


def _mapped(
    trial: Trial,
    others: list[Sequence[Array]],
    varying: Sequence[int],
    vectorized: bool,
    tensors: list[Tensor],
    device: Device,
) -> list[Tensor]:
    def call(example: Sequence[Tensor]) -> list[Tensor]:
        given = dict(zip(varying, example, strict=True))
        return trial.call([given.get(i, x) for i, x in enumerate(tensors)], device)

    columns = [
        [tensors[i], *(dense(each[i].astype(tensors[i].dtype.dtype), device) for each in others)]
        for i in varying
    ]
    with scope.Changed(device=device):
        if not vectorized:
            rows = map(call, zip(*columns, strict=True))
            return [
                raw_ops.Pack(*column).to(column[0].device) for column in zip(*rows, strict=True)
            ]
        outputs: list[Tensor] = vectorized_map(
            call, [raw_ops.Pack(*column) for column in columns], warn=False
        )
        return outputs


def batching(trial: Trial) -> None:
    """`vectorized_map` agrees with a loop, whether all the inputs are batched or just one."""
    others, everything = _other_examples(trial), range(len(trial.sample.inputs))
    choices = [list(everything), *([i] for i in everything if len(everything) > 1)]
    for varying in choices if everything else ():
        compute = partial(_mapped, trial, others, varying)
        reference = trial.reference(partial(compute, False), steps=2)
        got = trial.attempt(partial(compute, True, trial.inputs(), trial.device))
        try:
            trial.judge(got, reference)
        except ConformanceError as error:
            names = ", ".join(dict.fromkeys(map(trial.op.input_name, varying)))
            raise ConformanceError(
                f"under vectorized_map over {names}, compared with a loop, {error}"
            ) from error


def wants_batching(op: Op, device: Device, dtype: DType, variant: Variant) -> bool:
    """Random and data-dependent ops always run in a loop."""
    loops = op.data_dependent or not op.inputs or "random" in op.traits
    return variant is PLAIN and dtype is usual_dtype(op) and not loops

"""Explains a failure: the kernel of a decomposition that is at fault, and the likely cause."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from plugrad._conformance import arithmetic, declared
from plugrad._conformance.trial import CRASHES, ConformanceError, Trial, UncheckedError, read
from plugrad._conformance.variants import PLAIN
from plugrad_core.engine import dispatch, execution, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.extend import DType, Precision, Sample, Tensor, dtypes


class _Follower(scope.Interpreter):
    """Judges each kernel on the very inputs that it gets, until one differs from the CPU."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self.kernels: set[str] = set()
        self.culprit = ""

    def _process(self, plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if _is_decomposed(plan):
            return plan.decompose(inputs, (self,))
        self.kernels.add(plan.op.name)
        if not self.culprit:
            self._judge(plan, inputs)
        return dispatch.proceed(plan, inputs)

    def _judge(self, plan: Plan, inputs: Sequence[Tensor]) -> None:
        sample = Sample(*map(read, inputs), **plan.attrs)
        # Intermediate values need not be valid, so an error that the CPU raises too is right.
        variant = replace(self._trial.variant, valid=False)
        step = Trial(plan.op, self._trial.device, variant, sample)
        try:
            reference = step.reference(step.call)
            step.judge(step.attempt(lambda: step.call(list(inputs), step.device)), reference)
        except UncheckedError:
            pass
        except ConformanceError as error:
            self.culprit = f" The first that differs is {plan.op.name}({sample}): {error}"


def _is_decomposed(plan: Plan) -> bool:
    """A kernel may decline a call, so a plan that has run knows best."""
    routes = execution.routes_of(plan)
    return (plan.route or (routes[0].kind if routes else "")) == "decomposed"


def diagnosis(trial: Trial) -> str:
    """A line for the failure of an op that the device decomposes, and else nothing."""
    follower = _Follower(trial)
    with suppress(*CRASHES), scope.Changed(device=trial.device):  # The failure may be an error.
        inputs = trial.inputs()
        plan = dispatch.find_plan(trial.op.name, inputs, trial.sample.attrs, trial.device)
        if _is_decomposed(plan):
            plan.decompose(inputs, (follower,))
    if not follower.kernels:
        return ""
    names = ", ".join(sorted(follower.kernels))
    return f"\n  {trial.op.name} is decomposed on {trial.device} into {names}.{follower.culprit}"


def hint(trial: Trial, dtype: DType, check: Callable[[Trial], None]) -> str:
    """A line for an inaccurate result whose cause can be guessed, and else nothing."""
    op = trial.op

    def passes(samples: Sequence[Sample], **changes: Any) -> bool:
        with suppress(*CRASHES):
            for sample in samples:
                check(replace(trial, sample=sample, other=None, **changes))
            return True
        return False

    def is_allowed(precision: Precision) -> bool:
        samples = [trial.sample, *declared.uncuttable(op, precision, [trial.sample])]
        return passes(samples, precision=precision)

    fields = []
    if dtype in (dtypes.float32, dtypes.complex64) and arithmetic.multiplies_matrices(op):
        fields.append("products")
    if "correctly_rounded" in op.traits:
        fields += [field for field, name in declared.OPS.items() if arithmetic.uses(op, name)]
    if remedy := declared.remedy(trial.device, fields, is_allowed):
        return remedy
    if trial.variant.is_long_sum and passes(PLAIN.samples(op, dtype), variant=PLAIN):
        return (
            "\n  Short sums are right and this long one is not, so its accumulator may be too "
            "narrow. Keep each partial sum in float32 or wider, and round it to nearest."
        )
    return ""

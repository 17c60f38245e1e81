"""Follows a failed op through its decomposition, to the kernel that is at fault."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from plugrad._conformance.trial import CRASHES, ConformanceError, Trial, UncheckedError, read
from plugrad_core.engine import dispatch, execution, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.extend import Sample, Tensor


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

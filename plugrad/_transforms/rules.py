"""Whose gradient rule a call has, which decides how far a transform may trust the op's family."""

from plugrad_core.loading import BUILT_IN
from plugrad_core.plan import Plan
from plugrad_core.record import Binding

CUSTOM = "CustomGradient"


def is_own(plan: Plan, binding: Binding) -> bool:
    """Whether the rule is the one that comes with the op's definition."""
    return binding.gradient.plugin == plan.registry.owner(plan.op.name).name


def is_stock(plan: Plan, binding: Binding) -> bool:
    """Whether op and rule are both built in, so that the rule is the true derivative."""
    return plan.registry.owner(plan.op.name).tier == BUILT_IN and is_own(plan, binding)

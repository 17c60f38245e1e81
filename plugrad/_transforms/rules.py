"""Whose gradient rule a call has, which decides how far a transform may trust the op's family."""

from collections.abc import Mapping
from functools import cache

from plugrad_core import caches, registry
from plugrad_core.loading import BUILT_IN
from plugrad_core.ops import Rule
from plugrad_core.plan import Plan
from plugrad_core.record import Binding


def is_own(plan: Plan, binding: Binding) -> bool:
    """Whether the rule is the one that comes with the op's definition."""
    return binding.gradient.plugin == plan.registry.owner(plan.op.name).name


def is_stock(plan: Plan, binding: Binding) -> bool:
    """Whether op and rule are both built in, so that the rule is the true derivative."""
    return plan.registry.owner(plan.op.name).tier == BUILT_IN and is_own(plan, binding)


@cache
def stock_overrides() -> Mapping[str, Rule | None] | None:
    """Overrides that give the built-in ops their own rules back, or None if they all have them.

    The ops with which a transform only moves values about must not change the gradient.
    """
    found = registry.current()
    replaced = {name for info in found.plugins if info.tier != BUILT_IN for name in info.rules}
    return {
        name: info.rules[name]
        for info in found.plugins
        if info.tier == BUILT_IN
        for name in replaced & info.rules.keys() & info.ops.keys()
        if not any(name in other.ops for other in found.plugins if other is not info)
    } or None


caches.on_drop(stock_overrides.cache_clear)

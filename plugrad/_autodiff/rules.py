"""Whose gradient rule a call has, which decides how far a transform may trust the op's family."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from plugrad_core.engine.plan import Plan
from plugrad_core.engine.record import Binding
from plugrad_core.extend import Rule
from plugrad_core.host import registry
from plugrad_core.types import caches
from plugrad_core.types.errors import PlugradError


def is_own(plan: Plan, binding: Binding) -> bool:
    """Whether the rule is the one that comes with the op's definition."""
    return binding.gradient.plugin == plan.owner


def is_exact(plan: Plan, binding: Binding) -> bool:
    """Whether the rule is known to be the true derivative."""
    return "exact" in plan.op.traits and is_own(plan, binding)


@cache
def exact_overrides() -> Mapping[str, Rule | None] | None:
    """Overrides that give the exact ops their own rules back, or None if they all have them.

    The ops with which a transform only moves values about must not change the gradient.
    """
    found, overrides = registry.current(), {}
    for info in found.plugins:
        for name in info.rules.keys() - info.ops.keys():
            with suppress(PlugradError):  # No op has that name, or two do.
                if "exact" in found.op(name).traits and (own := found.own_gradient(name)).plugin:
                    overrides[name] = own.rule
    return overrides or None


caches.on_drop(exact_overrides.cache_clear)

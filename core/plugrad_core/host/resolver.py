"""The engine's `Resolver`: plugins supply its definitions and devices, and may see each call."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from plugrad_core.engine import dispatch, environment, execution, scope
from plugrad_core.engine.plan import Plan
from plugrad_core.host import placement, registry
from plugrad_core.host.hookspecs import hookimpl
from plugrad_core.host.loading import BUILT_IN, manager
from plugrad_core.types import locations
from plugrad_core.types.devices import Device
from plugrad_core.types.dtypes import DType
from plugrad_core.types.errors import FallbackWarning, InvalidArgumentError, UnimplementedError
from plugrad_core.types.ops import Op
from plugrad_core.types.values import Value

definitions = registry.current
find_device, default_device, host = placement.find_device, placement.default_device, placement.host

_warned: set[tuple[str, str, tuple[DType, ...]]] = set()


def intercept(plan: Plan, inputs: Sequence[Any]) -> Sequence[Any]:
    """Run a call through `plugrad_execute`, and check what that gives."""
    active = scope.current()
    try:
        scope.activate(active.replace(interpreters=(), device=plan.device, in_hook=True))
        outputs = manager.hook.plugrad_execute(
            op=plan.op,
            inputs=tuple(inputs),
            attrs=plan.attrs,
            device=plan.device,
            origin=active.backward and active.backward.origin,
        )
        outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
        specs = [y._type.spec if isinstance(y, Value) else type(y) for y in outputs]
        if not plan.accepts(specs):
            impls = manager.hook.plugrad_execute.get_hookimpls()
            names = [impl.plugin_name for impl in impls if impl.plugin is not _builtin]
            plan.check(specs, "plugrad_execute", " or ".join(names))
        outputs = [*map(dispatch.copy, outputs, [type_.device for type_ in plan.outputs])]
    finally:
        scope.activate(active)
    # A plugin may hand back a tensor that exists already, and an output needs an id of its own.
    return [environment.value_class._wrap(y._buffer, y._type) for y in outputs]


class _Execute:
    """The built-in implementation of `plugrad_execute`."""

    @hookimpl(trylast=True)
    def plugrad_execute(
        self, op: Op, inputs: Sequence[Value], attrs: Mapping[str, Any], device: Device
    ) -> Sequence[Value]:
        with scope.Changed(in_hook=False):  # The ops of a decomposition pass the hook too.
            return execution.execute(dispatch.find_plan(op.name, inputs, attrs, device), inputs)


_builtin = _Execute()
manager.register(_builtin, "dispatch")
manager.infos["dispatch"].tier = BUILT_IN


def allow_fallback(plan: Plan) -> None:
    """Follow `PLUGRAD_FALLBACK` for a call that is about to run on the host."""
    policy = os.environ.get("PLUGRAD_FALLBACK") or "warn"
    dtypes = tuple(t.dtype for t in plan.inputs)
    key = (plan.op.name, plan.device.name, dtypes)
    if policy == "allow" or (policy == "warn" and key in _warned):
        return
    if policy not in ("warn", "error"):
        raise InvalidArgumentError(f"PLUGRAD_FALLBACK is warn, allow or error, not {policy!r}.")
    lacking = [t.dtype for t in (*plan.inputs, *plan.outputs) if t.dtype not in plan.device.dtypes]
    why = f"has no {lacking[0]}" if lacking else "has no kernel for it"
    what = f"{plan.op.name}({', '.join(map(str, dtypes))})"
    if policy == "error":
        raise UnimplementedError(
            f"{what} would run on the host, since {plan.device} {why}, and PLUGRAD_FALLBACK is "
            "'error'. Give the op a kernel or a decomposition, or set PLUGRAD_FALLBACK=allow."
        )
    _warned.add(key)
    locations.warn(
        f"{what} runs on the host, since {plan.device} {why}. Set PLUGRAD_FALLBACK=allow to "
        "silence this, or PLUGRAD_FALLBACK=error to forbid it.",
        FallbackWarning,
    )

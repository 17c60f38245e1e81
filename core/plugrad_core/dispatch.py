"""The way of every op: find its plan, pass the interpreters, pass `plugrad_execute`, run.

`unary` and `binary` are the same way with the steps inlined for the common case: no attributes,
no `plugrad_execute` plugin, and at most one tape. They cost one dict lookup over the kernel.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from threading import get_ident
from typing import TYPE_CHECKING, Any

from plugrad_core import caches, conversion, execution, placement, registry, scope, signature
from plugrad_core.devices import Device
from plugrad_core.errors import PlugradError
from plugrad_core.hookspecs import hookimpl
from plugrad_core.identity import next_id, recent_ops
from plugrad_core.loading import BUILT_IN, manager
from plugrad_core.plan import COPY, Plan
from plugrad_core.scope import activate, current
from plugrad_core.tensor import Operand, Tensor, wrap

if TYPE_CHECKING:
    from plugrad_core.ops import Op

_MOST_PLANS = 4096
_plans: dict[tuple[Any, ...], Plan] = {}
_NO_ATTRS: Mapping[str, Any] = {}


def _forget_plans() -> None:
    _plans.clear()
    for shortcuts in list(scope.shortcuts_by_device.values()):
        shortcuts.clear()


caches.on_drop(_forget_plans)


def unary(name: str, x: Any) -> Tensor:
    """Run an op of one input."""
    if type(x) is not Tensor:
        x = x._operand() if isinstance(x, Operand) else conversion.convert(x)
    active = current()
    plan = active.shortcuts.get((name, x._type))
    if plan is None:
        return apply(name, (x,), _NO_ATTRS)  # type: ignore[no-any-return]
    out = Tensor()
    try:
        out._buffer = plan.run(x._buffer)  # type: ignore[misc]
    except Exception as error:
        execution.blame(plan, error)
        raise
    out._type = plan.outputs[0]
    out._id = next_id()
    tape = active.tape
    if tape is not None and tape._thread == get_ident():
        tape._record_unary(plan, x, out)
    elif active.remembers:
        recent_ops.append((out._id, x._id))
    return out


def binary(name: str, x: Any, y: Any) -> Tensor:
    """Run an op of two inputs that share a dtype."""
    if type(x) is not Tensor or type(y) is not Tensor:
        x, y = conversion.operand_pair(name, x, y)
    active = current()
    plan = active.shortcuts.get((name, x._type, y._type))
    if plan is None:
        return apply(name, (x, y), _NO_ATTRS)  # type: ignore[no-any-return]
    out = Tensor()
    try:
        out._buffer = plan.run(x._buffer, y._buffer)  # type: ignore[misc]
    except Exception as error:
        execution.blame(plan, error)
        raise
    out._type = plan.outputs[0]
    out._id = next_id()
    tape = active.tape
    if tape is not None and tape._thread == get_ident():
        tape._record_binary(plan, x, y, out)
    elif active.remembers:
        recent_ops.append((out._id, x._id, y._id))
    return out


def call(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Run an op with Python arguments, as `raw_ops.<name>(*args, **kwargs)`."""
    op = registry.current().op(name)
    if len(args) != len(op.inputs) or op.variadic or "name" in kwargs:
        args, kwargs = signature.bind(op, args, kwargs)
    return apply(name, args, kwargs)


def copy(tensor: Tensor, device: Device) -> Tensor:
    """`tensor` on `device`, or on the host if that lacks its dtype."""
    if tensor._type.device is device or tensor._type.device is (
        device := placement.home(device, tensor.dtype)
    ):
        return tensor
    return apply(COPY, (tensor,), {"device": device.name})  # type: ignore[no-any-return]


def apply(name: str, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    """Run any op. Returns a tensor, or a list if the op's `infer` gives a list."""
    for tensor in inputs:
        if not isinstance(tensor, Tensor):
            op = registry.current().op(name)
            signature.check_count(op, len(inputs))
            inputs = conversion.operands(op, inputs)
            break
    active = current()
    plan = find_plan(name, inputs, attrs, active.device)
    if attrs and plan.is_direct and not active.interpreters:  # As in most of a backward pass.
        try:
            out = wrap(plan.run(*[tensor._buffer for tensor in inputs]), plan.outputs[0])  # type: ignore[misc]
        except Exception as error:
            execution.blame(plan, error)
            raise
        if active.remembers:
            remember(inputs, (out,))
        return out
    if plan.moves:
        inputs = [copy(t, plan.device) if m else t for t, m in zip(inputs, plan.moves, strict=True)]
        plan = find_plan(name, inputs, attrs, active.device)
    outputs = proceed(plan, inputs)
    if not plan.single:
        return list(outputs)
    if not attrs and len(inputs) <= 2 and plan.is_direct:
        _add_shortcut(active, plan)
    return outputs[0]


def _add_shortcut(active: scope.Scope, plan: Plan) -> None:
    found = plan.registry
    if active.shortcuts is not scope.NO_SHORTCUTS and found.is_recorded_whole(plan.op.name):
        _keep(active.shortcuts, (plan.op.name, *plan.inputs), plan, found)


def _keep(cache: dict[Any, Plan], key: Any, plan: Plan, found: registry.Registry) -> None:
    """Another thread may change the plugins, and empty the cache, just before the entry."""
    if found.is_current():
        cache[key] = plan
        if not found.is_current():
            cache.pop(key, None)


def find_plan(
    name: str, inputs: Sequence[Tensor], attrs: Mapping[str, Any], block: Device | None
) -> Plan:
    """The plan for a call, inside a `device` block or outside any."""
    types = [tensor._type for tensor in inputs]
    key: tuple[Any, ...] | None = (name, id(block), *types)
    if attrs:
        try:
            key = (key, *attrs, signature.cache_key(attrs.values()))
        except KeyError:
            signature.check_names(registry.current().op(name), attrs)
            attrs = _frozen(name, attrs)
            try:
                key = (key, *attrs, signature.cache_key(attrs.values()))
            except KeyError:  # An arbitrary object, which a cache must not keep alive.
                key = None
    plan = _plans.get(key) if key else None
    if plan is None:
        found = registry.current()
        op = found.op(name)
        signature.check_names(op, attrs)
        signature.check_count(op, len(types))
        plan = Plan(op, types, attrs, block)
        if key:
            if len(_plans) >= _MOST_PLANS:
                _forget_plans()
            _keep(_plans, key, plan, found)
    return plan


def _frozen(name: str, attrs: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return {key: signature.freeze(value) for key, value in attrs.items()}
    except PlugradError as error:
        error.args = (f"{name}: {error}",)
        raise


def proceed(plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """Hand a call to the innermost active interpreter, or run it if there is none."""
    active = current()
    if not active.interpreters:
        outputs = run(plan, inputs)
        if active.remembers:
            remember(inputs, outputs)
        return outputs
    tape = active.tape
    if tape is not None and plan.run is not None and not plan.registry.hooked:
        # A lone tape and a bare kernel: nothing can dispatch, so the scope can stay as it is.
        return tape._process(plan, inputs, execution.execute)
    try:
        activate(active.below())
        return active.interpreters[-1]._process(plan, inputs)
    finally:
        activate(active)


def remember(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    ids = [tensor._id for tensor in inputs]
    for output in outputs:
        recent_ops.append((output._id, *ids))


def run(plan: Plan, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """Run a call on concrete tensors, through `plugrad_execute` if a plugin implements that."""
    if not plan.registry.hooked or (active := current()).in_hook:
        return execution.execute(plan, inputs)
    try:
        activate(active.replace(interpreters=(), device=plan.device, in_hook=True))
        outputs = manager.hook.plugrad_execute(
            op=plan.op,
            inputs=tuple(inputs),
            attrs=plan.attrs,
            device=plan.device,
            origin=active.backward and active.backward.origin,
        )
        outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
        specs = [out._type.spec if isinstance(out, Tensor) else type(out) for out in outputs]
        if not plan.accepts(specs):
            impls = manager.hook.plugrad_execute.get_hookimpls()
            names = [repr(impl.plugin_name) for impl in impls if impl.plugin is not _builtin]
            plan.check(specs, f"plugrad_execute of plugin {' or '.join(names)}")
        outputs = [
            copy(out, type_.device) for out, type_ in zip(outputs, plan.outputs, strict=True)
        ]
    finally:
        activate(active)
    # A plugin may hand back a tensor that exists already, and an output needs an id of its own.
    return [wrap(output._buffer, output._type) for output in outputs]


class _Execute:
    """The built-in implementation of `plugrad_execute`."""

    @hookimpl(trylast=True)
    def plugrad_execute(
        self, op: Op, inputs: Sequence[Tensor], attrs: Mapping[str, Any], device: Device
    ) -> list[Tensor]:
        with scope.Changed(in_hook=False):  # The ops of a decomposition pass the hook too.
            return execution.execute(find_plan(op.name, inputs, attrs, device), inputs)


_builtin = _Execute()
manager.register(_builtin, "dispatch")
manager.infos["dispatch"].tier = BUILT_IN

"""Runs an op: find its plan, pass the interpreters, pass the resolver's hook, run.

The common case is a direct kernel, no hook, and at most one tape. Its plan is kept in the scope's
`shortcuts`, and it costs one dict lookup over the kernel. `unary` and `binary` are `apply` with
its loops unrolled.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from threading import get_ident
from typing import Any, TypeVar

from plugrad_core.engine import environment, execution, scope
from plugrad_core.engine.environment import Definitions
from plugrad_core.engine.plan import Plan
from plugrad_core.engine.scope import activate, current
from plugrad_core.types import caches, signature
from plugrad_core.types.devices import Device
from plugrad_core.types.errors import PluginError, PlugradError
from plugrad_core.types.identity import FROM_PYTHON, next_id
from plugrad_core.types.signature import quick_key
from plugrad_core.types.values import Source, TensorType, Value

V = TypeVar("V", bound=Value)

_MOST_PLANS = 4096
_plans: dict[tuple[Any, ...], Plan] = {}
_NO_ATTRS: Mapping[str, Any] = {}
_buffer_of = attrgetter("_buffer")


def _forget_plans() -> None:
    _plans.clear()
    for shortcuts in list(scope.shortcuts_by_device.values()):
        shortcuts.clear()


caches.on_drop(_forget_plans)


def unary(name: str, x: Any, attrs: Mapping[str, Any] = _NO_ATTRS) -> Any:
    """Run an op of one input."""
    kind = environment.value_class
    if type(x) is not kind:
        x = x._operand() if isinstance(x, Source) else kind._convert(x)
    active = current()
    plan = active.shortcuts.get((name, quick_key(attrs) if attrs else (), x._type))
    if plan is None or not plan.is_direct:
        return _run(active, plan, name, (x,), attrs)
    out = kind()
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
        environment.on_unrecorded((out._id, x._id))
    return out


def binary(name: str, x: Any, y: Any, attrs: Mapping[str, Any] = _NO_ATTRS) -> Any:
    """Run an op of two inputs that share a dtype."""
    kind = environment.value_class
    if type(x) is not kind or type(y) is not kind:
        x, y = kind._operand_pair(name, x, y)
    active = current()
    plan = active.shortcuts.get((name, quick_key(attrs) if attrs else (), x._type, y._type))
    if plan is None or not plan.is_direct:
        return _run(active, plan, name, (x, y), attrs)
    out = kind()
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
        environment.on_unrecorded((out._id, x._id, y._id))
    return out


def copy(value: V, device: Device) -> V:
    """`value` on `device`, or on the host if that lacks its dtype."""
    if value._type.device is device or value._type.device is (
        device := environment.home(device, value.dtype)
    ):
        return value
    return apply("Copy", (value,), {"device": device.name})  # type: ignore[no-any-return]


def filled(number: int, type_: TensorType) -> Any:
    """A value of zeros or ones, on the active device."""
    scalar = environment.value_class._scalar(number, type_.dtype, type_.device)
    if not type_.shape:
        return scalar._wrap(scalar._buffer, scalar._type, next_id() + FROM_PYTHON)
    return apply("BroadcastTo", (scalar,), {"shape": type_.spec.shape})


def apply(name: str, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    """Run any op. Returns a tensor, or a list if the op's `infer` gives a list."""
    key = [name, quick_key(attrs) if attrs else ()]
    for tensor in inputs:
        if not isinstance(tensor, Value):
            op = environment.resolver.definitions().op(name)
            signature.check_count(op, len(inputs))
            inputs = environment.value_class._operands(op, inputs)
            key[2:] = [tensor._type for tensor in inputs]
            break
        key.append(tensor._type)
    active = current()
    return _run(active, active.shortcuts.get(tuple(key)), name, inputs, attrs)


def _run(
    active: scope.Scope,
    plan: Plan | None,
    name: str,
    inputs: Sequence[Value],
    attrs: Mapping[str, Any],
) -> Any:
    """Run a call by `plan`, which is its shortcut, or the long way if it has none."""
    if plan is None:
        plan = find_plan(name, inputs, attrs, active.device)
        if plan.moves:
            pairs = zip(inputs, plan.moves, strict=True)
            inputs = [copy(tensor, plan.device) if moves else tensor for tensor, moves in pairs]
            plan = find_plan(name, inputs, attrs, active.device)
        outputs = proceed(plan, inputs)
        if plan.run is not None and active.shortcuts is not scope.NO_SHORTCUTS:
            _add_shortcut(active, plan, attrs)
        return outputs[0] if plan.single else list(outputs)
    try:
        # Unpacking the iterator itself would resize a tuple, and so fill CPython's free lists.
        result = plan.run(*[*map(_buffer_of, inputs)])  # type: ignore[misc]
    except Exception as error:
        execution.blame(plan, error)
        raise
    wrap = environment.value_class._wrap
    outputs = [wrap(result, plan.outputs[0])] if plan.single else [*map(wrap, result, plan.outputs)]
    tape = active.tape
    if tape is not None and tape._thread == get_ident():
        tape._record(plan, inputs, outputs)
    elif active.remembers:
        report_unrecorded(inputs, outputs)
    return outputs[0] if plan.single else outputs


def _add_shortcut(active: scope.Scope, plan: Plan, attrs: Mapping[str, Any]) -> None:
    """Let later calls skip the interpreters, unless the tape must see them before they run."""
    found, op = plan.definitions, plan.op
    if found.hooked or op.data_dependent or op.stateful or "holds_graphs" in op.traits:
        return
    # A clash of rules is for the tape to raise. The KeyError is for attributes with no key.
    with suppress(PluginError, KeyError):
        signature.cache_key(attrs.values())
        if found.gradient(op.name).state != "decomposition":
            key = (op.name, quick_key(attrs) if attrs else (), *plan.inputs)
            _keep(active.shortcuts, key, plan, found)


def _keep(cache: dict[Any, Plan], key: Any, plan: Plan, found: Definitions) -> None:
    """Cache `plan`, unless another thread has changed the plugins, even during this call."""
    if found.is_current():
        cache[key] = plan
        if not found.is_current():
            cache.pop(key, None)


def find_plan(
    name: str, inputs: Sequence[Value], attrs: Mapping[str, Any], block: Device | None
) -> Plan:
    """The plan for a call, inside a `device` block or outside any."""
    types = [tensor._type for tensor in inputs]
    key: tuple[Any, ...] | None = (name, id(block), *types)
    if attrs:
        try:
            key = (key, *attrs, signature.cache_key(attrs.values()))
        except KeyError:
            signature.check_names(environment.resolver.definitions().op(name), attrs)
            attrs = _frozen(name, attrs)
            try:
                key = (key, *attrs, signature.cache_key(attrs.values()))
            except KeyError:  # An arbitrary object, which a cache must not keep alive.
                key = None
    plan = _plans.get(key) if key else None
    if plan is None:
        found = environment.resolver.definitions()
        op = found.op(name)
        signature.check_names(op, attrs)
        signature.check_count(op, len(types))
        plan = Plan(op, types, _frozen(name, attrs) if key else attrs, block)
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


def proceed(plan: Plan, inputs: Sequence[V]) -> Sequence[V]:
    """Hand a call to the innermost active interpreter, or run it if there is none."""
    active = current()
    if not active.interpreters:
        hooked = plan.definitions.hooked and not active.in_hook
        outputs = (environment.resolver.intercept if hooked else execution.execute)(plan, inputs)
        if active.remembers:
            report_unrecorded(inputs, outputs)
        return outputs
    tape = active.tape
    if tape is not None and plan.run is not None and not plan.definitions.hooked:
        # A lone tape and a bare kernel: nothing can dispatch, so the scope can stay as it is.
        return tape._process(plan, inputs, execution.execute)
    try:
        activate(active.below())
        return active.interpreters[-1]._process(plan, inputs)
    finally:
        activate(active)


def report_unrecorded(inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
    ids = [value._id for value in inputs]
    for output in outputs:
        environment.on_unrecorded((output._id, *ids))

"""Lists the cases for what is installed, and picks the default selection from them."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.errors import NotFoundError
from plugrad.extend import Device, Op, hookimpl

from .arguments import first_sample, side_for, typical_dtype
from .cases import OP_PASSES, SIZES, Case
from .internals import dispatch, execution, loading, placement, registry
from .work import functions
from .workloads import WORKLOADS

MOST_CASES = 200

_REVISION = 1
"""Raise this when a change to the suite changes what a case measures: it sets old results aside."""


def select(
    devices: Sequence[Device], ops: Collection[str] = (), *, full: bool, also: Collection[str] = ()
) -> list[Case]:
    """The cases of `ops` alone if there are any, else all or the default ones, with `also`'s."""
    found = registry.current()
    if ops:
        return [case for name in ops for case in _op_cases(name, devices, asked_for=True)]
    foreign = {name for info in found.plugins if info.tier != loading.BUILT_IN for name in info.ops}
    names = found.op_names() if full else sorted(foreign | _common_ops())
    cases = [case for name in names for case in _op_cases(name, devices, name in foreign)]
    cases += [case for device in devices for case in _other_cases(device.name, full)]
    cases = cases if full else _within_budget(cases)
    extra = [case for name in found.op_names() if name in also for case in _op_cases(name, devices)]
    return list(dict.fromkeys(cases + extra))


def select_for_plugin(plugin: str, *, full: bool) -> list[Case]:
    """A plugin's ops, rules and kernels on every device, and the suite on the plugin's devices."""
    found, devices = registry.current(), placement.all_devices()
    info = next((info for info in found.plugins if info.name == plugin), None)
    if info is None:
        raise NotFoundError(
            f"No plugin called {plugin!r} is loaded. `plugrad plugins` lists their names, and says "
            "why any was left out."
        )
    own = [device for device in devices if device.backend in info.backends]
    others = [device for device in devices if device.backend not in info.backends]
    cases = select(own, full=full) if own else []
    for name in found.op_names():
        if name in info.ops or name in info.rules:
            cases += _op_cases(name, devices, asked_for=True)
        else:
            served = [d for d in others if (r := _route(name, d)) and r.plugin == plugin]
            cases += _op_cases(name, served) if served else []
    return list(dict.fromkeys(cases))


def version(case: Case) -> str:
    """asv compares two results only if their versions are equal, so this describes the work."""
    work = f"{_REVISION} {case.work.name} {describe(case)}"
    return hashlib.sha256(work.encode()).hexdigest()[:16]


def describe(case: Case) -> str:
    """An op's arguments, or nothing for other cases and for an op that cannot say."""
    if case.phase not in OP_PASSES:
        return ""
    try:
        op = registry.current().op(case.subject)
        sample, side = first_sample(op, case.dtype, "small"), side_for(op, case.dtype, case.size)
    except Exception:  # The benchmark will meet the same error, and report it.
        return ""
    larger = f", drawn with sides of {side}" if case.size == "large" else ""
    return f"{op.name}({sample}){larger}"


def _op_cases(name: str, devices: Sequence[Device], asked_for: bool = False) -> list[Case]:
    """An op that has no samples is left out, unless it was asked for: then its case says why."""
    found = registry.current()
    try:
        op = found.op(name)
        dtype = typical_dtype(op)
        sample = first_sample(op, dtype, "small")
        has_gradient = found.gradient(name).state in ("rule", "decomposition")
    except Exception:  # One broken op must fail its own benchmark, and leave the rest alone.
        return [Case(device.name, name, "forward", "small") for device in devices]
    if sample is None:
        return [Case(d.name, name, "forward", "small", dtype) for d in devices[:1] if asked_for]
    has_gradient &= any(pg.as_dtype(x.dtype).is_floating for x in sample.inputs)
    cases = []
    for device in devices:
        on_host = (route := _route(name, device)) is not None and route.kind == "host"
        for size, phase in product(SIZES[::-1], OP_PASSES[: 1 + has_gradient]):
            cases.append(Case(device.name, name, phase, size, dtype, on_host=on_host))
    return cases


def _route(name: str, device: Device) -> Any:
    """How `device` would run an op. No kernel runs, since a crash would end the listing."""
    try:
        op = registry.current().op(name)
        sample = first_sample(op, typical_dtype(op), "small")
        if sample is None:
            return None
        dtypes = tuple(pg.as_dtype(x.dtype) for x in sample.inputs)
        return next(execution.routes(op, device, dtypes), None)
    except Exception:
        return None


def _other_cases(device: str, full: bool) -> Iterator[Case]:
    yield Case(device, "overhead", "dispatch", "small")
    yield Case(device, "overhead", "tape", "small")
    yield Case(device, "startup", "import", "small", measure="timeraw")
    for phase, size in product(("upload", "download"), SIZES if full else ["large"]):
        yield Case(device, "transfer", phase, size)
    modes = ("eager", "function") if hasattr(pg, "function") else ("eager",)
    for mode, (subject, size) in product(modes, WORKLOADS):
        if full or subject != "gelu":
            yield Case(device, subject, mode, size)
        if full or (mode, subject, size) == (modes[-1], "mlp", "small"):
            yield Case(device, subject, f"{mode}_first_call", size)
        if size == "large" and (full or (mode, subject) == ("eager", "mlp")):
            yield Case(device, subject, mode, size, measure="peakmem")


def _within_budget(cases: list[Case]) -> list[Case]:
    """Drops small cases first, then backward ones. Every op and every device keeps a case."""
    first_of_op = {case.subject: case for case in reversed(cases)}
    first_of_device = {case.device: case for case in reversed(cases)}
    needed = {*first_of_op.values(), *first_of_device.values()}

    def rank(case: Case) -> tuple[bool, ...]:
        is_op = case.phase in OP_PASSES
        return case not in needed, is_op and case.size == "small", case.phase == "backward", is_op

    kept = set(sorted(cases, key=rank)[: max(MOST_CASES, len(needed))])
    return [case for case in cases if case in kept]


class _DryRun:
    """Notes each op's name, and answers with zeros in place of running its kernel."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    @hookimpl(tryfirst=True)
    def plugrad_execute(
        self, op: Op, inputs: Sequence[pg.Tensor], attrs: Mapping[str, Any], device: Device
    ) -> list[pg.Tensor]:
        self.names.add(op.name)
        outputs = dispatch.find_plan(op.name, inputs, attrs, device).outputs
        return [pg.constant(np.zeros(out.spec.shape, out.dtype.dtype)) for out in outputs]


def _common_ops() -> set[str]:
    """The ops that the small workloads are made of."""
    manager, dry_run = pg.extend.plugin_manager(), _DryRun()
    manager.register(dry_run)
    try:
        with pg.device("cpu"):
            for loss, *arrays in (make() for key, make in WORKLOADS.items() if "small" in key):
                parameters, data = ([pg.constant(x) for x in group] for group in arrays)
                loss(functions(), parameters, data)
    finally:
        manager.unregister(dry_run)
    return dry_run.names

"""Lists the cases for what is installed, and picks the default selection from them."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice, product
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.errors import NotFoundError
from plugrad.extend import PRIMITIVES, Device, Op, Sample, hookimpl

from .arguments import model_sizes, sample_at, side_for, typical_dtype
from .calls import stable_repr
from .cases import OP_PASSES, SIZES, Case
from .internals import dispatch, execution, loading, placement, registry
from .work import STEPS, functions
from .workloads import WORKLOADS

MOST_CASES = 200
"""Of ops and workloads in the default selection."""
MOST_KERNELS = 250
"""A device with no more kernels than this, counted in each dtype, has all in the default."""

_LAYERS = ("Attention", "BatchNorm", "Conv2D", "LayerNorm", "MatMul", "MaxPool", "Softmax")
_COMMON_STEPS = ("chain", "mlp", "transformer", "resnet", "lstm")

_REVISION = 1
"""Raise this when a change to the suite changes what a case measures: it sets old results aside."""


def select(
    devices: Sequence[Device],
    ops: Collection[str] = (),
    *,
    full: bool,
    also: Collection[str] = (),
    dtypes: Sequence[str] = (),
) -> list[Case]:
    """The cases of `ops` alone if there are any, else all or the default ones, with `also`'s.

    With `dtypes`, each case is in each of those that its device and its op take.
    """
    found = registry.current()
    if ops:
        every = [d.name for device in devices for d in device.dtypes if full]
        chosen = dtypes or [*dict.fromkeys(every)]
        return [case for name in ops for case in _op_cases(name, devices, chosen, asked_for=True)]
    foreign = {name for info in found.plugins if info.tier != loading.BUILT_IN for name in info.ops}
    cases = []
    for name in found.op_names() if full else sorted(foreign | _common_ops()):
        sizes = None if full or name in foreign else SIZES[::-1]
        cases += _op_cases(name, devices, dtypes, sizes, name in foreign)
    cases += [case for device in devices for case in _other_cases(device, dtypes, full)]
    cases = cases if full else _within_budget(cases)
    for name in found.op_names():
        if name in also:
            cases += _op_cases(name, devices, dtypes)
        elif name in _LAYERS:
            cases += _op_cases(name, devices, dtypes, [*model_sizes(found.op(name))][:1])
    for device in devices:
        cases += kernel_cases(device, dtypes) if full else _default_kernels(device, dtypes)
    return list(dict.fromkeys(cases))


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
    cases += [case for device in own for case in kernel_cases(device)]
    for name in found.op_names():
        if name in info.ops or name in info.rules:
            cases += _op_cases(name, devices, asked_for=True)
        else:
            served = [d for d in others if (r := _route(name, d)) and r.plugin == plugin]
            cases += _op_cases(name, served) if served else []
    return list(dict.fromkeys(cases))


def kernel_cases(
    device: Device, dtypes: Collection[str] = (), names: Collection[str] | None = None
) -> Iterator[Case]:
    """A forward case for each kernel of the device in each dtype, at the op's first real size."""
    found = registry.current()
    for name, dtype in product(found.op_names(), dtypes or [d.name for d in device.dtypes]):
        op = found.op(name)
        if (names is None or name in names) and _has_kernel(op, device, dtype):
            yield Case(device.name, name, "forward", next(iter(model_sizes(op)), "large"), dtype)


def _has_kernel(op: Op, device: Device, dtype: str) -> bool:
    if op.stateful or "identity" in getattr(op, "traits", ()) or dtype == "string":
        return False
    route = _route(op.name, device, dtype) if pg.as_dtype(dtype) in device.dtypes else None
    return route is not None and route.kind == "native"


def _default_kernels(device: Device, dtypes: Sequence[str]) -> list[Case]:
    """All, if they are few. Else the primitives and plugins' kernels, in the usual precisions."""
    if len(every := [*islice(kernel_cases(device, dtypes), MOST_KERNELS + 1)]) <= MOST_KERNELS:
        return every
    found = registry.current()
    foreign = {info.name for info in found.plugins if info.tier != loading.BUILT_IN}
    added = {n for n in found.op_names() if (r := _route(n, device)) and r.plugin in foreign}
    if dtypes:
        return [*kernel_cases(device, dtypes, {*PRIMITIVES, *added})]
    cases = [*kernel_cases(device, ["float16"], PRIMITIVES)]
    cases += kernel_cases(device, ["float16", "bfloat16"], ["AddV2", "Sum", *_LAYERS])
    for name in sorted({*PRIMITIVES, *added}):
        cases += kernel_cases(device, [typical_dtype(found.op(name))], [name])
    return cases


def version(case: Case, description: str | None = None) -> str:
    """asv compares two results only if their versions are equal, so this describes the work."""
    work = f"{_REVISION} {case.work.name} {describe(case) if description is None else description}"
    return hashlib.sha256(work.encode()).hexdigest()[:16]


def describe(case: Case) -> str:
    """An op's arguments, or nothing for other cases and for an op that cannot say."""
    if case.phase not in OP_PASSES:
        return ""
    try:
        op = registry.current().op(case.subject)
        if case.size not in SIZES:
            return f"{op.name}({stable_repr(sample_at(op, case.dtype, case.size, zeros=True))})"
        sample, side = sample_at(op, case.dtype, "small"), side_for(op, case.dtype, case.size)
    except Exception:  # The benchmark will meet the same error, and report it.
        return ""
    larger = f", drawn with sides of {side}" if case.size == "large" else ""
    return f"{op.name}({stable_repr(sample)}){larger}"


def has_gradient(name: str) -> bool:
    return registry.current().gradient(name).state in ("rule", "decomposition")


def _small_sample(op: Op, dtype: str) -> Sample | None:
    """None also if the dtype makes no difference to it, unless that is the typical one."""
    if pg.as_dtype(dtype) not in op.dtypes or (sample := sample_at(op, dtype, "small")) is None:
        return None
    attrs = [value for value in sample.attrs.values() if isinstance(value, pg.DType)]
    has_it = dtype in [*(pg.as_dtype(x.dtype) for x in sample.inputs), *attrs]
    return sample if has_it or dtype == typical_dtype(op) else None


def _op_cases(
    name: str,
    devices: Sequence[Device],
    dtypes: Sequence[str] = (),
    sizes: Sequence[str] | None = None,
    asked_for: bool = False,
) -> list[Case]:
    """An op that has no samples is left out, unless it was asked for: then its case says why."""
    try:
        op = registry.current().op(name)
        samples = {dtype: _small_sample(op, dtype) for dtype in dtypes or [typical_dtype(op)]}
        is_differentiable = has_gradient(name)
    except Exception:  # One broken op must fail its own benchmark, and leave the rest alone.
        return [Case(device.name, name, "forward", "small") for device in devices]
    if asked_for and not dtypes and None in samples.values():
        return [Case(devices[0].name, name, "forward", "small", typical_dtype(op))]
    sizes = (*SIZES[::-1], *model_sizes(op)) if sizes is None else sizes
    cases = []
    for device, (dtype, sample) in product(devices, samples.items()):
        if sample is None or (dtypes and pg.as_dtype(dtype) not in device.dtypes):
            continue
        has_floats = any(pg.as_dtype(x.dtype).is_floating for x in sample.inputs)
        on_host = (route := _route(name, device, dtype)) is not None and route.kind == "host"
        for size, phase in product(sizes, OP_PASSES[: 1 + (is_differentiable and has_floats)]):
            cases.append(Case(device.name, name, phase, size, dtype, on_host=on_host))
    return cases


def _route(name: str, device: Device, dtype: str | None = None) -> Any:
    """How `device` would run an op. No kernel runs, since a crash would end the listing."""
    try:
        op = registry.current().op(name)
        if (sample := _small_sample(op, dtype or typical_dtype(op))) is None:
            return None
        dtypes = tuple(pg.as_dtype(x.dtype) for x in sample.inputs)
        return next(execution.routes(op, device, dtypes), None)
    except Exception:
        return None


def _other_cases(device: Device, dtypes: Sequence[str], full: bool) -> Iterator[Case]:
    if not dtypes:
        yield Case(device.name, "startup", "import", "small", measure="timeraw")
    for dtype in dtypes or ["float32"]:
        if pg.as_dtype(dtype) in device.dtypes and pg.as_dtype(dtype) in pg.extend.FLOATS:
            for subject, phase, size, measure in _workloads(full):
                yield Case(device.name, subject, phase, size, dtype, measure)


def _workloads(full: bool) -> Iterator[tuple[str, str, str, str]]:
    yield "overhead", "dispatch", "small", "time"
    yield "overhead", "tape", "small", "time"
    for phase, size in product(("upload", "download"), SIZES if full else ["large"]):
        yield "transfer", phase, size, "time"
    modes = ("eager", "function") if hasattr(pg, "function") else ("eager",)
    for mode, (subject, size) in product(modes, STEPS):
        if full or subject in _COMMON_STEPS:
            yield subject, mode, size, "time"
        if full or (mode, subject, size) == (modes[-1], "mlp", "small"):
            yield subject, f"{mode}_first_call", size, "time"
        if size == "large" and (full or (mode, subject) == ("eager", "mlp")):
            yield subject, mode, size, "peakmem"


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

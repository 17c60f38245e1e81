"""Runs a plan: by the device's kernel, else by the decomposition, else on the host."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from plugrad_core.engine import environment, scope
from plugrad_core.engine.plan import Plan, Route
from plugrad_core.types.devices import Device
from plugrad_core.types.dtypes import DType
from plugrad_core.types.errors import PlugradError, ResourceExhaustedError, UnimplementedError
from plugrad_core.types.locations import name_the_caller
from plugrad_core.types.ops import Op, PreparedKernel
from plugrad_core.types.profiling import Within, outermost
from plugrad_core.types.transfers import move
from plugrad_core.types.values import Value, tensor_type


def routes(
    op: Op, device: Device, dtypes: tuple[DType, ...], results: Sequence[DType] = ()
) -> Iterator[Route]:
    """The ways to run `op` for `device`, best first."""
    found, host = environment.resolver.definitions(), environment.resolver.host()
    fits = all(dtype in device.dtypes for dtype in (*dtypes, *results))
    if fits:
        for plugin, kernel in found.kernels(op, device, dtypes):
            yield Route("native", device, plugin, kernel)
    if op._decomposes(dtypes) and fits:
        yield Route("decomposed", device, found.plugin_of(op.name), None)
    if device is not host:
        for plugin, kernel in found.kernels(op, host, dtypes):
            yield Route("host", host, plugin, kernel)
    if op._decomposes(dtypes) and not fits:
        yield Route("decomposed", device, found.plugin_of(op.name), None)


def routes_of(plan: Plan) -> list[Route]:
    if plan.routes is None:
        dtypes, results = ([t.dtype for t in types] for types in (plan.inputs, plan.outputs))
        plan.routes = list(routes(plan.op, plan.device, tuple(dtypes), results))
    return plan.routes


def execute(plan: Plan, inputs: Sequence[Value], is_timed: bool = False) -> Sequence[Any]:
    """The outputs of a call on concrete values."""
    if (profiler := scope.current().profiler) is not None and not is_timed:
        return profiler.op(plan, execute, plan, inputs, True)  # type: ignore[no-any-return]
    buffers, wrap = [value._buffer for value in inputs], environment.value_class._wrap
    try:
        result = run_checked(plan, *buffers) if plan.run is None else plan.run(*buffers)
    except Exception as error:
        blame(plan, error)
        raise
    if plan.single and not plan.op.data_dependent:
        return [wrap(result, plan.outputs[0])]
    results = [result] if plan.single else result
    if not plan.op.data_dependent:
        return list(map(wrap, results, plan.outputs))
    return [
        wrap(buffer, tensor_type(*type_.device.describe(buffer), type_.device))
        for buffer, type_ in zip(results, plan.outputs, strict=True)
    ]


def blame(plan: Plan, error: Exception, within: Within = ()) -> None:
    """Say which op and plugin an error came from. Others' errors keep their type."""
    where = f"{plan.op.name}({', '.join(str(t.spec) for t in plan.inputs)}) on {plan.device}"
    if isinstance(error, MemoryError) and not isinstance(error, PlugradError):
        raise ResourceExhaustedError(
            f"{where} ran out of memory: {error}. Free tensors or tapes, or use smaller ones."
        ) from error
    # An op that waits for its device may raise the deferred error of any other.
    may_wait = plan.op.data_dependent or plan.op.stateful or "moves" in plan.op.traits
    if plan.route == "native" and isinstance(error, PlugradError) and not may_wait:
        name_the_caller(error, plan.op.name, outermost(within or scope.current().decomposing))
    if plan.plugin:
        error.add_note(f"Raised in {where} ({plan.route}, from plugin {plan.plugin!r}).")


def run_checked(plan: Plan, *buffers: Any) -> Any:
    """Try each route in turn, and check what it gives.

    A direct kernel that comes first becomes `plan.run`, which later calls use directly.
    """
    first = True
    for index, route in enumerate(routes_of(plan)):
        plan.route, plan.plugin = route.kind, route.plugin
        if route.kernel is None:
            outputs = plan.decompose(
                [*map(environment.value_class._wrap, buffers, plan.inputs)], ()
            )
            return outputs[0]._buffer if plan.single else [output._buffer for output in outputs]
        if route.kind == "host" and not plan.op.on_host:
            plan.plugin = ""  # What is raised here is not the kernel's doing.
            environment.resolver.allow_fallback(plan)
            plan.plugin = route.plugin
        if index not in plan.kernels:
            plan.kernels[index] = (
                route.kernel.prepare(plan.call(route.device))
                if isinstance(route.kernel, PreparedKernel)
                else partial(route.kernel, **plan.attrs)
            )
        kernel = plan.kernels[index]
        if kernel is NotImplemented:
            continue
        moved = [move(b, t.device, route.device) for b, t in zip(buffers, plan.inputs, strict=True)]
        result = route.device.launch(kernel, moved)
        if result is NotImplemented:
            first = False
            continue
        results = _checked(plan, route, result)
        stays = all(t.device is route.device for t in (*plan.inputs, *plan.outputs))
        bare = plan.single is not (type(result) in (list, tuple))
        direct = isinstance(route.kernel, PreparedKernel) and route.kernel.direct
        if direct and first and stays and bare and route.kind == "native":
            plan.run = kernel
            plan.is_direct = plan.single and not (plan.definitions.hooked or plan.op.data_dependent)
        moved = [
            move(b, route.device, t.device) for b, t in zip(results, plan.outputs, strict=True)
        ]
        return moved[0] if plan.single else moved
    plan.route = plan.plugin = ""
    raise UnimplementedError(
        f"{plan.op.name} of plugin {plan.owner!r} cannot run on "
        f"{plan.device} for ({', '.join(str(t.spec) for t in plan.inputs)}): no kernel takes the "
        "call, and it has no decomposition. Register a kernel for it."
    )


def _checked(plan: Plan, route: Route, result: Any) -> list[Any]:
    # A subclass of tuple may well be a device's buffer.
    results = list(result) if type(result) in (list, tuple) else [result]
    specs: list[object] = []
    for buffer in results:
        try:
            if isinstance(buffer, Value):
                raise TypeError
            specs.append(route.device.describe(buffer))
        except (AttributeError, TypeError):
            of = f" of {buffer.dtype}" if hasattr(buffer, "dtype") else ""
            specs.append(f"a {type(buffer).__name__}{of}, which is no buffer of that device")
    plan.check(specs, "The kernel", route.plugin)
    return results

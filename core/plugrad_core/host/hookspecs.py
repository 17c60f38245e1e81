"""The hooks of plugin API 1. An implementation may leave out arguments that it does not use."""

# mypy: disable-error-code="empty-body"
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pluggy

from plugrad_core.engine.record import Record
from plugrad_core.types.devices import Backend, Device
from plugrad_core.types.dtypes import DType
from plugrad_core.types.ops import Kernel, Op, Rule
from plugrad_core.types.regions import Compiler, Region
from plugrad_core.types.values import Value

API_VERSION = 1

hookspec = pluggy.HookspecMarker("plugrad")
hookimpl = pluggy.HookimplMarker("plugrad")


@hookspec
def plugrad_ops() -> Iterable[Op]:
    """The ops that this plugin defines."""


@hookspec
def plugrad_gradients() -> Mapping[str, Rule | Callable[..., Any]]:
    """Gradient rules by op name, for this plugin's ops or anyone's.

    A rule is `rule(op, *upstream)`, with one upstream gradient for each output. It returns one
    gradient, or None, for each input.
    """


@hookspec
def plugrad_non_differentiable() -> Iterable[str]:
    """The names of ops whose gradient is None. A rule and this marker share one slot."""


@hookspec
def plugrad_backends() -> Iterable[Backend]:
    """The backends that this plugin supplies. Import no device library here."""


@hookspec(firstresult=True)
def plugrad_kernel(op: Op, device: Device, dtypes: tuple[DType, ...]) -> Kernel | None:
    """A kernel for `op` on `device` with inputs of `dtypes`, or None. The answer is cached.

    A kernel is `kernel(*buffers, **attrs)` or a `PreparedKernel`. It returns a buffer, or a list
    of them for several outputs. It may return a view, never writes to an input, and may decline
    a call by returning `NotImplemented`.
    """


@hookspec(firstresult=True)
def plugrad_execute(
    op: Op,
    inputs: Sequence[Value],
    attrs: Mapping[str, Any],
    device: Device,
    origin: Record | None,
) -> Sequence[Value] | None:
    """The outputs of one call, as a list, or None to leave it to the next implementation.

    Wrappers are welcome. `origin` is the forward record on whose behalf a backward op runs. Ops
    that an implementation runs itself are not recorded and do not come back to this hook.
    """


@hookspec(firstresult=True)
def plugrad_compile(region: Region, device: Device) -> Callable[..., Sequence[Any]] | None:
    """One kernel for a run of ops under `function`, or None. Provisional: outside plugin API 1.

    It is first offered each whole run of built-in ops on a device. If all decline, it is offered
    the run's stretches of elementwise ops. What is left goes to the device's `plugrad_compiler`.
    The answer is kept with the trace.
    """


@hookspec(firstresult=True)
def plugrad_compiler(device: Device) -> Compiler | None:
    """The compiler of `device`, or None. Provisional: outside plugin API 1.

    It is a `KernelCompiler` or a `GraphCompiler`, the same one each time.
    It says which calls it takes, and is given each longest run of those: under `function`, and
    for a large eager call of an op that has only a formula.
    """

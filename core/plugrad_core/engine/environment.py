"""What the engine is handed: a resolver, which knows ops and devices by name, and a value class."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from plugrad_core.types.devices import Device
    from plugrad_core.types.dtypes import DType
    from plugrad_core.types.ops import Gradient, Kernel, Op
    from plugrad_core.types.values import Value

Edge = tuple[int, ...]
"""The id of an op's output, and then those of its inputs."""


class Definitions(Protocol):
    """The ops, rules and kernels of one moment. A plan keeps those that it was made from."""

    hooked: bool
    """Every call must pass `Resolver.intercept`."""

    def is_current(self) -> bool: ...
    def op(self, name: str) -> Op: ...
    def plugin_of(self, name: str) -> str: ...
    def gradient(self, name: str) -> Gradient: ...
    def kernels(
        self, op: Op, device: Device, dtypes: tuple[DType, ...]
    ) -> Sequence[tuple[str, Kernel]]:
        """Each kernel for a call with the name of its plugin, best first."""


class Resolver(Protocol):
    def definitions(self) -> Definitions: ...
    def find_device(self, name: str) -> Device: ...
    def default_device(self) -> Device: ...
    def host(self) -> Device: ...

    def intercept(self, plan: Any, inputs: Sequence[Any]) -> Sequence[Any]:
        """The outputs of a call, while the definitions are `hooked`."""

    def allow_fallback(self, plan: Any) -> None:
        """A call is about to run on the host in place of its device. This may warn or raise."""


class Compiled(Protocol):
    """Runs the several ops of a large call as one. Each method may give None, to decline."""

    def run(self, plan: Any, inputs: Sequence[Any]) -> list[Any] | None:
        """The outputs of the op's decomposition."""

    def gradients(self, record: Any, upstream: Any) -> Sequence[Any] | None:
        """The results of the op's rule."""


ignore: Callable[[Edge], None] = deque[Edge](maxlen=0).append

resolver: Resolver
value_class: type[Value]
on_unrecorded = ignore
compiled: Callable[[], Compiled] | None = None


def install(
    names: Resolver, values: type[Value], observer: Callable[[Edge], None] = ignore
) -> None:
    """Call this once, before the first op. `observer` hears of each op that no tape sees."""
    global resolver, value_class, on_unrecorded
    resolver, value_class, on_unrecorded = names, values, observer


def home(device: Device, dtype: DType) -> Device:
    """Where a value meant for `device` lives: on the host if the device lacks its dtype."""
    return device if dtype in device.dtypes else resolver.host()

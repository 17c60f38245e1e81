"""`KernelCompiler`: the compiler as a device's plugin sees it.

Plugins import this at every start, so the compiler itself is imported only when an op needs it.
"""

from __future__ import annotations

import sys
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from plugrad_core.extend import (
    Call,
    Compiler,
    CompilerKernel,
    Device,
    DType,
    Op,
    PreparedKernel,
    Region,
    errors,
)
from plugrad_devices.compiler.affine import Layout, Shape, row_major
from plugrad_devices.compiler.dialect import Dialect, KernelSource

if TYPE_CHECKING:
    from plugrad_devices.compiler.queues import Queue


class KernelCompiler(Compiler):
    """Subclass it to have plugrad write a device's kernels, in a C-like `dialect`.

        class MyCompiler(KernelCompiler):
            def build(self, source): ...
            def allocate(self, shape, dtype): ...
            def launch(self, kernel, groups, buffers): ...

        plugin.add_compiler("mydevice", lambda device: MyCompiler(device, DIALECT))

    It gives the primitives, convolutions, pooling and each op that has an `expression`, and fuses
    them under `function`. This is provisional.
    """

    target_groups = 1 << 16
    """About how many groups a large launch has. For a CPU, a few for each core are best."""
    parallel_builds = 1
    """How many threads may call `build` at once, for the kernels of one graph."""
    defers_errors = False
    """Whether the device calls `raise_deferred`. If not, each op that can fail is waited for."""
    replaces_kernels = False

    def __init__(self, device: Device, dialect: Dialect) -> None:
        if not isinstance(dialect, Dialect):
            raise errors.ArgumentTypeError(f"dialect must be a Dialect, not {dialect!r:.80}.")
        if not dialect.group:
            raise errors.InvalidArgumentError(
                "The Dialect must spell `group`, by which a kernel knows its part of the work."
            )
        super().__init__(device)
        self.dialect = dialect
        self._kernel = CompilerKernel(lambda call: self._queue.for_call(call), direct=True)

    @abstractmethod
    def build(self, source: KernelSource) -> Any:
        """A built kernel, for `launch`. Each source is asked for once in a process.

        Raise `DeviceError` if it does not build. Return None if it cannot have `source.threads`
        threads, and it is written again for fewer.
        """

    @abstractmethod
    def allocate(self, shape: Shape, dtype: DType) -> Any:
        """A new buffer in row-major order, for a kernel to fill. It may have no elements."""

    @abstractmethod
    def launch(self, kernel: Any, groups: int, buffers: Sequence[Any]) -> None:
        """Run or queue `groups` groups of a kernel, after all that was launched before.

        The groups are independent. A buffer may be dropped as soon as this returns.
        """

    def layout(self, buffer: Any) -> Layout:
        """The offset and the tuple of strides, in elements, from the pointer that `launch` passes.

        Override it if buffers may be views.
        """
        return 0, row_major(self.device.describe(buffer).shape)

    def view(self, buffer: Any, shape: Shape, layout: Layout) -> Any:
        """Another buffer on the same memory, which it keeps alive.

        Override it and `layout` to make slices, transposes, reshapes and broadcasts free.
        Otherwise kernels copy the elements.
        """
        raise NotImplementedError

    def contiguous(self, buffer: Any) -> Any:
        """`buffer` if its elements are in row-major order from offset 0, and else such a copy."""
        return self._queue.contiguous(buffer)

    def check_indices(self, indices: Any, size: int, op: str = "Gather") -> Any:
        """A contiguous copy of `indices` for a kernel of your own, with 0 for any not in range.

        Such an index raises `OutOfRangeError`, as it does in `op`: Gather or ScatterAddRows.
        """
        return self._queue.check_indices(indices, size, op)

    def raise_deferred(self) -> None:
        """Raise what kernels have reported, if anything. It waits only if one of them could fail.

        With `defers_errors`, the device's `download` and `synchronize` must call it.
        """
        if "_queue" in vars(self):
            self._queue.faults.report()

    def cached(self, make: Callable[[], bytes], *key: str) -> bytes:
        """`make()`, kept on disk with plugrad's builds. `key` is all that it depends on.

        That is the source, the options and the compiler's version. The device's `hardware` and
        `driver`, and the host's processor, are added.
        """
        from plugrad_devices import build_cache

        device = self.device
        machine = device.hardware, device.driver, sys.platform, build_cache.processor()
        entry = build_cache.Entry(device.backend, *key, *machine)
        if (content := entry.read()) is None:
            if not isinstance(content := make(), bytes):
                raise errors.ArgumentTypeError(f"`make` must return bytes, not {content!r:.60}.")
            entry.write(content)
        return content

    def takes(self, call: Call) -> bool:
        """Whether `function` may fuse this call. Override it to leave some to their kernels."""
        return self._queue.takes(call)

    def compile(self, region: Region) -> Callable[..., Sequence[Any]] | None:
        """The kernel of a run of calls that it takes. None, with a warning, if a build fails."""
        return self._queue.for_region(region)

    def kernel(self, op: Op) -> PreparedKernel | None:
        """The kernel for eager calls of `op`, if it can write one."""
        return self._kernel if self._queue.serves(op) else None

    def _from_expression(self, call: Call, expression: str) -> Any:
        return self._queue.for_call(call, expression)

    @cached_property
    def _queue(self) -> Queue:
        from plugrad_devices.compiler.queues import Queue

        has_views = type(self).view is not KernelCompiler.view
        # There must be one, whichever threads ask.
        queue: Queue = vars(self).setdefault("_queue", Queue(self, has_views))
        return queue

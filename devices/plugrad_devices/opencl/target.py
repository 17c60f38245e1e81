"""What the compiler needs of an OpenCL device."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from plugrad_core.extend import Device, DType, Spec
from plugrad_devices.compiler.affine import row_major
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.compiler.queues import Kernel, QueuedCompiler
from plugrad_devices.compiler.schedule import Launch
from plugrad_devices.memo import Memo
from plugrad_devices.opencl.buffers import Buffer, Shape
from plugrad_devices.opencl.runtime import Runtime


class Target:
    """See `queues.Target`."""

    layout_of: Any = attrgetter("_layout")

    def __init__(self, device: Device, runtime: Runtime) -> None:
        self._runtime = runtime
        self.compiler = QueuedCompiler(device, self, runtime.dialect)
        self.most_groups = 1 << 16 if runtime.tiled else runtime.most_items
        self._copiers = Memo[Spec, Kernel](
            lambda spec: self.compiler.kernel(lambda _, x: x, [spec], spec)
        )

    def in_dialect(self, prepare: Callable[[Dialect], Kernel]) -> Kernel:
        return self._runtime.in_groups_that_fit(prepare)

    def load(
        self, source: str, launch: Launch, groups: int, dialect: Dialect, numbers: Any
    ) -> Kernel:
        own = not any(task.function.origins for task, _ in launch.tasks)
        kernel = self._runtime.compiler.kernel(source, "run", own)
        return self._runtime.launcher(
            kernel, groups, numbers, launch.can_fault, dialect.threads or 1
        )

    def maker(self, shape: Shape, dtype: DType) -> Callable[[], Buffer]:
        return self._runtime.allocator.maker(shape, dtype)

    def upload(self, array: Any) -> Buffer:
        return self._runtime.allocator.holding(array)

    def contiguous(self, buffer: Buffer) -> Buffer:
        if not buffer.offset and (
            buffer.strides == row_major(buffer.shape) or buffer._is_row_major()
        ):
            return buffer
        return self._copiers[Spec(buffer.shape, buffer.dtype)](buffer)  # type: ignore[no-any-return]

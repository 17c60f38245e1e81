"""What the compiler needs of a GPU. Its kernels are called with that GPU current."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from plugrad_core.extend import Call, DType, Region
from plugrad_devices.compiler.affine import Shape
from plugrad_devices.compiler.dialect import Dialect
from plugrad_devices.compiler.queues import Kernel, QueuedCompiler
from plugrad_devices.compiler.regions import Layout
from plugrad_devices.compiler.schedule import Launch
from plugrad_devices.cuda.dialect import CUDA, OPTIONS

if TYPE_CHECKING:
    from plugrad_devices.cuda.device import CudaDevice


class CudaCompiler(QueuedCompiler):
    """Matmuls are left to cuBLAS."""

    def __init__(self, device: CudaDevice) -> None:
        super().__init__(device, _Target(device), CUDA, left=["MatMul"])
        self._call = device._call

    def compile(self, region: Region) -> Kernel | None:
        kernel = super().compile(region)
        return kernel and partial(self._call, kernel)

    def for_call(self, call: Call, text: str | None = None) -> Any:
        kernel = super().for_call(call, text)
        return kernel if kernel is NotImplemented else partial(self._call, kernel)


class _Target:
    """See `queues.Target`."""

    most_groups = 1 << 16

    def __init__(self, device: CudaDevice) -> None:
        self._device = device

    def in_dialect(self, prepare: Callable[[Dialect], Kernel]) -> Kernel:
        return prepare(CUDA)

    def load(
        self, source: str, launch: Launch, groups: int, dialect: Dialect, numbers: Any
    ) -> Kernel:
        kernel = partial(self._device._built(source, "run", OPTIONS), (groups,), (dialect.threads,))

        def with_faults(*buffers: Any) -> None:
            with self._device._faults.record() as record:
                kernel((numbers, *buffers, record))

        return with_faults if launch.can_fault else lambda *buffers: kernel((numbers, *buffers))

    def maker(self, shape: Shape, dtype: DType) -> Callable[[], Any]:
        return partial(self._device._cupy.empty, shape, dtype.dtype)

    def upload(self, array: Any) -> Any:
        return self._device.upload(array)

    def layout_of(self, buffer: Any) -> Layout:
        axes = zip(buffer.strides, buffer.shape, strict=True)
        return 0, tuple([stride // buffer.dtype.itemsize * (size > 1) for stride, size in axes])

    def contiguous(self, buffer: Any) -> Any:
        return self._device.contiguous(buffer)

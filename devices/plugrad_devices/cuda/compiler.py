"""What the compiler needs of a GPU. `CudaDevice.launch` makes that GPU current for its kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from plugrad_core.extend import Call, DType
from plugrad_devices.compiler.affine import Layout, Shape
from plugrad_devices.compiler.dialect import KernelSource
from plugrad_devices.compiler.kernel_compiler import KernelCompiler
from plugrad_devices.cuda.dialect import CUDA, OPTIONS

if TYPE_CHECKING:
    from plugrad_devices.cuda.device import CudaDevice


class CudaCompiler(KernelCompiler):
    """Matmuls are left to cuBLAS."""

    device: CudaDevice
    defers_errors = replaces_kernels = True

    def __init__(self, device: CudaDevice) -> None:
        super().__init__(device, CUDA)

    def takes(self, call: Call) -> bool:
        return call.op.name != "MatMul" and super().takes(call)

    def build(self, source: KernelSource) -> Any:
        return self.device._built(source.text, source.name, OPTIONS), (source.threads,)

    def allocate(self, shape: Shape, dtype: DType) -> Any:
        return self.device._cupy.empty(shape, dtype.dtype)

    def launch(self, kernel: Any, groups: int, buffers: Sequence[Any]) -> None:
        function, threads = kernel
        function((groups,), threads, tuple(buffers))

    def layout(self, buffer: Any) -> Layout:
        axes = zip(buffer.strides, buffer.shape, strict=True)
        return 0, tuple([stride // buffer.dtype.itemsize * (size > 1) for stride, size in axes])

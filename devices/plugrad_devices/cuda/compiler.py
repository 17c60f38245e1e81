"""What the compiler needs of a GPU. `CudaDevice.launch` makes that GPU current for its kernels."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from plugrad_core.extend import Call, DType
from plugrad_devices.compiler.affine import Layout, Shape
from plugrad_devices.compiler.dialect import KernelSource
from plugrad_devices.compiler.kernel_compiler import KernelCompiler
from plugrad_devices.cuda.dialect import CUDA, OPTIONS

if TYPE_CHECKING:
    from plugrad_devices.cuda.device import CudaDevice

_SMALL_PRODUCT = 1 << 20  # Multiplications.


class CudaCompiler(KernelCompiler):
    """It leaves matmuls of floats to cuBLAS, unless they are too small to split a graph for."""

    device: CudaDevice
    defers_errors = replaces_kernels = True
    parallel_builds = min(os.cpu_count() or 1, 16)  # NVRTC runs without the GIL.

    def __init__(self, device: CudaDevice) -> None:
        super().__init__(device, CUDA)

    def takes(self, call: Call) -> bool:
        if call.op.name == "MatMul" and call.outputs[0].dtype.is_floating:
            depth = call.inputs[0].shape[-2 if call.attrs["transpose_a"] else -1]
            if depth * math.prod(call.outputs[0].shape) > _SMALL_PRODUCT:
                return False
        return super().takes(call)

    def build(self, source: KernelSource) -> Any:
        return self.device._built(source.text, source.name, OPTIONS), (source.threads,)

    def allocate(self, shape: Shape, dtype: DType) -> Any:
        buffer = self.device._cupy.empty(shape, dtype.dtype)
        self.device._context.in_use()  # A temporary may be what makes the peak.
        return buffer

    def launch(self, kernel: Any, groups: int, buffers: Sequence[Any]) -> None:
        function, threads = kernel
        function((groups,), threads, tuple(buffers))

    def layout(self, buffer: Any) -> Layout:
        axes = zip(buffer.strides, buffer.shape, strict=True)
        return 0, tuple([stride // buffer.dtype.itemsize * (size > 1) for stride, size in axes])

"""What the compiler needs of an OpenCL device."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from plugrad_core.extend import Call, DType, Op, PreparedKernel
from plugrad_devices.compiler.affine import Layout, Shape, row_major
from plugrad_devices.compiler.dialect import Dialect, KernelSource
from plugrad_devices.compiler.kernel_compiler import KernelCompiler
from plugrad_devices.memo import Memo
from plugrad_devices.opencl.buffers import Buffer

if TYPE_CHECKING:
    from plugrad_devices.opencl.device import OpenClDevice

_GROUPS_PER_CORE = 8  # So that a core that starts late holds the others up only a little.


class OpenClCompiler(KernelCompiler):
    """Making one does not open the device."""

    device: OpenClDevice
    defers_errors = replaces_kernels = True
    layout: Any = attrgetter("_layout")

    def __init__(self, device: OpenClDevice, dialect: Dialect, cores: int) -> None:
        super().__init__(device, dialect)
        if not dialect.threads:
            self.target_groups = _GROUPS_PER_CORE * cores

    def build(self, source: KernelSource) -> Any:
        runtime = self.device._runtime
        kernel = runtime.builder.kernel(source.text, source.name, own=not source.has_plugin_text)
        return runtime.launcher(kernel, source.threads)

    def allocate(self, shape: Shape, dtype: DType) -> Any:
        return self._makers[shape, dtype]()

    def launch(self, kernel: Any, groups: int, buffers: Sequence[Buffer]) -> None:
        kernel(groups, buffers)

    def view(self, buffer: Buffer, shape: Shape, layout: Layout) -> Buffer:
        return buffer._view(shape, layout)

    def kernel(self, op: Op) -> PreparedKernel | None:
        if op.name == "Bitcast":
            return PreparedKernel(self._bitcast, direct=True)
        return super().kernel(op)

    @cached_property
    def _makers(self) -> Memo[tuple[Shape, DType], Any]:
        return Memo(lambda spec: self.device._runtime.allocator.maker(*spec))

    def _bitcast(self, call: Call) -> Any:
        shape, dtype = call.outputs[0]

        def kernel(x: Buffer) -> Buffer:
            view = self.view(self.contiguous(x), shape, (0, row_major(shape)))
            view.dtype = dtype
            return view

        return kernel

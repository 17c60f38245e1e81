"""The CUDA backend. Its library is imported only when its devices are asked for."""

from importlib import import_module
from typing import Any

from plugrad_core.extend import Backend, Device, Op, PreparedKernel, hookimpl


@hookimpl
def plugrad_backends() -> list[Backend]:
    return [Backend("cuda", lambda: import_module(f"{__name__}.discovery").discover())]


@hookimpl
def plugrad_kernel(op: Op, device: Device) -> PreparedKernel | None:
    if device.backend != "cuda":
        return None
    from plugrad_devices.cuda import kernels
    from plugrad_devices.cuda.device import CudaDevice

    # Another plugin may have overridden the backend, with buffers of its own.
    return kernels.kernel_for(op, device) if isinstance(device, CudaDevice) else None


@hookimpl
def plugrad_compiler(device: Device) -> Any:
    if device.backend != "cuda":
        return None
    from plugrad_devices.cuda.device import CudaDevice

    return device._compiler if isinstance(device, CudaDevice) else None

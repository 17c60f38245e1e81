"""The OpenCL backend. Its library is imported only when its devices are asked for."""

from importlib import import_module
from typing import Any

from plugrad_core.extend import Backend, Device, Op, PreparedKernel, hookimpl


@hookimpl
def plugrad_backends() -> list[Backend]:
    return [Backend("opencl", lambda: import_module(f"{__name__}.discovery").discover())]


@hookimpl
def plugrad_kernel(op: Op, device: Device) -> PreparedKernel | None:
    if device.backend != "opencl":
        return None
    from plugrad_devices.opencl import kernels

    return kernels.kernel_for(op, device)


@hookimpl
def plugrad_compiler(device: Device) -> Any:
    if device.backend != "opencl":
        return None
    from plugrad_devices.opencl import kernels

    return kernels.compiler_of(device)

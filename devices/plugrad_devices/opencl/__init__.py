"""The OpenCL backend. Its library is imported only when its devices are asked for."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from plugrad_core.extend import Backend, Device, Op, PreparedKernel, Region, hookimpl


@hookimpl
def plugrad_backends() -> list[Backend]:
    return [Backend("opencl", lambda: import_module(f"{__name__}.discovery").discover())]


@hookimpl
def plugrad_kernel(op: Op, device: Device) -> PreparedKernel | None:
    if device.backend != "opencl":
        return None
    from plugrad_devices.opencl import kernels

    return kernels.kernel_for(op, device)

"""The OpenCL backend. Its library is imported only when its devices are asked for."""

from importlib import import_module
from typing import Any

from plugrad_core.extend import Backend, Device, Op, PreparedKernel, hookimpl


@hookimpl
def plugrad_backends() -> list[Backend]:
    return [Backend("opencl", lambda: import_module(f"{__name__}.discovery").discover())]


@hookimpl
def plugrad_kernel(op: Op, device: Device) -> PreparedKernel | None:
    compiler = plugrad_compiler(device)
    return compiler and compiler.kernel(op)  # type: ignore[no-any-return]


@hookimpl
def plugrad_compiler(device: Device) -> Any:
    if device.backend != "opencl":
        return None
    from plugrad_devices.opencl.device import OpenClDevice

    # Another plugin may have overridden the backend, with buffers of its own.
    return device._compiler if isinstance(device, OpenClDevice) else None

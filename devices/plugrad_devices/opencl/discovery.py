"""Finds the OpenCL devices, or says why there are none."""

from contextlib import suppress

from plugrad_core.extend import Device, errors
from plugrad_devices.opencl import pocl


def discover() -> list[Device]:
    """Every driver's devices, GPUs first."""
    try:
        import pyopencl as cl
    except ImportError as error:
        raise errors.DeviceError(
            f"pyopencl cannot be imported ({error}). Install plugrad with its `opencl` extra."
        ) from error
    from plugrad_devices.opencl.device import OpenClDevice

    found: list[cl.Device] = []
    with pocl.starting(), suppress(cl.Error):  # The loader calls having no driver an error.
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += platform.get_devices()
    found = [each for each in found if each.available and each.compiler_available]
    if not found:
        raise errors.DeviceError(
            "no OpenCL driver offers a device. Install your GPU vendor's driver, or for the CPU "
            "PoCL: `pip install 'pyopencl[pocl]'`, or the system's package pocl-opencl-icd."
        )
    found.sort(key=lambda each: not each.type & cl.device_type.GPU)
    return [OpenClDevice(f"opencl:{index}", each) for index, each in enumerate(found)]

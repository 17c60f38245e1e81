"""Finds the GPUs, or says what is missing."""

import ctypes
import sys
from importlib import import_module

import numpy as np

from plugrad_core.extend import FLOATS, dtypes, errors
from plugrad_devices.cuda.device import INSTALL, CudaDevice

_OLDEST_CUPY = 14  # Older ones promote Python numbers by other rules than NumPy 2.
_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100


def has_driver() -> bool:
    """Far quicker than importing CuPy, which most machines can then skip."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def discover() -> list[CudaDevice]:
    if not has_driver():
        raise errors.DeviceError(
            "there is no NVIDIA driver. On a machine with an NVIDIA GPU, install one, so that "
            f"`nvidia-smi` works (in a container, pass `--gpus all`). Then {INSTALL}."
        )
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        why = "is not installed" if absent else f"does not import ({str(error).strip()})"
        raise errors.DeviceError(f"CuPy {why}. To get it, {INSTALL}.") from error
    if int(cupy.__version__.partition(".")[0]) < _OLDEST_CUPY:
        raise errors.DeviceError(
            f"CuPy {cupy.__version__} is older than {_OLDEST_CUPY}. To upgrade, {INSTALL}."
        )
    runtime = cupy.cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        way_out = {
            _INSUFFICIENT_DRIVER: f"Update the driver, or uninstall CuPy and {INSTALL}",
            _NO_DEVICE: "Check CUDA_VISIBLE_DEVICES, and that `nvidia-smi` lists a GPU",
        }.get(error.status, "Check that `nvidia-smi` works")
        raise errors.DeviceError(f"CUDA does not start ({error}). {way_out}.") from error
    try:
        compiler = cupy.cuda.nvrtc.getVersion()
    except (RuntimeError, ImportError, OSError) as error:
        raise errors.DeviceError(
            f"CuPy finds no NVRTC to build kernels with ({error}). To get it, {INSTALL}."
        ) from error
    held = [dtypes.bool, *dtypes.EVERY_INTEGER, *FLOATS, *dtypes.COMPLEX]
    if compiler < (12, 2) or np.lib.NumpyVersion(np.__version__) < "2.1.2":
        held.remove(dtypes.bfloat16)  # CuPy's own conditions for it.
    major, minor = divmod(runtime.driverGetVersion() // 10, 100)
    driver = f"CUDA {major}.{minor}, CuPy {cupy.__version__}"
    return [CudaDevice(cupy, index, driver, held) for index in range(count)]

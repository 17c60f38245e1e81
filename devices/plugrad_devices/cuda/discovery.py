"""Finds the GPUs, or says what is missing."""

import ctypes
import os
import sys
from importlib import import_module

import numpy as np

from plugrad_core.extend import FLOATS, dtypes, errors
from plugrad_devices.cuda.device import INSTALL, CudaDevice

_OLDEST_CUPY = "14.2.0"  # In 14.0, the sign of NaN is 0, and `add.at` refuses int64.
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
    # CuPy reads this as it is imported. NVRTC then parses CuPy's headers once, not for each kernel.
    os.environ.setdefault("CUPY_NVRTC_USE_PCH", "1")
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        why = "is not installed" if absent else f"does not import ({str(error).strip()})"
        raise errors.DeviceError(f"CuPy {why}. To get it, {INSTALL}.") from error
    if np.lib.NumpyVersion(cupy.__version__) < _OLDEST_CUPY:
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
    # CuPy looks for them before each build, even of a source that includes nothing.
    if import_module("cuda.pathfinder").find_nvidia_header_directory("cudart") is None:
        raise errors.DeviceError(
            f"CuPy finds no CUDA headers to build kernels with. To get them, {INSTALL}. "
            "Or set CUDA_PATH to a CUDA toolkit."
        )
    held = [dtypes.bool, *dtypes.EVERY_INTEGER, *FLOATS, *dtypes.COMPLEX]
    if compiler < (12, 2) or np.lib.NumpyVersion(np.__version__) < "2.1.2":
        held.remove(dtypes.bfloat16)  # CuPy's own conditions for it.
    major, minor = divmod(runtime.driverGetVersion() // 10, 100)
    driver = f"CUDA {major}.{minor}, CuPy {cupy.__version__}"
    return [CudaDevice(cupy, index, driver, held) for index in range(count)]

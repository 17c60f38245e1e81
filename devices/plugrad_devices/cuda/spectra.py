"""Fourier and cosine transforms, through cuFFT."""

from importlib import import_module
from typing import Any

from plugrad_core.extend import Call
from plugrad_devices.arrays import spectra
from plugrad_devices.cuda.device import CudaDevice


def _prepare(device: CudaDevice, call: Call) -> Any:
    transform = device._call(spectra.prepare, device._cupy, import_module("cupyx.scipy.fft"), call)
    if transform is NotImplemented:
        return transform
    # cuFFT wants real inputs aligned as complex ones are, and CuPy hands it a slice as it is.
    pair = 2 * call.inputs[0].dtype.real_dtype.size
    return lambda x: transform(x.copy() if x.data.ptr % pair else device.contiguous(x))


KERNELS = dict.fromkeys(spectra.NAMES, _prepare)

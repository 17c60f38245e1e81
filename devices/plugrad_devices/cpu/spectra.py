"""Fourier and cosine transforms, through SciPy."""

import math
from typing import Any

import numpy as np

from plugrad_core.extend import Call
from plugrad_devices.arrays import spectra
from plugrad_devices.arrays.elementwise import Function
from plugrad_devices.cpu import blocks, threads


def _prepare(call: Call) -> Function:
    from scipy import fft

    transform = spectra.prepare(np, fft, call)

    def on_threads(x: Any) -> Any:
        with fft.set_workers(threads.COUNT):
            return transform(x)

    is_large = math.prod(call.inputs[0].shape) >= blocks.LARGE
    return blocks.whole(on_threads if is_large else transform, call)


KERNELS = dict.fromkeys(spectra.NAMES, _prepare)

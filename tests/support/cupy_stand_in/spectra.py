"""The stand-in's `cupyx.scipy.fft`. What cuFFT may overwrite or leaves undefined becomes NaN."""

import numpy as np
import scipy.fft

from support.cupy_stand_in.arrays import new, operands


def _transformed(function, x, overwrite_x=False, **keywords):
    (host,) = operands(x)
    if not host.size:
        raise ValueError("Invalid number of FFT data points (0) specified.")
    result = function(host, **keywords)
    if overwrite_x:
        host[...] = np.nan
    return new(result)


def fftn(x, *, axes, norm):
    return _transformed(scipy.fft.fftn, x, axes=axes, norm=norm)


def ifftn(x, *, axes, norm, overwrite_x=False):
    return _transformed(scipy.fft.ifftn, x, overwrite_x, axes=axes, norm=norm)


def rfftn(x, *, axes, norm=None):
    if len(axes) > 1 and x.flags.c_contiguous and x.data.ptr % (2 * x.dtype.itemsize):
        raise RuntimeError("CUFFT_INVALID_VALUE")
    return _transformed(scipy.fft.rfftn, x, axes=axes, norm=norm)


def irfft(x, n, *, norm, overwrite_x):
    def strictly(host):
        unpaired = host.imag[..., [0] if n % 2 else [0, -1]].any(axis=-1, keepdims=True)
        return np.where(unpaired, np.nan, scipy.fft.irfft(host, n, norm=norm))

    return _transformed(strictly, x, overwrite_x)


def dct(x, type, *, norm):
    if type in (1, 4):
        raise NotImplementedError("CuPy has types 2 and 3 alone.")
    return _transformed(scipy.fft.dct, x, type=type, norm=norm)


FUNCTIONS = {each.__name__: each for each in (dct, fftn, ifftn, irfft, rfftn)}

"""Fourier and cosine transforms, by `scipy.fft` or `cupyx.scipy.fft`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from plugrad_core.extend import Call
from plugrad_devices.arrays.elementwise import Function


def _axes(call: Call) -> tuple[int, ...]:
    return tuple(range(-call.attrs["rank"], 0))


def _norm(call: Call) -> str:
    return "forward" if call.attrs["adjoint"] else "backward"


def _multiplicities(length: int, dtype: Any) -> Any:
    """How often each frequency in the half spectrum of `length` samples stands in the whole."""
    counts = np.ones(length // 2 + 1, dtype)
    counts[1 : (length + 1) // 2] = 2
    return counts


def _complex(xp: Any, fft: Any, call: Call) -> Function:
    transform = fft.ifftn if call.attrs["inverse"] else fft.fftn
    axes, norm = _axes(call), _norm(call)
    return lambda x: transform(x, axes=axes, norm=norm)


def _real(xp: Any, fft: Any, call: Call) -> Function:
    axes, norm = _axes(call), _norm(call)
    if not call.attrs["adjoint"]:
        return lambda x: fft.rfftn(x, axes=axes)
    counts = xp.array(_multiplicities(call.inputs[0].shape[-1], call.outputs[0].dtype.dtype))

    def run(x: Any) -> Any:
        spectrum = fft.rfftn(x, axes=axes, norm=norm)
        spectrum *= counts
        return spectrum

    return run


def _inverse_real(xp: Any, fft: Any, call: Call) -> Function:
    """One pass makes a copy with the adjoint's weights, which the transforms then overwrite."""
    length, axes, norm = call.attrs["length"], _axes(call)[:-1], _norm(call)
    weights = xp.array(1 / _multiplicities(length, call.inputs[0].dtype.dtype))
    is_adjoint, unpaired = call.attrs["adjoint"], (0,) if length % 2 else (0, -1)

    def run(x: Any) -> Any:
        spectrum = x * weights if is_adjoint else x.copy()
        if axes:
            spectrum = fft.ifftn(spectrum, axes=axes, norm=norm, overwrite_x=True)
        for column in unpaired:  # SciPy ignores these parts, and cuFFT needs them to be zero.
            spectrum.imag[..., column] = 0
        return fft.irfft(spectrum, length, norm=norm, overwrite_x=True)

    return run


def _cosine(xp: Any, fft: Any, call: Call) -> Any:
    type_, norm = call.attrs["type"], "ortho" if call.attrs["orthonormal"] else None
    if xp is not np and type_ in (1, 4):  # CuPy lacks them.
        return NotImplemented
    return lambda x: fft.dct(x, type_, norm=norm)


_KERNELS: dict[str, Callable[[Any, Any, Call], Any]] = {
    "ComplexFFT": _complex,
    "DCT": _cosine,
    "InverseRealFFT": _inverse_real,
    "RealFFT": _real,
}
NAMES = tuple(_KERNELS)


def prepare(xp: Any, fft: Any, call: Call) -> Any:
    """The kernel for an op among `NAMES`, or `NotImplemented`."""
    shape, dtype = call.outputs[0]
    if not math.prod(shape):  # The libraries refuse an empty axis.
        return lambda x: xp.empty(shape, dtype.dtype)
    return _KERNELS[call.op.name](xp, fft, call)

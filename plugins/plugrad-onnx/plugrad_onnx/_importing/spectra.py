"""Fourier transforms. A last axis of 1 holds a real number, and one of 2 a complex one."""

from typing import Any

import numpy as np

import plugrad as pg
from plugrad import Tensor
from plugrad.extend import as_axis
from plugrad_onnx._importing.elementwise import widened
from plugrad_onnx._importing.protos import dtype_of
from plugrad_onnx._importing.shapes import move_axis, padded
from plugrad_onnx._importing.table import op, require, scalar


@op("DFT", static="length axis")
def _dft(x: Tensor, length: Any = None, axis: Any = None, *, inverse: int, onesided: int) -> Any:
    axis = as_axis(-2 if axis is None else scalar(axis), x.ndim)
    require(x.shape[-1] in (1, 2) and axis < x.ndim - 1, f"{x.shape} has no signal on axis {axis}.")
    # These are NumPy's precisions, to whose roundings the standard's tests hold a spectrum's zeros.
    wide = widened(x) if inverse else pg.cast(x, pg.float64)
    parts, size = move_axis(wide, axis, -2), x.shape[axis]
    real = parts[..., 0]
    z = pg.complex(real, parts[..., 1] if x.shape[-1] == 2 else pg.zeros_like(real))
    if inverse and onesided:
        y = pg.signal.irfft(z, [2 * (size - 1) if length is None else scalar(length)])[..., None]
    else:
        length = size if length is None else scalar(length)
        z = padded(z, [*[(0, 0)] * (z.ndim - 1), (0, length - size)])
        z = (pg.signal.ifft if inverse else pg.signal.fft)(z)
        z = z[..., : length // 2 + 1] if onesided else z
        y = pg.stack([pg.math.real(z), pg.math.imag(z)], -1)
    return pg.cast(move_axis(y, -2, axis), x.dtype)


@op("STFT", static="step length", frozen="window")
def _stft(
    x: Tensor, step: Any, window: Tensor | None = None, length: Any = None, *, onesided: int
) -> Any:
    x = x[..., None] if x.ndim == 2 else x
    length = scalar(length) or (x.shape[1] if window is None else len(window))
    frames = pg.signal.frame(x, length, scalar(step), axis=1)
    frames = frames if window is None else frames * window[:, None]
    return _dft(frames, inverse=0, onesided=onesided)


@op("MelWeightMatrix", static="bands length rate low high")
def _mel_weight_matrix(
    bands: Any, length: Any, rate: Any, low: Any, high: Any, *, output_datatype: int
) -> Any:
    bands, length, rate, low, high = map(scalar, (bands, length, rate, low, high))
    first, last = np.log10(1 + np.array([low, high]) / 700)
    mels = np.linspace(first, last, bands + 2, endpoint=False)
    edges = (length + 1) * 700 * (10**mels - 1) // rate
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    width = np.maximum(np.where(bins < peak, peak - left, right - peak), 1)
    weights = np.maximum(1 - abs(bins - peak) / width, 0)
    return pg.cast(pg.constant(weights), dtype_of(output_datatype))

"""Frames of a signal, their windows and spectra, and the mel scale."""

# mypy: disable-error-code="no-any-return"
from collections.abc import Callable
from typing import Any

import numpy as np

from plugrad._api import arrays
from plugrad._api.arguments import as_float, at_least, on_device_of
from plugrad._api.creation import cast
from plugrad._api.spectra import as_signal, crop_or_pad, irfft, rfft
from plugrad_core.extend import Tensor, as_axis, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Operand
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_ops.spectra import PARTS
from plugrad_ops.tensors import move_axis, narrow, reshape

Window = Callable[..., Any]


def _float_dtype(dtype: Any) -> dtypes.DType:
    if not dtypes.as_dtype(dtype).is_floating:
        raise ArgumentTypeError(f"dtype must be a float, not {dtypes.as_dtype(dtype)}.")
    return dtypes.as_dtype(dtype)


def _raised_cosine(window_length: Any, periodic: Any, dtype: Any, mean: float) -> Tensor:
    length = at_least(0, window_length, "window_length")
    period = length if periodic and length % 2 == 0 else length - 1
    cosine = np.cos(2 * np.pi * np.arange(length) / period) if length > 1 else -np.ones(length)
    return conversion.convert(mean - (1 - mean) * cosine, _float_dtype(dtype))


def hann_window(
    window_length: Any, periodic: bool = True, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """A Hann window. One of odd length is symmetric even if `periodic`, as in TensorFlow."""
    return _raised_cosine(window_length, periodic, dtype, 0.5)


def hamming_window(
    window_length: Any, periodic: bool = True, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    """A Hamming window. One of odd length is symmetric even if `periodic`, as in TensorFlow."""
    return _raised_cosine(window_length, periodic, dtype, 0.54)


def frame(
    signal: Any,
    frame_length: Any,
    frame_step: Any,
    pad_end: bool = False,
    pad_value: Any = 0,
    axis: int = -1,
    name: str | None = None,
) -> Tensor:
    """The runs of `frame_length` samples that start every `frame_step`, in place of `axis`.

    Runs that reach beyond the end are dropped, or with `pad_end` filled up with `pad_value`.
    """
    x = conversion.convert(signal)
    length, step = at_least(0, frame_length, "frame_length"), at_least(1, frame_step, "frame_step")
    axis = as_axis(axis, x.ndim)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    count = -(-size // step) if pad_end else max((size - length) // step + 1, 0)
    step = step if count > 1 else max(length, 1)
    # A frame is the start of `span` blocks of `step` samples. Whole blocks are fast to gather.
    span = max(-(-length // step), 1)
    blocks = count + span - 1
    with on_device_of(x):
        if (missing := blocks * step - size) > 0:
            paddings = [(0, missing * (each == axis)) for each in range(x.ndim)]
            x = arrays.pad(x, paddings, constant_values=pad_value if pad_end else 0)
        x = reshape(narrow(x, axis, 0, blocks * step), *before, blocks, step, *after)
        places = raw.Iota(size=count)[:, None] + raw.Iota(size=span)
        frames = reshape(arrays.gather(x, places, axis=axis), *before, count, span * step, *after)
        return narrow(frames, axis + 1, 0, length)


def overlap_and_add(signal: Any, frame_step: Any, name: str | None = None) -> Tensor:
    """The sum of the frames in the last two axes, each laid `frame_step` after the one before."""
    x, step = conversion.convert(signal), at_least(1, frame_step, "frame_step")
    if x.ndim < 2:
        raise InvalidArgumentError(f"overlap_and_add needs a matrix of frames, not {x.shape}.")
    *batch, count, length = x.shape
    span = -(-length // step)
    grid = reshape(crop_or_pad(x, [span * step]), *batch, count, span, step)
    if span < count:  # The padding below is the square of the rows.
        grid = move_axis(grid, x.ndim - 1, x.ndim - 2)
    # Block j of frame i belongs at i + j. Rows that are read one block shorter than they were
    # padded to each start a block later than the row before.
    rows, blocks = min(count, span), max(count + span - 1, 0)
    flat = reshape(crop_or_pad(grid, [blocks + 1, step]), *batch, rows * (blocks + 1) * step)
    skewed = reshape(crop_or_pad(flat, [rows * blocks * step]), *batch, rows, blocks * step)
    return crop_or_pad(raw.Sum(skewed, axis=-2), [max((count - 1) * step + length, 0)])


def _fft_length(fft_length: Any, frame_length: int) -> list[int]:
    enclosing = 1 << max(frame_length - 1, 0).bit_length()
    return [enclosing if fft_length is None else at_least(0, fft_length, "fft_length")]


def _windowed(frames: Tensor, window_fn: Window | None) -> Tensor:
    if window_fn is None:
        return frames
    with on_device_of(frames):
        return frames * window_fn(frames.shape[-1], dtype=frames.dtype)


def stft(
    signals: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Window | None = hann_window,
    pad_end: bool = False,
    name: str | None = None,
) -> Tensor:
    """The short-time Fourier transform: `rfft` of each windowed frame of the last axis.

    `fft_length` is by default the least power of two that holds a frame. `window_fn` takes a
    length and a `dtype`, or is None for no window.
    """
    frames = frame(as_signal("stft", signals, PARTS), frame_length, frame_step, pad_end)
    return rfft(_windowed(frames, window_fn), _fft_length(fft_length, frames.shape[-1]))


def inverse_stft(
    stfts: Any,
    frame_length: Any,
    frame_step: Any,
    fft_length: Any = None,
    window_fn: Window | None = hann_window,
    name: str | None = None,
) -> Tensor:
    """A signal from its `stft`: the frames, windowed again, overlapped and added.

    To get the signal back at its own scale, take `window_fn` from `inverse_stft_window_fn`.
    """
    spectra = as_signal("inverse_stft", stfts, dtypes.COMPLEX, 2)
    length = at_least(0, frame_length, "frame_length")
    frames = crop_or_pad(irfft(spectra, _fft_length(fft_length, length)), [length])
    return overlap_and_add(_windowed(frames, window_fn), frame_step)


def inverse_stft_window_fn(
    frame_step: Any, forward_window_fn: Window = hann_window, name: str | None = None
) -> Window:
    """The `window_fn` with which `inverse_stft` undoes `stft`, away from the signal's ends."""
    step = at_least(1, frame_step, "frame_step")

    def window_fn(frame_length: Any, dtype: Any) -> Tensor:
        window = conversion.convert(forward_window_fn(frame_length, dtype=dtype))
        blocks = frame(window, step, step, pad_end=True)
        divided = raw.DivNoNan(blocks, raw.Sum(blocks * blocks, axis=0))
        return crop_or_pad(arrays.reshape(divided, [-1]), window.shape)

    return window_fn


def _mels(hertz: Tensor) -> Tensor:
    """Without the scale's constant factor, which the weights do not depend on."""
    return raw.Log1p(hertz / 700)


def linear_to_mel_weight_matrix(
    num_mel_bins: Any = 20,
    num_spectrogram_bins: Any = 129,
    sample_rate: Any = 8000,
    lower_edge_hertz: Any = 125.0,
    upper_edge_hertz: Any = 3800.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """The matrix that takes a spectrogram to the mel scale, as in `spectrogram @ matrix`.

    Each column is a triangle of height 1. They are evenly spaced between the edges, on HTK's scale.
    """
    bands = at_least(1, num_mel_bins, "num_mel_bins")
    bins = at_least(1, num_spectrogram_bins, "num_spectrogram_bins")
    given = (sample_rate, lower_edge_hertz, upper_edge_hertz)
    problem = "The edges need 0 <= lower_edge_hertz < upper_edge_hertz <= sample_rate / 2."
    with on_device_of(*given):
        rate, lower, upper = (as_float(each, dtypes.float64) for each in given)
        if any(isinstance(each, Operand) for each in given):
            raw.Assert((lower >= 0) & (lower < upper) & (upper <= rate / 2), pieces=(problem,))
        elif not 0 <= lower_edge_hertz < upper_edge_hertz <= sample_rate / 2:
            raise InvalidArgumentError(f"{problem} The rate and the edges are {given}.")
        mels = _mels(rate * np.linspace(0, 0.5, bins)[:, None])
        places = (mels - _mels(lower)) / (_mels(upper) - _mels(lower)) * (bands + 1)
        weights = raw.Maximum(1 - abs(places - np.arange(1.0, bands + 1)), 0)
        return cast(weights, _float_dtype(dtype))

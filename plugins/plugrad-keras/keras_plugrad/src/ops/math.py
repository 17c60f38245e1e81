"""Keras's `math` ops: segments, special functions and Fourier transforms."""

import math
from collections.abc import Callable
from typing import Any

import plugrad as pg
from keras_plugrad.src.conversion import cast, convert_to_tensor, promote
from keras_plugrad.src.ops import numpy as knp
from keras_plugrad.src.ops.operands import (
    as_float,
    as_floats,
    as_index,
    as_number,
    binary,
    keeping_bools,
    unary,
    widened,
)

Pair = tuple[pg.Tensor, pg.Tensor]

erf = unary(pg.math.erf)
erfc = unary(pg.math.erfc)
erfinv = unary(pg.math.erfinv)
gammainc = binary(pg.math.igamma)
lgamma = unary(pg.math.lgamma)
logdet = unary(lambda x: knp.slogdet(x)[1])
rsqrt = unary(pg.math.rsqrt)


def _segments(reduce: Callable[..., pg.Tensor], empty: float | None = None) -> Callable[..., Any]:
    """A reduction of segments. `empty` is its value for no floats, where plugrad's differs."""

    def function(
        data: Any, segment_ids: Any, num_segments: int | None = None, sorted: bool = False
    ) -> Any:
        data, ids = convert_to_tensor(data), as_index(segment_ids)
        count = int(knp.max(ids, initial=-1)) + 1 if num_segments is None else num_segments
        ids = pg.where(ids < count, ids, -1)  # Keras drops those that are out of range.
        result = keeping_bools(lambda x: reduce(x, ids, count), data)
        if empty is None or not (data.dtype.is_floating or data.dtype.is_bool):
            return result
        sizes = pg.math.unsorted_segment_sum(pg.ones_like(ids), ids, count)
        filling = empty > 0 if data.dtype.is_bool else empty
        return pg.where(sizes[(..., *[None] * (data.ndim - ids.ndim))] > 0, result, filling)

    return function


segment_sum = _segments(pg.math.unsorted_segment_sum)
segment_prod = _segments(pg.math.unsorted_segment_prod)
segment_max = _segments(pg.math.unsorted_segment_max, -math.inf)
segment_min = _segments(pg.math.unsorted_segment_min, math.inf)


def top_k(x: Any, k: int, sorted: bool = True, is_stable: bool = True) -> Pair:
    x = convert_to_tensor(x)
    values, indices = pg.math.top_k(as_number(x), k)
    return pg.cast(values, x.dtype), indices


def in_top_k(targets: Any, predictions: Any, k: int) -> pg.Tensor:
    scores = as_number(predictions)
    own = knp.take_along_axis(scores, as_index(targets)[..., None], -1)
    return (knp.sum(scores > own, -1) < k) & ~knp.isnan(own[..., 0])


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> pg.Tensor:
    return pg.reduce_logsumexp(as_float(x), axis, keepdims)


def cdist(x: Any, y: Any) -> pg.Tensor:
    a, b = as_floats(x, y)
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise pg.errors.InvalidArgumentError(
            "`cdist` inputs must have rank >= 2 and the same last dimension, unlike "
            f"{a.shape} and {b.shape}."
        )
    squares = pg.reduce_sum(pg.square(widened(a)[..., None, :] - widened(b)[..., None, :, :]), -1)
    # Between equal points the gradient is zero, and not NaN.
    roots = pg.sqrt(pg.where(squares == 0, 1, squares))
    return pg.cast(pg.where(squares == 0, 0, roots), a.dtype)


def extract_sequences(x: Any, sequence_length: int, sequence_stride: int) -> pg.Tensor:
    return pg.signal.frame(convert_to_tensor(x), sequence_length, sequence_stride)


def _get_complex_tensor_from_tuple(x: Any) -> pg.Tensor:
    """Keras calls this by its name."""
    if not isinstance(x, tuple | list) or len(x) != 2:
        raise pg.errors.InvalidArgumentError(
            "Input `x` should be a tuple of two tensors: the real and imaginary parts."
        )
    real, imaginary = promote(*x)
    if real.shape != imaginary.shape:
        raise pg.errors.InvalidArgumentError(
            "Input `x` should be a tuple of two tensors. Both the real and imaginary parts should "
            f"have the same shape, unlike {real.shape} and {imaginary.shape}."
        )
    return pg.complex(_signal(real), _signal(imaginary))


def _signal(x: Any) -> pg.Tensor:
    tensor = convert_to_tensor(x)
    if not tensor.dtype.is_floating:
        raise pg.errors.InvalidArgumentError(
            f"Invalid input type: expected a float, such as `float32` or `float64`, not "
            f"{tensor.dtype.name}."
        )
    return widened(tensor)


def _parts(z: pg.Tensor) -> Pair:
    return pg.math.real(z), pg.math.imag(z)


def _on_parts(transform: Callable[[pg.Tensor], pg.Tensor]) -> Callable[[Any], Pair]:
    return lambda x: _parts(transform(_get_complex_tensor_from_tuple(x)))


fft = _on_parts(pg.signal.fft)
fft2 = _on_parts(pg.signal.fft2d)
ifft2 = _on_parts(pg.signal.ifft2d)


def rfft(x: Any, fft_length: int | None = None) -> Pair:
    lengths = None if fft_length is None else [fft_length]
    return _parts(pg.signal.rfft(widened(as_float(x)), lengths))


def irfft(x: Any, fft_length: int | None = None) -> pg.Tensor:
    lengths = None if fft_length is None else [fft_length]
    return pg.signal.irfft(_get_complex_tensor_from_tuple(x), lengths)


_WINDOWS = {"hann": pg.signal.hann_window, "hamming": pg.signal.hamming_window}


def _window(window: Any, length: int, fft_length: int, dtype: pg.DType) -> pg.Tensor:
    """The weights of a frame: the window, in the middle of `fft_length` zeros."""
    if fft_length < length:
        raise pg.errors.InvalidArgumentError(
            f"`fft_length` must equal or exceed `sequence_length`, but {fft_length} < {length}."
        )
    if isinstance(window, str):
        if window not in _WINDOWS:
            raise pg.errors.InvalidArgumentError(
                f"If a string is passed to `window`, it is one of {[*_WINDOWS]}, not {window!r}."
            )
        # The periodic window is the symmetric one that is one longer, without its end.
        window = _WINDOWS[window](length + 1, False, dtype)[:-1] if length > 1 else None
    weights = pg.ones([length], dtype) if window is None else cast(window, dtype.name)
    if weights.shape != (length,):
        raise pg.errors.InvalidArgumentError(
            f"The shape of `window` must be equal to [sequence_length], not {weights.shape}."
        )
    spare = fft_length - length
    return pg.pad(weights, [(spare // 2, spare - spare // 2)])


def stft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: Any = "hann",
    center: bool = True,
) -> Pair:
    x = convert_to_tensor(x)
    if x.dtype not in (pg.float32, pg.float64):
        raise pg.errors.ArgumentTypeError(
            f"Invalid input type: stft takes `float32` or `float64`, not {x.dtype.name}."
        )
    weights = _window(window, sequence_length, fft_length, x.dtype)
    if center:
        x = knp.pad(x, [*[(0, 0)] * (x.ndim - 1), (fft_length // 2,) * 2], "reflect")
    return rfft(extract_sequences(x, fft_length, sequence_stride) * weights)


def istft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    length: int | None = None,
    window: Any = "hann",
    center: bool = True,
) -> pg.Tensor:
    frames = irfft(x, fft_length)
    weights = _window(window, sequence_length, fft_length, frames.dtype)
    total = pg.signal.overlap_and_add(frames * weights, sequence_stride)
    squares = pg.broadcast_to(pg.square(weights), frames.shape[-2:])
    envelope = pg.signal.overlap_and_add(squares, sequence_stride)
    y = total / pg.where(envelope > 1e-10, envelope, 1)
    margin = fft_length // 2 if center else 0
    if length is None:
        return y[..., margin : y.shape[-1] - margin]
    y = y[..., margin : margin + length]
    return pg.pad(y, [*[(0, 0)] * (y.ndim - 1), (0, length - y.shape[-1])])

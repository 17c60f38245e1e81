"""Fourier and cosine transforms."""

# mypy: disable-error-code="no-any-return"
from collections.abc import Sequence
from typing import Any

from plugrad._api.arguments import at_least
from plugrad._api.creation import convert_to_tensor
from plugrad_core.extend import Tensor, as_axis, as_int, as_ints, dtypes
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_ops.spectra import PARTS, TRANSPOSED_DCT, bins_of
from plugrad_ops.tensors import move_axis


def crop_or_pad(x: Tensor, sizes: Sequence[int]) -> Tensor:
    """`x` with its last axes cut to `sizes`, or filled up to them with zeros."""
    sizes = (*x.shape[: x.ndim - len(sizes)], *sizes)
    if any(own > size for own, size in zip(x.shape, sizes, strict=True)):
        x = x[tuple(map(slice, sizes))]
    if x.shape != sizes:
        x = raw.Pad(x, paddings=[(0, size - own) for own, size in zip(x.shape, sizes, strict=True)])
    return x


def as_signal(function: str, value: Any, allowed: Sequence[dtypes.DType], rank: int = 1) -> Tensor:
    """`value` with at least `rank` axes, in the single or the double precision of `allowed`."""
    is_double = getattr(value, "dtype", None) in (dtypes.float64, dtypes.complex128)
    x = convert_to_tensor(value, dtype_hint=allowed[is_double])
    if x.dtype not in allowed:
        raise ArgumentTypeError(
            f"{function} takes {' or '.join(map(str, allowed))}, not {x.dtype}. "
            f"{x.dtype._how_to_get(allowed[0])}"
        )
    if x.ndim < rank:
        raise InvalidArgumentError(
            f"{function} needs a rank of at least {rank}, and the shape is {x.shape}."
        )
    return x


def _lengths(function: str, fft_length: Any, rank: int) -> tuple[int, ...]:
    lengths = as_ints(fft_length, "fft_length")
    if len(lengths) != rank or min(lengths) < 0:
        raise InvalidArgumentError(
            f"{function}: fft_length must list {rank} sizes of 0 or more, not {list(lengths)}."
        )
    return lengths


def _complex(function: str, value: Any, rank: int, inverse: bool = False) -> Tensor:
    x = as_signal(function, value, dtypes.COMPLEX, rank)
    return raw.ComplexFFT(x, rank=rank, inverse=inverse)


def _real(function: str, value: Any, fft_length: Any, rank: int) -> Tensor:
    x = as_signal(function, value, PARTS, rank)
    if fft_length is not None:
        x = crop_or_pad(x, _lengths(function, fft_length, rank))
    return raw.RealFFT(x, rank=rank)


def _inverse_real(function: str, value: Any, fft_length: Any, rank: int) -> Tensor:
    x = as_signal(function, value, dtypes.COMPLEX, rank)
    if fft_length is None:
        fft_length = (*x.shape[-rank:-1], 2 * max(x.shape[-1] - 1, 0))
    *others, length = _lengths(function, fft_length, rank)
    if x.shape[-1] and not length:
        raise InvalidArgumentError(
            f"{function}: the last fft_length must be at least 1. For one frequency, give it."
        )
    return raw.InverseRealFFT(crop_or_pad(x, (*others, bins_of(length))), length=length, rank=rank)


def fft(input: Any, name: str | None = None) -> Tensor:
    """The discrete Fourier transform of a complex tensor along its last axis."""
    return _complex("fft", input, 1)


def fft2d(input: Any, name: str | None = None) -> Tensor:
    """The discrete Fourier transform of a complex tensor along its last two axes."""
    return _complex("fft2d", input, 2)


def fft3d(input: Any, name: str | None = None) -> Tensor:
    """The discrete Fourier transform of a complex tensor along its last three axes."""
    return _complex("fft3d", input, 3)


def ifft(input: Any, name: str | None = None) -> Tensor:
    """The inverse of `fft`."""
    return _complex("ifft", input, 1, inverse=True)


def ifft2d(input: Any, name: str | None = None) -> Tensor:
    """The inverse of `fft2d`."""
    return _complex("ifft2d", input, 2, inverse=True)


def ifft3d(input: Any, name: str | None = None) -> Tensor:
    """The inverse of `fft3d`."""
    return _complex("ifft3d", input, 3, inverse=True)


def rfft(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """The Fourier transform of a real tensor along its last axis: `n // 2 + 1` frequencies.

    With an `fft_length` of `[n]`, the axis is first cut to `n` or padded with zeros.
    """
    return _real("rfft", input_tensor, fft_length, 1)


def rfft2d(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """Like `rfft`, along the last two axes. Only the last is halved."""
    return _real("rfft2d", input_tensor, fft_length, 2)


def rfft3d(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """Like `rfft`, along the last three axes. Only the last is halved."""
    return _real("rfft3d", input_tensor, fft_length, 3)


def irfft(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """The inverse of `rfft`. A signal of odd length `n` needs an `fft_length` of `[n]`.

    The frequencies are first cut to `n // 2 + 1`, or padded with zeros. The imaginary parts of
    the first, and for an even `n` of the last, have no effect: a real signal has none there.
    """
    return _inverse_real("irfft", input_tensor, fft_length, 1)


def irfft2d(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """The inverse of `rfft2d`. A last axis of odd length needs `fft_length`."""
    return _inverse_real("irfft2d", input_tensor, fft_length, 2)


def irfft3d(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
    """The inverse of `rfft3d`. A last axis of odd length needs `fft_length`."""
    return _inverse_real("irfft3d", input_tensor, fft_length, 3)


def _rolled_by_half(value: Any, axes: Any, sign: int) -> Tensor:
    x = convert_to_tensor(value)
    axes = [as_axis(a, x.ndim) for a in as_ints(range(x.ndim) if axes is None else axes, "axes")]
    return raw.Roll(x, shift=[sign * (x.shape[a] // 2) for a in axes], axis=axes) if axes else x


def fftshift(x: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """A spectrum with its zero frequency moved to the middle of `axes`, by default of all."""
    return _rolled_by_half(x, axes, 1)


def ifftshift(x: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _rolled_by_half(x, axes, -1)


def _cosine(function: str, value: Any, type: int, n: Any, axis: Any, norm: Any) -> Tensor:
    x = as_signal(function, value, PARTS)
    if norm not in (None, "ortho"):
        raise InvalidArgumentError(f'{function}: norm is None or "ortho", not {norm!r}.')
    axis, last = as_axis(axis, x.ndim), x.ndim - 1
    rows = crop_or_pad(
        move_axis(x, axis, last), () if n is None else [at_least(1, n, f"{function}: n")]
    )
    return move_axis(raw.DCT(rows, type=type, orthonormal=norm == "ortho"), last, axis)


def dct(
    input: Any,
    type: int = 2,
    n: Any = None,
    axis: int = -1,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The discrete cosine transform of `type` 1 to 4 along `axis`, scaled as SciPy's is.

    The axis is first cut to `n`, or padded with zeros. `norm="ortho"` makes types 2 to 4
    orthonormal.
    """
    return _cosine("dct", input, type, n, axis, norm)


def idct(
    input: Any,
    type: int = 2,
    n: Any = None,
    axis: int = -1,
    norm: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The inverse of `dct` with `norm="ortho"`.

    Without that, it gives the inverse times `2 * n`, or for type 1 times `2 * (n - 1)`.
    """
    type = as_int(type, "type")
    return _cosine("idct", input, TRANSPOSED_DCT.get(type, type), n, axis, norm)

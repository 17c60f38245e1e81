"""Making complex numbers, and taking them apart."""

# mypy: disable-error-code="no-any-return"
import math
from collections.abc import Callable
from typing import Any

from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Tensor, binary, unary
from plugrad_core.types.errors import ArgumentTypeError


def _numbers(value: Any, function: str) -> Tensor:
    x = conversion.convert(value)
    if x.dtype.kind not in "iufc":
        raise ArgumentTypeError(f"{function} takes numbers, not {x.dtype}.")
    return x


def parts(x: Tensor) -> list[Tensor]:
    """The real and imaginary parts of a complex tensor. A real tensor is its only part."""
    return [unary("Real", x), unary("Imag", x)] if x.dtype.is_complex else [x]


def complex(real: Any, imag: Any, name: str | None = None) -> Tensor:
    """real + imag * 1j. Parts of float32 give complex64, and parts of float64 complex128."""
    return binary("Complex", real, imag)


def by_parts(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """A function of real tensors, applied to the real parts and to the imaginary ones."""
    results = list(map(function, *map(parts, tensors)))
    return complex(results[0], results[1]) if tensors[0].dtype.is_complex else results[0]


def real(input: Any, name: str | None = None) -> Tensor:
    """The real part. A real tensor is its own."""
    x = _numbers(input, "real")
    return unary("Real", x) if x.dtype.is_complex else x


def imag(input: Any, name: str | None = None) -> Tensor:
    """The imaginary part. That of a real tensor is zero."""
    x = _numbers(input, "imag")
    return unary("Imag" if x.dtype.is_complex else "ZerosLike", x)


def conj(x: Any, name: str | None = None) -> Tensor:
    """The complex conjugate. A real tensor is its own."""
    x = _numbers(x, "conj")
    return unary("Conj", x) if x.dtype.is_complex else x


def angle(input: Any, name: str | None = None) -> Tensor:
    """The argument of a complex number, from -pi to pi. Its gradient at 0 is 0.

    That of a real float is pi where it is negative, and else 0.
    """
    x = _numbers(input, "angle")
    if x.dtype.is_complex:
        return unary("Angle", x)
    if not x.dtype.is_floating:
        raise ArgumentTypeError(f"angle takes floats or complex numbers, not {x.dtype}.")
    return raw.SelectV2(x < 0, math.pi, unary("ZerosLike", x))

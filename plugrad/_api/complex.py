"""Making complex numbers, and taking them apart."""

# mypy: disable-error-code="no-any-return"
import math
from typing import Any

from plugrad._api.creation import cast
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Tensor, binary, unary
from plugrad_core.types.errors import ArgumentTypeError

__all__ = ["angle", "conj", "imag", "real"]


def _numbers(value: Any, function: str) -> Tensor:
    x = conversion.convert(value)
    if x.dtype.kind not in "iufc":
        raise ArgumentTypeError(f"{function} takes numbers, not {x.dtype}.")
    return x


def complex(real: Any, imag: Any, name: str | None = None) -> Tensor:
    """real + imag * 1j. Parts of float32 give complex64, and parts of float64 complex128."""
    return binary("Complex", real, imag)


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
    return raw.SelectV2(x != x, unary("StopGradient", x), cast(x < 0, x.dtype) * math.pi)

"""Elementwise kernels for complex numbers, which the compiler does not take."""

from typing import Any

from plugrad_core.extend import Call
from plugrad_devices.arrays.elementwise import Function
from plugrad_devices.cuda.device import CudaDevice

# The ops that CuPy computes as NumPy does. Its complex expm1 and log1p cancel near zero.
_UFUNCS = {
    *("Abs", "AddV2", "Conj", "Equal", "Mul", "Neg", "NotEqual", "RealDiv", "Sign", "Square"),
    *("Sub", "IsFinite", "IsInf", "IsNan", "Exp", "Log", "Sqrt", "Cos", "Sin", "Tan", "Cosh"),
    *("Sinh", "Tanh", "Acos", "Asin", "Atan", "Acosh", "Asinh", "Atanh"),
}
PARTS = {"Complex", "Imag", "Real"}


def elementwise(device: CudaDevice, call: Call) -> Any:
    """The function for a call with a complex input or output, or NotImplemented."""
    name = call.op.name
    if name == "Complex":
        return joining(device, call)
    if name in PARTS:
        return (lambda z: z.real) if name == "Real" else (lambda z: z.imag)
    if name in _UFUNCS and call.op.numpy is not None:
        return getattr(device._cupy, call.op.numpy.__name__)
    return NotImplemented


def joining(device: CudaDevice, call: Call) -> Function:
    """A function of two parts that gives the call's output, with no arithmetic on them."""

    def join(real: Any, imag: Any) -> Any:
        out = device.empty(*call.outputs[0])
        out.real[...], out.imag[...] = real, imag
        return out

    return join

"""Kernels for complex numbers, which the compiler does not take."""

from dataclasses import replace
from typing import Any

from plugrad_core.extend import Call, Spec
from plugrad_devices.arrays import structural
from plugrad_devices.arrays.elementwise import Function
from plugrad_devices.cuda.device import CudaDevice

# The ops that CuPy computes as NumPy does. Its complex expm1 and log1p cancel near zero.
_UFUNCS = {
    *("Abs", "AddV2", "Conj", "Equal", "Mul", "Neg", "NotEqual", "RealDiv", "Sign", "Square"),
    *("Sub", "IsFinite", "IsInf", "IsNan", "Exp", "Log", "Sqrt", "Cos", "Sin", "Tan", "Cosh"),
    *("Sinh", "Tanh", "Acos", "Asin", "Atan", "Acosh", "Asinh", "Atanh"),
}
_AS_ON_THE_CPU = {"ConcatV2", "Pack", "Prod", "StridedSliceGrad"}
LINEAR = {"Gather", "Mean", "ScatterAddRows", "Sum"}
"""The ops that treat the two parts of their first input alike, and each on its own."""
NAMES = {*LINEAR, *_AS_ON_THE_CPU, "Complex", "Conj", "Imag", "Real"}
"""The ops that have a kernel here, and perhaps no C expression."""


def kernel(device: CudaDevice, call: Call) -> Any:
    """The function for a call with a complex input or output, or NotImplemented."""
    name = call.op.name
    if name == "Complex":
        return _joining(device, call)
    if name in ("Imag", "Real"):
        return (lambda z: z.real) if name == "Real" else (lambda z: z.imag)
    if name == "Prod" and not call.attrs["axis"]:
        return structural.reshape(device._cupy, call)
    if name in _AS_ON_THE_CPU:
        return structural.KERNELS[name](device._cupy, call)
    if name in _UFUNCS and call.op.numpy is not None:
        return getattr(device._cupy, call.op.numpy.__name__)
    return NotImplemented


def by_parts(device: CudaDevice, call: Call) -> Function:
    """The compiler's kernel of an op in `LINEAR`, on the real and then the imaginary parts."""
    inputs, outputs = (
        tuple([Spec(shape, dtype.real_dtype) for shape, dtype in specs])
        for specs in (call.inputs, call.outputs)
    )
    compiled, join = device._compiler.kernel(call.op), _joining(device, call)
    assert compiled is not None
    real = compiled.prepare(replace(call, inputs=inputs, outputs=outputs))
    return lambda z, *others: join(real(z.real, *others), real(z.imag, *others))


def _joining(device: CudaDevice, call: Call) -> Function:
    """A function of two parts that gives the call's output, with no arithmetic on them."""

    def join(real: Any, imag: Any) -> Any:
        out = device.empty(*call.outputs[0])
        out.real[...], out.imag[...] = real, imag
        return out

    return join

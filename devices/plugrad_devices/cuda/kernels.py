"""CUDA's kernels: those shared with the CPU, mended where CuPy's results differ from NumPy's."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from plugrad_core.extend import Call, dtypes
from plugrad_devices.arrays import structural
from plugrad_devices.arrays.elementwise import Function, widened
from plugrad_devices.compiler import lowering
from plugrad_devices.cuda import complex, spectra
from plugrad_devices.cuda.device import CudaDevice

_MOVES = {"BooleanMask", "ConcatV2", "Gather", "Pack", "SelectV2", "StridedSliceGrad"}
_NEEDS_VALUES = {"BooleanMask", "Gather", "ScatterAddRows"}


def prepare(call: Call) -> Any:
    """The kernel for a call of an op in `NAMES`."""
    device, name = call.device, call.op.name
    assert isinstance(device, CudaDevice)
    if name not in _NEEDS_VALUES and not any(math.prod(spec.shape) for spec in call.outputs):
        function = _nothing(device, call)
    elif name in _OWN:
        function = _OWN[name](device, call)
    else:
        function = structural.KERNELS[name](device._cupy, call)
    if function is NotImplemented:
        return function
    if name in _MOVES and call.outputs[0].dtype is dtypes.bfloat16:
        function = _on_bits(function)
    return partial(device._call, function)


def _nothing(device: CudaDevice, call: Call) -> Function:
    """Results with no elements never reach CuPy's routines, not all of which expect them."""
    if call.op.name in ("SplitV", "Unpack"):
        return lambda x: [device.empty(*spec) for spec in call.outputs]
    return lambda *arrays: device.empty(*call.outputs[0])


def _on_bits(function: Function) -> Function:
    """CuPy's bfloat16 is experimental, so it is trusted only to store, copy and cast it."""
    bfloat16 = dtypes.bfloat16.dtype
    return lambda *arrays: function(
        *(x.view("uint16") if x.dtype == bfloat16 else x for x in arrays)
    ).view(bfloat16)


def _constant(device: CudaDevice, call: Call, value: float) -> Function:
    shape, dtype = call.outputs[0]
    scalar = np.array(value, dtype.dtype)
    return lambda x: device._cupy.broadcast_to(device.upload(scalar), shape)


def _constant_like(device: CudaDevice, call: Call) -> Function:
    if call.outputs[0].dtype is dtypes.bfloat16:
        return _constant(device, call, call.op.name == "OnesLike")
    return structural.constant_like(device._cupy, call)


def elementwise(call: Call) -> Any:
    """CuPy's twin of an exact op's NumPy ufunc, or else a kernel from its C expression."""
    device, name = call.device, getattr(call.op.numpy, "__name__", "")
    assert isinstance(device, CudaDevice)
    is_ufunc = isinstance(call.op.numpy, np.ufunc) and call.op.numpy is getattr(np, name, None)
    if not math.prod(call.outputs[0].shape):
        return partial(device._call, _nothing(device, call))
    if any(spec.dtype.is_complex for spec in (*call.inputs, *call.outputs)):
        function = complex.elementwise(device, call)
        return function if function is NotImplemented else partial(device._call, function)
    if is_ufunc and "exact" in call.op.traits and hasattr(device._cupy, name):
        return partial(device._call, widened(getattr(device._cupy, name), call))
    compiled = device._compiler.kernel(call.op)
    return compiled.prepare(call) if compiled else NotImplemented


def _terms(call: Call) -> int:
    """How many elements a reduction turns into one."""
    return math.prod(call.inputs[0].shape[axis] for axis in call.attrs["axis"])


def _reduction(device: CudaDevice, call: Call) -> Any:
    name, dtype, terms = call.op.name, call.outputs[0].dtype, _terms(call)
    if name == "Mean" and not dtype.is_differentiable:
        return NotImplemented
    if terms == 1:
        return structural.reshape(device._cupy, call)
    if not terms and name in ("Max", "Min"):
        return _constant(device, call, structural.extreme_of_nothing(call))
    if not terms:
        return _constant(device, call, {"Mean": math.nan, "Prod": 1, "All": 1}.get(name, 0))
    if name not in ("Sum", "Mean") or not dtype.is_differentiable:
        return structural.KERNELS[name](device._cupy, call)
    keywords, cupy = structural.reducing(call), device._cupy
    wide = "complex128" if dtype.is_complex else "float64"

    def total(x: Any) -> Any:
        result = cupy.sum(x, dtype=wide if terms >= structural.LONG_SUM else x.dtype, **keywords)
        return (result / terms if name == "Mean" else result).astype(x.dtype, copy=False)

    return widened(total, call)


def _position(device: CudaDevice, call: Call) -> Function:
    """Among several NaNs CuPy takes any, and NumPy the first. So mark the best, and take that."""
    cupy, axis, dtype = device._cupy, call.attrs["axis"], call.outputs[0].dtype.dtype
    extreme = cupy.max if call.op.name == "ArgMax" else cupy.min

    def run(x: Any) -> Any:
        x = x.astype("int32") if x.dtype == np.bool_ else x
        best = x == extreme(x, axis=axis, keepdims=True)
        best = cupy.logical_or(best, cupy.isnan(x)) if x.dtype.kind == "f" else best
        return cupy.argmax(best.astype("int32"), axis=axis).astype(dtype, copy=False)

    return widened(run, call)


def _check_indices(device: CudaDevice, name: str, indices: Any, size: int) -> None:
    """The op then runs all the same. That is safe: CuPy wraps each index into its array."""
    if indices.size:
        device._compiler.check_indices(indices, size, name)
    if not size:  # There is nowhere to wrap them to.
        device._compiler.raise_deferred()


def _gather(device: CudaDevice, call: Call) -> Function:
    return structural.gather(device._cupy, call, partial(_check_indices, device))


def _atomic(dtype: dtypes.DType) -> dtypes.DType:
    """The GPU's atomic operations take 32 bits or more."""
    return dtype if dtype.size >= 4 else dtypes.float32 if dtype.is_floating else dtypes.int32


def _scatter_add(device: CudaDevice, call: Call) -> Function:
    """The GPU adds atomically, to one running total for each element."""
    dtype, count = call.outputs[0].dtype.real_dtype, math.prod(call.inputs[1].shape)
    wide = _atomic(dtype)
    if dtype.is_floating and count >= structural.LONG_SUM:
        wide = dtypes.float64
    add = structural.scatter_add_by(device._cupy, call, partial(_check_indices, device))

    def run(updates: Any, indices: Any) -> Any:
        return _cast(add(_cast(updates, wide), indices), dtype)

    if not call.outputs[0].dtype.is_complex:
        return run
    join = complex.joining(device, call)
    return lambda updates, indices: join(run(updates.real, indices), run(updates.imag, indices))


def _cast(x: Any, dtype: dtypes.DType) -> Any:
    if (dtypes.as_dtype(x.dtype) is dtypes.bfloat16) != (dtype is dtypes.bfloat16):
        x = x.astype("float32", copy=False)
    return x.astype(dtype.dtype, copy=False)


def _boolean_mask(device: CudaDevice, call: Call) -> Any:
    if not math.prod(call.inputs[0].shape) or not call.inputs[1].shape:
        return NotImplemented
    return structural.boolean_mask(device._cupy, call)


_OWN: dict[str, Callable[[CudaDevice, Call], Any]] = {
    **dict.fromkeys(("All", "Any", "Max", "Mean", "Min", "Prod", "Sum"), _reduction),
    **dict.fromkeys(("ArgMax", "ArgMin"), _position),
    **dict.fromkeys(("OnesLike", "ZerosLike"), _constant_like),
    **spectra.KERNELS,
    "BooleanMask": _boolean_mask,
    "Cast": lambda device, call: partial(_cast, dtype=call.outputs[0].dtype),
    "Gather": _gather,
    "ScatterAddRows": _scatter_add,
    "SelectV2": lambda device, call: device._cupy.where,
}
ELEMENTWISE = complex.PARTS | {"Conj"}
"""The elementwise ops that have a kernel here, though they have no C expression."""
COMPILED = {*lowering.WINDOWS, "ScatterMaxRows", "ScatterMulRows", "StatelessRandomUniform"}
NAMES = {*_OWN, *structural.KERNELS} - COMPILED

"""Which kernel an op has on CUDA: one call of CuPy where that does it all, and else the compiler's.

So reductions are compiled. CuPy's would give a sum along a leading axis to a single block.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from plugrad_core.extend import Call, Op, PreparedKernel
from plugrad_devices.arrays import structural
from plugrad_devices.arrays.elementwise import HALVES
from plugrad_devices.cuda import complex, factorizations, products, spectra
from plugrad_devices.cuda.device import CudaDevice

Prepare = Callable[[CudaDevice, Call], Any]
"""Gives a function of CuPy's arrays, or NotImplemented."""


def kernel_for(op: Op, device: CudaDevice) -> PreparedKernel | None:
    if factorize := factorizations.KERNELS.get(op.name):  # Not direct, as they decline some values.
        return PreparedKernel(partial(factorize, device))
    compiled = device._compiler.kernel(op)
    if op.name in ON_CUPY or op.name in complex.NAMES or op.expression:
        return PreparedKernel(partial(_prepare, device, compiled), direct=True)
    return compiled


def _prepare(device: CudaDevice, compiled: PreparedKernel | None, call: Call) -> Any:
    name, is_empty = call.op.name, all(0 in spec.shape for spec in call.outputs)
    is_complex = any(spec.dtype.is_complex for spec in (*call.inputs, *call.outputs))
    if name in complex.LINEAR:  # Some of these check indices, even for an empty result.
        function = complex.by_parts(device, call) if is_complex else NotImplemented
    elif is_empty and not call.op.data_dependent:
        function = _nothing(device, call)
    elif name in ON_CUPY:
        function = ON_CUPY[name](device, call)
    else:
        function = (complex.kernel if is_complex else _ufunc)(device, call)
    if function is not NotImplemented:
        return partial(device._call, function)
    return compiled.prepare(call) if compiled else NotImplemented


def _nothing(device: CudaDevice, call: Call) -> Any:
    """Results with no elements never reach CuPy's routines, not all of which expect them."""
    if call.op.name in ("SplitV", "Unpack"):
        return lambda x: [device.empty(*spec) for spec in call.outputs]
    return lambda *arrays: device.empty(*call.outputs[0])


def _has_halves(call: Call) -> bool:
    """CuPy's bfloat16 is experimental. For float16 it would take two casts more than the op."""
    return any(spec.dtype in HALVES for spec in (*call.inputs, *call.outputs))


def _ufunc(device: CudaDevice, call: Call) -> Any:
    """CuPy's twin of an exact op's NumPy ufunc."""
    name = getattr(call.op.numpy, "__name__", "")
    is_ufunc = isinstance(call.op.numpy, np.ufunc) and call.op.numpy is getattr(np, name, None)
    is_twin = is_ufunc and "exact" in call.op.traits and not _has_halves(call)
    return getattr(device._cupy, name, NotImplemented) if is_twin else NotImplemented


def _as_on_the_cpu(device: CudaDevice, call: Call) -> Any:
    return structural.KERNELS[call.op.name](device._cupy, call)


def _constant_like(device: CudaDevice, call: Call) -> Any:
    shape, dtype = call.outputs[0]
    scalar = device.upload(np.array(call.op.name == "OnesLike", dtype.dtype))
    constant = device._cupy.broadcast_to(scalar, shape)
    return lambda x: constant


def _cast(device: CudaDevice, call: Call) -> Any:
    dtype = call.outputs[0].dtype
    if not _has_halves(call):
        return lambda x: x.astype(dtype.dtype, copy=False)
    return (
        (lambda x: x.astype("float32").astype(dtype.dtype)) if dtype.is_complex else NotImplemented
    )


def _scan(device: CudaDevice, call: Call) -> Any:
    """The compiler gives each line one thread, so a few long lines are left to CuPy."""
    return NotImplemented if device._compiler.takes(call) else _as_on_the_cpu(device, call)


def _boolean_mask(device: CudaDevice, call: Call) -> Any:
    (shape, dtype), mask = call.inputs
    if not (math.prod(shape) and mask.shape):
        return NotImplemented
    if dtype in HALVES:
        return lambda x, mask: x.view("uint16")[mask].view(dtype.dtype)
    return _as_on_the_cpu(device, call)


def _matmul(device: CudaDevice, call: Call) -> Any:
    return products.matmul(device, call) if products.suits_cublas(call) else NotImplemented


ON_CUPY: dict[str, Prepare] = {
    **dict.fromkeys(("BroadcastTo", "ExpandDims", "Fill", "Reshape", "Squeeze"), _as_on_the_cpu),
    **dict.fromkeys(("Bitcast", "SplitV", "StridedSlice", "Transpose", "Unpack"), _as_on_the_cpu),
    **dict.fromkeys(("Cumprod", "Cumsum"), _scan),
    **dict.fromkeys(("OnesLike", "ZerosLike"), _constant_like),
    **spectra.KERNELS,
    "AdjustContrastv2": _as_on_the_cpu,  # It has no decomposition.
    "BooleanMask": _boolean_mask,
    "Cast": _cast,
    "MatMul": _matmul,
    "SelectV2": lambda device, call: NotImplemented if _has_halves(call) else device._cupy.where,
}

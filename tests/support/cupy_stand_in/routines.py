"""The stand-in's functions, each with only those parameters that plugrad passes."""

import numpy as np

from plugrad_core.frontend import dlpack
from support.cupy_stand_in import gpus
from support.cupy_stand_in.arrays import exported, flushed, ndarray, new, operands, refuse_bfloat16
from support.cupy_stand_in.gpus import Memory, note, queue

FUNCTIONS = {}
STATED = {"name": b"Stand-in GPU", "major": 9}
"""The properties of each GPU."""
_FENCE, _GARBAGE = 64, b"\xa5"


def offered(function):
    FUNCTIONS[function.__name__.removesuffix("_")] = function
    return function


@offered
def array(obj):
    """CuPy reads pinned memory after it has returned. Here all memory is, and it is never done."""
    if type(obj) is not np.ndarray:
        raise TypeError(f"Unsupported type {type(obj)}")
    queue(kind="upload", detail=obj.shape)
    return new(np.zeros_like(obj) if not obj.ndim and obj == 0 else obj)  # It loses -0.0.


@offered
def empty(shape, dtype):
    """Full of garbage, and between two fences that no kernel may touch."""
    count = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = Memory(count)
    note("allocation", count)
    host = np.ndarray(shape, dtype, _Fenced(_GARBAGE * (count + 2 * _FENCE)), _FENCE)
    return ndarray(host, memory)


class _Fenced(bytearray):
    pass


def has_broken_fence(host):
    while isinstance(host, np.ndarray):
        host = host.base
    return isinstance(host, _Fenced) and not host[:_FENCE] == host[-_FENCE:] == _GARBAGE * _FENCE


@offered
def full(shape, fill_value, dtype):
    refuse_bfloat16(dtype)
    return new(np.full(shape, *operands(fill_value, scalars=True), dtype))


@offered
def zeros(shape, dtype):
    return full(shape, 0, dtype)


@offered
def full_like(a, fill_value):
    return full(a.shape, fill_value, a.dtype)


@offered
def arange(start, *, dtype):
    queue()
    return new(np.arange(start, dtype=dtype))


@offered
def broadcast_to(array, shape):
    strides = np.broadcast_to(array._host, shape).strides
    repeated = np.lib.stride_tricks.as_strided(_bits(array), shape, strides)
    return array._view(repeated.view(array.dtype))


def _bits(array):
    return array._host if array.dtype.kind == "c" else array._host.view(f"u{array.dtype.itemsize}")


@offered
def concatenate(tup, axis):
    return new(np.concatenate(operands(*tup), axis))


@offered
def where(condition, x, y):
    return new(np.where(*operands(condition, x, y, scalars=True)))


@offered
def matmul(x1, x2, /):
    """Two matrices go to cuBLAS as they lie, in any float. Batches are copied unless in C order."""
    a, b, is_batched = x1._host, x2._host, max(x1.ndim, x2.ndim) > 2
    is_half = a.dtype.name in ("float16", "bfloat16")
    if is_batched or STATED["major"] < 8:
        refuse_bfloat16(a.dtype)
    for x in (a, b):
        if not (x.flags.c_contiguous or (x.flags.f_contiguous and not is_batched)):
            note("launch", "copy")
    queue(x1._memory, x2._memory, detail=("matmul", a.dtype.name, a.shape, b.shape))
    with np.errstate(all="ignore"):
        if not is_batched and a.size == b.size == len(b):  # Each product is rounded to the dtype.
            return new(np.sum(a * b.T, keepdims=True))
        product = np.matmul(*(x.astype(np.float32) if is_half else x for x in (a, b)))
        return new(product.astype(np.result_type(a, b)))


def _reduce(function, a, **keywords):
    with np.errstate(all="ignore"):
        return new(flushed(function(flushed(*operands(a)), **keywords)))


@offered
def sum_(a, axis, dtype=None, *, keepdims):
    return _reduce(np.sum, a, axis=axis, dtype=dtype, keepdims=keepdims)


@offered
def prod(a, axis, dtype, *, keepdims):
    return _reduce(np.prod, a, axis=axis, dtype=dtype, keepdims=keepdims)


@offered
def max_(a, axis, *, keepdims):
    return _reduce(np.max, a, axis=axis, keepdims=keepdims)


@offered
def all_(a, axis, *, keepdims):
    return _reduce(np.all, a, axis=axis, keepdims=keepdims)


@offered
def argmax(a, axis):
    """CuPy takes the first of equal values, but any of several NaNs. This takes the last."""
    (host,) = operands(a)
    nans = host != host
    last = host.shape[axis] - 1 - np.argmax(np.flip(nans, axis), axis)
    return new(np.where(nans.any(axis), last, np.argmax(host, axis)))


@offered
def cumsum(a, axis, dtype):
    return _reduce(np.cumsum, a, axis=axis, dtype=dtype)


@offered
def cumprod(a, axis, dtype):
    return _reduce(np.cumprod, a, axis=axis, dtype=dtype)


@offered
def from_dlpack(array):
    if array.__dlpack_device__()[0] not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    previous = gpus.current.gpu
    gpus.set_device(array.__dlpack_device__()[1])
    stream = gpus.get_current_stream().ptr or 1
    capsule = dlpack.Capsule(array.__dlpack__(stream=stream, max_version=(1, 0), copy=None))
    gpus.set_device(previous)
    header, memory = capsule.header, exported[capsule.header.data]
    header.device_type, header.device_id = dlpack.HOST_MEMORY
    half = header.code == 4
    return ndarray(dlpack.to_host(capsule) if half else np.from_dlpack(capsule), memory)

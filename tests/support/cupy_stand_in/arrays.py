"""The stand-in's array and ufuncs."""

import ctypes
from types import SimpleNamespace

import numpy as np

from plugrad_core.frontend import dlpack
from support.cupy_stand_in import gpus
from support.cupy_stand_in.gpus import Device, Memory, note, queue

_SMALLEST_NORMAL = np.finfo(np.float32).tiny

exported = {}
"""The memory behind each DLPack capsule, by its address."""


def new(values):
    """An array on the current GPU. A result with no axes is an array too, never a scalar."""
    values = np.asarray(values)
    if values.dtype.kind not in "biufc" and values.dtype.name != "bfloat16":
        raise TypeError(f"Unsupported dtype {values.dtype}")
    return ndarray(values, Memory(values.nbytes).written())


def operands(*args, scalars=False, written=()):
    """The NumPy values of arguments to a kernel, which must be on the current GPU."""
    for arg in args:
        if not isinstance(arg, ndarray) and not (scalars and np.isscalar(arg)):
            raise TypeError(f"Unsupported type {type(arg)}")
        if isinstance(arg, ndarray | np.generic):
            refuse_bfloat16(arg.dtype)
    memory = (arg._memory for arg in args if isinstance(arg, ndarray))
    queue(*memory, written=[each._memory for each in written])
    return [arg._host if isinstance(arg, ndarray) else arg for arg in args]


def refuse_bfloat16(dtype):
    if dtype is not None and np.dtype(dtype).kind == "V":
        raise TypeError("CuPy's bfloat16 is experimental: only store it, or cast it to float32.")


def flushed(values):
    """CuPy builds every kernel so that float32 values below the normal range count as zero."""
    if getattr(values, "dtype", None) != np.float32:
        return values
    tiny = (np.abs(values) < _SMALLEST_NORMAL) & (values != 0)
    return np.where(tiny, np.copysign(np.float32(0), values), values) if tiny.any() else values


class ufunc:
    def __init__(self, name, function):
        self.name, self._function = name, function

    def __call__(self, *args, out=None):
        hosts = operands(*args, scalars=True, written=[] if out is None else [out])
        with np.errstate(all="ignore"):
            result = flushed(self._function(*map(flushed, hosts)))
        if out is None:
            return new(result)
        np.copyto(out._host, result, casting="no")
        return out


def _wrapped(indices, array):
    if indices.size and not len(array):
        raise IndexError("cannot do a non-empty take from an empty axes.")
    return indices.astype(np.int64) % max(len(array), 1)


_AS_IN_NUMPY = """
    absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh ceil conjugate cos cosh
    divide equal exp expm1 floor
    greater greater_equal isfinite isinf isnan less less_equal log log1p logical_and logical_not
    logical_or logical_xor maximum minimum multiply negative not_equal reciprocal rint sign sin
    sinh sqrt square subtract tan tanh
"""
UFUNCS = {name: ufunc(name, getattr(np, name)) for name in _AS_IN_NUMPY.split()}


def _operator(name, reflected=False):
    return lambda a, b: UFUNCS[name](b, a) if reflected else UFUNCS[name](a, b)


class MemoryPointer:
    ptr = property(lambda self: self._array._host.ctypes.data)

    def copy_from_device_async(self, src, size):
        """The bytes as they lie, from any GPU."""
        queue(src._array._memory, written=[self._array._memory], from_peer=True)
        assert src._array.flags.c_contiguous and size <= min(src._array.nbytes, self._array.nbytes)
        ctypes.memmove(self.ptr, src.ptr, size)


class ndarray:
    __slots__ = ("__weakref__", "_host", "_memory")
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, host, memory):
        self._host, self._memory = host, memory

    shape = property(lambda self: self._host.shape)
    strides = property(lambda self: self._host.strides)
    dtype = property(lambda self: self._host.dtype)
    size = property(lambda self: self._host.size)
    ndim = property(lambda self: self._host.ndim)
    nbytes = property(lambda self: self._host.nbytes)
    data = property(lambda self: self._pointer())
    device = property(lambda self: Device(self._memory.gpu))
    flags = property(lambda self: SimpleNamespace(c_contiguous=self._host.flags.c_contiguous))

    real = property(lambda self: self._view(self._host.real))
    imag = property(lambda self: self._view(self._host.imag))

    def _pointer(self):
        pointer = MemoryPointer()
        pointer._array = self
        return pointer

    def _view(self, host):
        note("view")
        return ndarray(host, self._memory)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def get(self):
        previous = gpus.current.gpu
        gpus.set_device(self._memory.gpu)
        queue(self._memory, kind="download")
        gpus.get_current_stream().synchronize()
        if not self._host.flags.c_contiguous:
            with gpus.get_current_stream():  # CuPy makes it contiguous in such a block.
                note("launch")
        gpus.set_device(previous)
        return np.array(self._host, order="C")

    def __bool__(self):
        return bool(self.get())

    def any(self):
        return new(operands(self)[0].any())

    def copy(self):
        queue(self._memory)
        return new(np.array(self._host, order="C"))

    def astype(self, dtype, *, copy=True):
        dtype = np.dtype(dtype)
        if dtype == self.dtype and not copy:
            return self
        if np.float32 not in (dtype, self.dtype):
            refuse_bfloat16(dtype), refuse_bfloat16(self.dtype)
        queue(self._memory)
        with np.errstate(all="ignore"):
            if self.dtype.kind == "f" and dtype.kind in "iu":  # The GPU saturates.
                limits, wide = np.iinfo(dtype), np.nan_to_num(self._host.astype(np.longdouble))
                return new(np.clip(wide, limits.min, limits.max).astype(dtype))
            return new(self._host.astype(dtype))

    def view(self, dtype):
        return self._view(self._host.view(dtype))

    def reshape(self, *shape):
        reshaped = self._host.reshape(*shape)
        if reshaped.size and not np.may_share_memory(reshaped, self._host):
            queue(self._memory)
            return new(reshaped)
        return self._view(reshaped)

    def transpose(self, *axes):
        return self._view(self._host.transpose(*axes))

    def swapaxes(self, axis1, axis2):
        return self._view(self._host.swapaxes(axis1, axis2))

    def __getitem__(self, key):
        if not isinstance(key, ndarray):
            return self._view(self._host[_basic(key)])
        host, indices = operands(self, key)
        if indices.dtype != np.bool_:
            return new(host[_wrapped(indices, host)])
        gpus.get_current_stream().synchronize()  # For the count.
        return new(host[indices])

    def __setitem__(self, key, value):
        host, values = operands(self, value, scalars=True, written=[self])
        host[_basic(key)] = values

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __lt__, __gt__ = _operator("less"), _operator("greater")

    def __neg__(self):
        return UFUNCS["negative"](self)

    @property
    def __cuda_array_interface__(self):
        return {**self._host.__array_interface__, "stream": gpus.get_current_stream().ptr or 1}

    def __dlpack_device__(self):
        return dlpack.CUDA, self._memory.gpu

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """The capsule names a GPU and points to host memory, so only the stand-in can read it."""
        if dl_device == dlpack.HOST_MEMORY:
            return dlpack.from_host(self.get(), max_version, True)
        if copy:
            raise BufferError("copy=True only supported for copy to CPU.")
        if stream != -1:  # It takes the current stream for the one that has written the array.
            gpus.stream_at(stream).wait_event(gpus.get_current_stream().record())
        exported[self.data.ptr] = self._memory
        half = self.dtype.name == "bfloat16"
        host = self._host.view(np.uint16) if half else self._host
        capsule = host.__dlpack__(max_version=max_version)
        header = dlpack.Capsule(capsule).header
        header.device_type, header.device_id = self.__dlpack_device__()
        header.code = 4 if half else header.code
        return capsule


def _basic(key):
    parts = key if isinstance(key, tuple) else (key,)
    if not all(part is Ellipsis or isinstance(part, int | slice | None) for part in parts):
        raise TypeError(f"Unsupported index {key!r}")
    return parts if any(part is Ellipsis for part in parts) else (*parts, ...)

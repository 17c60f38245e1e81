"""A complete device: opaque buffers, two transfers, and a kernel for each primitive.

NumPy stands in for the hardware. Replace `Buffer`, `load`, `store` and the kernels with calls to
your own driver.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from plugrad.extend import NUMBERS, PRIMITIVES, Call, Device, Plugin, PreparedKernel, dtypes, errors

Array = NDArray[Any]
BACKEND = "refdevice"
plugin = Plugin(api=1)


@dataclass(frozen=True, eq=False)
class Buffer:
    """Device memory, in row-major order. plugrad reads only `shape` and `dtype`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    memory: bytes

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("This buffer is not host memory. Download it first.")


def store(array: Array) -> Buffer:
    return Buffer(array.shape, array.dtype, array.tobytes())


def load(buffer: Buffer) -> Array:
    return np.frombuffer(buffer.memory, buffer.dtype).reshape(buffer.shape)


class SimulatedDevice(Device):
    name = f"{BACKEND}:0"
    hardware = "simulated"
    driver = f"{BACKEND} 0.1.0"
    dtypes = (dtypes.bool, *NUMBERS)

    def upload(self, array: Array) -> Buffer:
        return store(array)

    def download(self, buffer: Buffer) -> Array:
        return load(buffer)


plugin.add_backend(BACKEND, lambda: [SimulatedDevice()])


def widen(x: Array) -> Array:
    """Half precision is computed in float32, and rounded once."""
    return x.astype(np.float32) if x.dtype.name in ("float16", "bfloat16") else x


def kernel(name: str, function: Callable[..., Any] | None = None) -> None:
    """Make `function(*arrays, **attrs)` the device's kernel for an op."""

    def prepare(call: Call) -> Any:
        compute: Any = function or call.op.numpy

        def run(*buffers: Buffer) -> Buffer:
            with np.errstate(all="ignore"):  # NaN and infinity are results, not errors.
                result = compute(*(widen(load(each)) for each in buffers), **call.attrs)
                return store(np.asarray(result).astype(call.outputs[0].dtype.dtype, copy=False))

        return run if compute else NotImplemented

    plugin.kernel(name, BACKEND)(PreparedKernel(prepare))


# An elementwise op's definition has its NumPy function, and its C in `op.expression_for(dtype)`.
# The other primitives have none, and run on the host until a later kernel replaces this one.
for primitive in PRIMITIVES:
    kernel(primitive)


def maximum(x: Array, axis: tuple[int, ...], keep_dims: bool) -> Any:
    lowest = -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return x.max(axis, keepdims=keep_dims, initial=lowest)


def matmul(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> Any:
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


kernel("Sum", lambda x, axis, keep_dims: x.sum(axis, x.dtype, keepdims=keep_dims))
kernel("Max", maximum)
kernel("MatMul", matmul)


def in_range(indices: Array, size: int) -> Array:
    outside = indices[(indices < 0) | (indices >= size)]
    if outside.size:
        raise errors.OutOfRangeError(f"Index {outside[0]} is not in the range [0, {size}).")
    return indices


def scatter_add(updates: Array, indices: Array, rows: int) -> Array:
    out = np.zeros((rows, *updates.shape[indices.ndim :]), updates.dtype)
    np.add.at(out, in_range(indices, rows), updates)  # A repeated index adds each time.
    return out


kernel("Iota", lambda size: np.arange(size))
kernel("Reshape", lambda x, shape: x.reshape(shape))
kernel("Transpose", lambda x, perm: x.transpose(perm))
kernel("BroadcastTo", np.broadcast_to)
kernel("StridedSlice", lambda x, begin, end, strides: x[tuple(map(slice, begin, end, strides))])
kernel("ConcatV2", lambda *values, axis: np.concatenate(values, axis))
kernel("Gather", lambda params, indices: params[in_range(indices, len(params))])
kernel("ScatterAddRows", scatter_add)

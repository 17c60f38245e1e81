"""The CPU's kernels: the shared ones, and faster or more exact ones where NumPy needs it."""

import math
from typing import Any

import numpy as np

from plugrad_core.extend import Call, dtypes
from plugrad_devices.arrays import elementwise, structural
from plugrad_devices.arrays.elementwise import Function, widened
from plugrad_devices.cpu import blocks, factorizations, memory, reductions, sorting, windows


def prepare(call: Call) -> Any:
    """The kernel for a call of an op in `NAMES`."""
    name = call.op.name
    if name in _OWN:
        return _OWN[name](call)
    if name in structural.KERNELS:
        return blocks.whole(structural.KERNELS[name](np, call), call)
    return _elementwise(call)


def _is_large(call: Call) -> bool:
    shape, dtype = call.outputs[0]
    return math.prod(shape) >= blocks.LARGE and dtype is not dtypes.string


def _elementwise(call: Call) -> Function:
    name, large = call.op.name, _is_large(call)
    function: Any = elementwise.function_for(np, call)
    writes_out = isinstance(function, np.ufunc)
    if name in ("Erf", "Erfc"):
        from scipy import special

        function, writes_out = getattr(special, name.lower()), True
    elif name == "Pow" and call.outputs[0].dtype.is_floating and not call.inputs[1].shape:
        function, writes_out = _power, True
    elif name == "SelectV2" and large:
        function, writes_out = _select, True
    elif name == "Relu":
        function, writes_out = (lambda x, out=None: np.maximum(x, 0, out=out)), True
    safe = elementwise.guarded(function, call)
    if large:
        return blocks.blockwise(safe, call, writes_out and safe is function)
    return blocks.whole(safe, call)


def _power(x: Any, y: Any, out: Any = None) -> Any:
    """NumPy's `power` is many times slower than multiplying, above all for a negative base."""
    if y == 2:
        return np.multiply(x, x, out=out)
    if y == 3:
        return np.multiply(x * x, x, out=out)
    if y == 0.5:  # NumPy takes a scalar 0.5 for a square root, which differs at -0.0 and -inf.
        y = np.full(x.shape, y)
    return np.power(x, y, out=out)


def _select(condition: Any, t: Any, e: Any, out: Any) -> None:
    """`np.where` branches on each element. Arithmetic on the bits is several times faster."""
    bits = f"u{out.itemsize}"
    t, e, out = t.view(bits), e.view(bits), out.view(bits)
    if e.ndim or e:
        t = np.bitwise_xor(t, e, out=out)
    np.multiply(t, condition, out=out)
    if e.ndim or e:
        np.bitwise_xor(out, e, out=out)


def _is_matrix_layout(x: Any) -> bool:
    """Whether BLAS can read the matrices in place. If not, NumPy may use a slow loop of its own."""
    strides = x.strides[-2:]
    return x.itemsize in strides and min(strides) > 0


def _product(a: Any, b: Any) -> Any:
    a = a if _is_matrix_layout(a) else np.ascontiguousarray(a)
    b = b if _is_matrix_layout(b) else np.ascontiguousarray(b)
    batch = a.shape[:-2] if b.ndim == 2 else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return np.matmul(a, b, out=memory.empty((*batch, a.shape[-2], b.shape[-1]), a.dtype))


def _matmul(call: Call) -> Function:
    shapes = [spec.shape for spec in (*call.inputs, *call.outputs)]
    product: Function = np.matmul
    if max(map(math.prod, shapes)) >= blocks.LARGE:
        product = _product
    elif all(len(shape) == 2 and min(shape) > 1 for shape in shapes):
        # It starts in half the time. With an axis of 1 it may skip zeros, and so lose a NaN.
        product = np.ndarray.dot
    return blocks.whole(structural.matmul_by(product, call), call)


def _broadcast(call: Call) -> Function:
    """`np.broadcast_to` takes as long as ten small ops, so a small result is filled instead."""
    shape, dtype = call.outputs[0].shape, call.outputs[0].dtype.dtype
    if math.prod(shape) > 4096:
        return structural.broadcast(np, call)

    def fill(x: Any) -> Any:
        out = np.empty(shape, dtype)
        out[...] = x
        return out

    return fill


def _scatter_add(call: Call) -> Function:
    """`np.add.at` is fast for single elements only, so wide rows are added one by one."""
    shape, dtype = call.outputs[0]
    width, count = math.prod(shape[1:]), math.prod(call.inputs[1].shape)
    may_be_long = dtype.is_floating and count >= structural.LONG_SUM

    def run(updates: Any, indices: Any) -> Any:
        structural.check_indices("ScatterAddRows", indices, shape[0])
        rows, updates = indices.reshape(-1), updates.reshape(count, width)
        long = may_be_long and np.bincount(rows).max() >= structural.LONG_SUM
        out = memory.empty((shape[0], width), np.dtype(np.float64) if long else updates.dtype)
        out[...] = 0
        if width >= 256:
            for row, update in zip(rows.tolist(), updates, strict=True):
                out[row] += update
        else:
            places = rows.astype(np.int64)[:, None] * width + np.arange(width)
            np.add.at(out.reshape(-1), places.reshape(-1), updates.reshape(-1).astype(out.dtype))
        return out.reshape(shape).astype(updates.dtype, copy=False)

    return blocks.whole(widened(run, call), call)


_OWN = {
    "BroadcastTo": _broadcast,
    "Fill": _broadcast,
    "MatMul": _matmul,
    "ScatterAddRows": _scatter_add,
    **factorizations.KERNELS,
    **reductions.KERNELS,
    **sorting.KERNELS,
    **windows.KERNELS,
}
NAMES = {"Erf", "Erfc", *_OWN, *structural.KERNELS, *elementwise.UFUNCS, *elementwise.FORMULAS}

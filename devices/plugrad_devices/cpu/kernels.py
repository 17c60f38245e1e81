"""The CPU's kernels: the shared ones, and faster or more exact ones where NumPy needs it."""

import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from plugrad_core.extend import Call, DType, Op, Spec, dtypes, errors
from plugrad_devices.arrays import structural
from plugrad_devices.arrays.elementwise import HALVES, Function, widened
from plugrad_devices.cpu import blocks, factorizations, memory, reductions, sorting, spectra


def preparer(op: Op) -> Callable[[Call], Any] | None:
    """The `prepare` function of the op's kernel, if it has one."""
    if op.name in _OWN:
        return _OWN[op.name]
    if op.name in structural.KERNELS:
        return lambda call: blocks.whole(structural.KERNELS[op.name](np, call), call)
    return _elementwise if op.numpy else None


def _is_large(call: Call) -> bool:
    shape, dtype = call.outputs[0]
    return math.prod(shape) >= blocks.LARGE and dtype is not dtypes.string


def _elementwise(call: Call, function: Any = None, widens: bool = True) -> Function:
    """A function that takes `out` writes a large result in place."""
    if len(call.outputs) != 1:
        raise errors.PluginError(
            f"`numpy` is for an op with one output, and {call.op.name} has {len(call.outputs)}. "
            "Register the function with `numpy_op` or `kernel` instead."
        )
    is_own, function = function is not None, function or call.op.numpy
    widens = widens and any(spec.dtype in HALVES for spec in call.inputs)
    *given, result = (
        dtypes.float32 if widens and spec.dtype in HALVES else spec.dtype
        for spec in (*call.inputs, *call.outputs)
    )
    takes_out = isinstance(function, np.ufunc) or _has_out(function, call.op)
    function = partial(function, **call.attrs) if call.attrs else function
    loop = f"{''.join(each.dtype.char for each in given)}->{result.dtype.char}"
    if not (is_own or (isinstance(function, np.ufunc) and loop in function.types)):
        function = _checked(function, call, result)
    wide = widened(function, call) if widens else function
    if _is_large(call):
        return blocks.blockwise(wide, call, takes_out and not widens)
    return blocks.whole(wide, call)


def _has_out(function: Function, op: Op) -> bool:
    with suppress(ValueError):  # Some functions in C do not tell.
        return "out" in inspect.signature(function).parameters.keys() - {*op.inputs, *op.attrs}
    return False


def _checked(function: Function, call: Call, dtype: DType) -> Function:
    """`function`, held to the shape of its inputs and to `dtype`."""
    shape, exact = None if _is_large(call) else call.outputs[0].shape, dtype.dtype
    types, passed = (np.ndarray, exact.type), False

    def run(*arrays: Any, out: Any = None) -> Any:
        nonlocal passed
        if out is not None and passed:  # Writing to `out` would hide a wrong first result.
            result = function(*arrays, out=out)
            if result is out or result is None:
                return out
        else:
            result = function(*arrays)
        wanted = np.broadcast_shapes(*[x.shape for x in arrays]) if shape is None else shape
        if type(result) not in types or result.dtype is not exact or result.shape != wanted:
            result = _converted(result, call.op, Spec(wanted, dtype))
        if out is not None:
            out[...], passed = result, True
        return result

    return run


def _converted(result: Any, op: Op, spec: Spec) -> Any:
    """`result` in the dtype of `spec`, if that only rounds a float or keeps every value."""
    array, dtype = np.asarray(result), spec.dtype
    kinds = {"b": "b", "f": "biuf", "c": "biufc", "O": "OSU"}.get(dtype.kind, "biu")
    if result is None:
        problem = "None, and must return its result"
    elif array.dtype != dtype.dtype and array.dtype.kind not in kinds:
        problem = f"{array.dtype}, where the op's definition gives {dtype}"
    elif array.shape != spec.shape:
        problem = "another shape than its inputs broadcast to"
    else:
        cast = array.astype(dtype.dtype, copy=False)
        if cast is array or not dtype.is_integer or np.array_equal(cast, array):
            return cast
        problem = f"{array.dtype} values that {dtype} cannot hold"
    raise errors.PluginError(
        f"The `numpy` function of {op.name} returned {problem}. Fix it, or the op's `infer`."
    )


def _power_kernel(call: Call) -> Function:
    scalar = call.outputs[0].dtype.is_floating and not call.inputs[1].shape
    return _elementwise(call, partial(_power, call.op.numpy) if scalar else None)


def _power(general: Any, x: Any, y: Any, out: Any = None) -> Any:
    """NumPy's `power` is many times slower than multiplying, above all for a negative base."""
    if y == 2:
        return np.multiply(x, x, out=out)
    if y == 3:
        return np.multiply(x * x, x, out=out)
    if out is None:
        return general(x, y)
    out[...] = general(x, y)


def _if_complex(function: Function, call: Call) -> Function:
    return _elementwise(call, function if call.outputs[0].dtype.is_complex else None)


def _log1p(z: Any) -> Any:
    from scipy.special import log1p  # NumPy's adds the 1 first, and so cancels near zero.

    return log1p(z)


def _sigmoid(z: Any) -> Any:
    """A complex exponential that overflows is NaN, so only small ones are taken."""
    is_left = z.real < 0
    small = np.exp(np.where(is_left, z, -z))
    return np.where(is_left, small, 1) / (1 + small)


def _select_kernel(call: Call) -> Function:
    if _is_large(call) and call.outputs[0].dtype.size <= 8:
        return blocks.blockwise(_select, call, takes_out=True)
    return _elementwise(call, widens=False)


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
    may_be_long = dtype.is_differentiable and count >= structural.LONG_SUM
    wide = np.dtype(np.complex128 if dtype.is_complex else np.float64)

    def run(updates: Any, indices: Any) -> Any:
        structural.check_indices("ScatterAddRows", indices, shape[0])
        rows, updates = indices.reshape(-1), updates.reshape(count, width)
        long = may_be_long and np.bincount(rows).max() >= structural.LONG_SUM
        out = memory.empty((shape[0], width), wide if long else updates.dtype)
        out[...] = 0
        if width >= 256:
            for row, update in zip(rows.tolist(), updates, strict=True):
                out[row] += update
        else:
            places = rows.astype(np.int64)[:, None] * width + np.arange(width)
            np.add.at(out.reshape(-1), places.reshape(-1), updates.reshape(-1).astype(out.dtype))
        return out.reshape(shape).astype(updates.dtype, copy=False)

    return blocks.whole(widened(run, call), call)


_OWN: dict[str, Callable[[Call], Any]] = {
    "BroadcastTo": _broadcast,
    "Cast": partial(_elementwise, widens=False),
    "Fill": _broadcast,
    "Log1p": partial(_if_complex, _log1p),
    "MatMul": _matmul,
    "Pow": _power_kernel,
    "ScatterAddRows": _scatter_add,
    "SelectV2": _select_kernel,
    "Sigmoid": partial(_if_complex, _sigmoid),
    **factorizations.KERNELS,
    **spectra.KERNELS,
    **reductions.KERNELS,
    **sorting.KERNELS,
}

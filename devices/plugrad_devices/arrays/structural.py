"""Kernels that move, reduce or multiply. Each is `prepare(xp, call)`, and returns the kernel."""

import math
from collections.abc import Callable
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any, TypeVar

from plugrad_core.extend import Call, errors
from plugrad_devices.arrays.elementwise import Function, widened

Prepare = Callable[[Any, Call], Function]
Preparer = TypeVar("Preparer", bound=Prepare)
KERNELS: dict[str, Prepare] = {}

LONG_SUM = 1 << 12
"""Terms from which one running float32 total drifts too far."""

_WIDE_ROW = 256


def kernel(*names: str) -> Callable[[Preparer], Preparer]:
    def register(prepare: Preparer) -> Preparer:
        KERNELS.update(dict.fromkeys(names, prepare))
        return prepare

    return register


@kernel("Reshape", "ExpandDims", "Squeeze")
def reshape(xp: Any, call: Call) -> Function:
    shape = call.outputs[0].shape
    return lambda x: x.reshape(shape)


@kernel("Bitcast")
def bitcast(xp: Any, call: Call) -> Function:
    shape, dtype = call.outputs[0]
    # The copy is contiguous, and aligned for a wider dtype.
    return lambda x: x.copy().reshape(-1).view(dtype.dtype).reshape(shape)


@kernel("Transpose")
def transpose(xp: Any, call: Call) -> Function:
    perm = call.attrs["perm"]
    return lambda x: x.transpose(perm)


@kernel("BroadcastTo", "Fill")
def broadcast(xp: Any, call: Call) -> Function:
    shape = call.outputs[0].shape
    return lambda x: xp.broadcast_to(x, shape)


@kernel("ZerosLike", "OnesLike")
def constant_like(xp: Any, call: Call) -> Function:
    shape, dtype = call.outputs[0]
    return lambda x: xp.broadcast_to(xp.full((), call.op.name == "OnesLike", dtype.dtype), shape)


@kernel("Iota")
def iota(xp: Any, call: Call) -> Function:
    return lambda: xp.arange(call.attrs["size"], dtype="int32")


def slice_key(call: Call) -> tuple[Any, ...]:
    """The index for a strided slice. The ellipsis keeps a result with no axes an array."""
    return (*map(slice, call.attrs["begin"], call.attrs["end"], call.attrs["strides"]), ...)


@kernel("StridedSlice")
def strided_slice(xp: Any, call: Call) -> Function:
    return itemgetter(slice_key(call))


@kernel("StridedSliceGrad")
def embed(xp: Any, call: Call) -> Function:
    key, shape = slice_key(call), call.outputs[0].shape

    def run(dy: Any) -> Any:
        out = xp.zeros(shape, dy.dtype)
        out[key] = dy
        return out

    return run


@kernel("ConcatV2", "Pack")
def join(xp: Any, call: Call) -> Function:
    axis = call.attrs["axis"]
    if call.op.name == "ConcatV2":
        return lambda *values: xp.concatenate(values, axis)
    shape = call.inputs[0].shape
    part = (*shape[:axis], 1, *shape[axis:])  # `stack` would check the shapes again, in Python.
    return lambda *values: xp.concatenate([x.reshape(part) for x in values], axis)


@kernel("SplitV", "Unpack")
def split(xp: Any, call: Call) -> Function:
    parts: Any = range(len(call.outputs))
    if call.op.name == "SplitV":
        parts = [
            slice(*ends) for ends in pairwise(accumulate(call.attrs["size_splits"], initial=0))
        ]
    keys = [(*[slice(None)] * call.attrs["axis"], part, ...) for part in parts]
    return lambda x: [x[key] for key in keys]


def index_error(name: str, low: int, high: int, size: int) -> Exception:
    """The error for indices from `low` to `high`, which do not all lie in `range(size)`."""
    return errors.OutOfRangeError(
        f"{name}: index {low if low < 0 else high} is not in the range [0, {size}). "
        "Indexing, scatters, segments and counts all check their indices by this op."
    )


def check_indices(name: str, indices: Any, size: int) -> None:
    """NumPy wraps negative indices around."""
    if indices.size:
        low, high = int(indices.min()), int(indices.max())
        if low < 0 or high >= size:
            raise index_error(name, low, high, size)


@kernel("Gather")
def gather(xp: Any, call: Call) -> Function:
    (rows, *_), (shape, _) = call.inputs[0].shape, call.outputs[0]

    def run(params: Any, indices: Any) -> Any:
        check_indices("Gather", indices, rows)
        return params[indices.reshape(-1)].reshape(shape)

    return run


def scatter_unit(call: Call) -> Any:
    """What a scatter into rows leaves in one that has no update."""
    dtype = call.outputs[0].dtype
    if call.op.name != "ScatterMaxRows":
        return int(call.op.name == "ScatterMulRows")
    return -math.inf if dtype.is_floating else int(dtype.min)


@kernel("ScatterMaxRows", "ScatterMulRows")
def scatter_combine(xp: Any, call: Call) -> Function:
    """`ufunc.at` is fast for single elements only, so wide rows are taken one by one."""
    combine = xp.maximum if call.op.name == "ScatterMaxRows" else xp.multiply
    (shape, _), unit = call.outputs[0], scatter_unit(call)
    width = math.prod(shape[1:])

    def run(updates: Any, indices: Any) -> Any:
        check_indices("ScatterAddRows", indices, shape[0])  # As the decomposition reports it.
        out, rows = xp.full((shape[0], width), unit, updates.dtype), indices.reshape(-1)
        if width >= _WIDE_ROW:
            for row, update in zip(rows.tolist(), updates.reshape(-1, width), strict=True):
                combine(out[row], update, out=out[row])
        else:
            places = rows if width == 1 else rows[:, None] * xp.int64(width) + xp.arange(width)
            combine.at(out.reshape(-1), places.reshape(-1), updates.reshape(-1))
        return out.reshape(shape)

    return widened(run, call)


@kernel("BooleanMask")
def boolean_mask(xp: Any, call: Call) -> Function:
    return lambda tensor, mask: tensor[mask]


def reducing(call: Call) -> dict[str, Any]:
    """A reduction's attributes as the library's keywords."""
    return {"axis": call.attrs["axis"], "keepdims": bool(call.attrs["keep_dims"])}


@kernel("Sum", "Prod")
def total(xp: Any, call: Call) -> Function:
    function, keywords = xp.sum if call.op.name == "Sum" else xp.prod, reducing(call)
    return widened(lambda x: function(x, dtype=x.dtype, **keywords), call)


def extreme_of_nothing(call: Call) -> Any:
    dtype = call.outputs[0].dtype
    low, high = (-math.inf, math.inf) if dtype.is_floating else (dtype.min, dtype.max)
    return low if call.op.name == "Max" else high


@kernel("Max", "Min")
def extreme(xp: Any, call: Call) -> Function:
    (shape, dtype), largest = call.outputs[0], call.op.name == "Max"
    if not math.prod(call.inputs[0].shape):
        return lambda x: xp.full(shape, extreme_of_nothing(call), dtype.dtype)
    function, keywords = xp.max if largest else xp.min, reducing(call)
    return widened(lambda x: function(x, **keywords), call)


@kernel("Any", "All")
def truth(xp: Any, call: Call) -> Function:
    function, keywords = xp.any if call.op.name == "Any" else xp.all, reducing(call)
    return lambda x: function(x, **keywords)


@kernel("ArgMax", "ArgMin")
def position(xp: Any, call: Call) -> Function:
    function = xp.argmax if call.op.name == "ArgMax" else xp.argmin
    axis, dtype = call.attrs["axis"], call.outputs[0].dtype.dtype
    return widened(lambda x: function(x, axis=axis).astype(dtype, copy=False), call)


@kernel("Cumsum", "Cumprod")
def scan(xp: Any, call: Call) -> Function:
    function, unit = (xp.cumsum, 0) if call.op.name == "Cumsum" else (xp.cumprod, 1)
    axis = call.attrs["axis"]

    def along(part: slice) -> tuple[slice, ...]:
        return (*[slice(None)] * axis, part)

    direction = along(slice(None, None, -1 if call.attrs["reverse"] else 1))

    def run(x: Any) -> Any:
        x = x[direction]
        if call.attrs["exclusive"]:
            first = xp.full_like(x[along(slice(1))], unit)
            x = xp.concatenate([first, x[along(slice(-1))]], axis=axis)
        # One running float32 total would stop growing at 2 ** 24 times its terms.
        wide = {"f": "float64", "c": "complex128"}.get(x.dtype.kind, x.dtype)
        return function(x, axis=axis, dtype=wide).astype(x.dtype, copy=False)[direction]

    return widened(run, call)


def matmul_by(product: Function, call: Call) -> Function:
    """The kernel of MatMul, around `product(a, b)`, which is like the library's `matmul`."""
    flip_a, flip_b = call.attrs["transpose_a"], call.attrs["transpose_b"]
    (a_shape, _), (b_shape, _) = call.inputs
    shape = call.outputs[0].shape
    merges = len(b_shape) == 2 < len(a_shape) and not flip_a  # One tall product beats many.

    if not (flip_a or flip_b or merges):
        return widened(product, call)

    def run(a: Any, b: Any) -> Any:
        b = b.swapaxes(-1, -2) if flip_b else b
        if merges:
            return product(a.reshape(math.prod(a_shape[:-1]), a_shape[-1]), b).reshape(shape)
        return product(a.swapaxes(-1, -2) if flip_a else a, b)

    return widened(run, call)


def softmax_by(xp: Any, call: Call, largest: Function, total: Function) -> Function:
    """The kernel of Softmax or LogSoftmax, around functions like the library's `max` and `sum`."""
    along, log = (call.attrs["axis"],), call.op.name == "LogSoftmax"

    def run(x: Any) -> Any:
        shifted = x - largest(x, axis=along, keepdims=True)
        weights = xp.exp(shifted)
        totals = total(weights, axis=along, keepdims=True)
        if log:
            return xp.subtract(shifted, xp.log(totals), out=shifted)
        return xp.divide(weights, totals, out=weights)

    return widened(lambda x: run(x) if x.size else x, call)


@kernel("AdjustContrastv2")
def adjust_contrast(xp: Any, call: Call) -> Function:
    pixels = max(math.prod(call.inputs[0].shape[-3:-1]), 1)

    def run(images: Any, factor: Any) -> Any:
        mean = xp.sum(images, axis=(-3, -2), keepdims=True, dtype="float64") / pixels
        mean = mean.astype(images.dtype)
        return (images - mean) * factor + mean

    return widened(run, call)

"""Runs a large array function in blocks: into pooled memory, within the cache, on all threads."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from plugrad_core.extend import Call, dtypes
from plugrad_devices.arrays.elementwise import Function
from plugrad_devices.cpu import memory, threads

LARGE = 1 << 15
"""Elements from which a result is worth pooling."""

_THREADED = 1 << 18  # Below this, waking a thread costs more than it saves.
_CACHED = 1 << 16  # A formula's temporaries of this size stay in the cache.

Key = tuple[slice, ...]


def _split(shape: Sequence[int], most: int, whole_axes: int) -> list[Key]:
    """Keys that cut `shape` into blocks of about `most` elements, sparing its last `whole_axes`."""
    cuts: list[list[slice]] = []
    for axis, size in enumerate(shape[: len(shape) - whole_axes]):
        step = max(most // math.prod(shape[axis + 1 :]), 1)
        step = -(-size // -(-size // step))  # Even the blocks out.
        cuts.append([slice(start, start + step) for start in range(0, size, step)])
        if math.prod(shape[axis + 1 :]) <= most:
            break
    return list(product(*cuts))


def _narrowed(key: Key, shape: Sequence[int], rank: int) -> tuple[Any, ...]:
    """`key` for an input that is broadcast to `rank` axes."""
    parts = key[rank - len(shape) :]
    return (*(slice(None) if n == 1 else part for part, n in zip(parts, shape, strict=False)), ...)


def blockwise(function: Function, call: Call, takes_out: bool, whole_axes: int = 0) -> Function:
    """A kernel for `function`, which treats the positions before the last `whole_axes` alike.

    With `takes_out` it writes to its keyword `out`, and needs no temporaries.
    """
    shape, dtype = call.outputs[0].shape, call.outputs[0].dtype.dtype
    size = math.prod(shape)
    threaded = size >= _THREADED and threads.COUNT > 1
    most = max(size // (4 * threads.COUNT), _THREADED // 2) if threaded else size
    keys = _split(shape, most if takes_out else _CACHED, whole_axes)
    input_keys = [[_narrowed(key, spec.shape, len(shape)) for spec in call.inputs] for key in keys]

    def kernel(*arrays: Any) -> Any:
        out = memory.empty(shape, dtype)

        def work(index: int) -> None:
            parts = [array[key] for array, key in zip(arrays, input_keys[index], strict=True)]
            if takes_out:
                function(*parts, out=out[keys[index]])
            else:
                out[keys[index]] = function(*parts)

        if threaded:
            threads.for_each(len(keys), work)
        else:
            for index in range(len(keys)):
                threads.for_blocks().run(work, index)
        return out

    return kernel


def whole(function: Function, call: Call) -> Function:
    """A kernel for `function` that makes one quiet call."""
    quiet = threads.quiet
    if len(call.outputs) == 1 and not call.outputs[0].shape and call.op.name != "Unpack":
        dtype = call.outputs[0].dtype.dtype  # NumPy gives a scalar for a result with no axes.
        return lambda *arrays: np.asarray(quiet().run(function, *arrays), dtype)
    if call.op.family == "linear" and dtypes.string in call.op.dtypes:
        return function  # It only moves elements, so NumPy has nothing to warn of.
    if len(call.inputs) == 1:
        return lambda x: quiet().run(function, x)
    if len(call.inputs) == 2 and isinstance(function, np.ufunc) and function.signature is None:
        shape, dtype = call.outputs[0].shape, call.outputs[0].dtype.dtype
        broadcasts = any(1 < math.prod(x.shape) < math.prod(shape) for x in call.inputs)
        if broadcasts and shape[0] >= 1024 and math.prod(shape[1:]) <= 4:
            # NumPy takes 5 ns to start each row of a broadcast, so these go by columns.
            return lambda x, y: quiet().run(function, x, y, out=np.empty(shape, dtype), order="F")
    if len(call.inputs) == 2:
        return lambda x, y: quiet().run(function, x, y)
    return lambda *arrays: quiet().run(function, *arrays)

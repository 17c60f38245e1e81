"""Which eager calls run as compiled kernels, and which on NumPy.

Large ones are compiled, so that they share one pool of threads. A small one starts sooner on
NumPy, and needs no build. Nor does a function's first call, whose graph is compiled instead.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from plugrad_core.extend import Call, Device, Op
from plugrad_devices.arrays.elementwise import HALVES
from plugrad_devices.cpu import blocks, kernels
from plugrad_devices.window_ops import WINDOWS

_VIEWS = {"BroadcastTo", "ExpandDims", "Fill", "OnesLike", "Reshape", "SplitV", "Squeeze"}
_VIEWS |= {"StridedSlice", "Transpose", "Unpack", "ZerosLike"}
_LARGE_PRODUCT = 1 << 18


def compiler_of(device: Device) -> Any:
    """None without a C compiler. Importing it takes time, so that waits until it is needed."""
    from plugrad_devices.cpu import building, compiled

    command = building.find_compiler()
    return (
        compiled.CpuCompiler(device, command) if command and compiled.can_read_addresses() else None
    )


def preparer(op: Op) -> Callable[[Call], Any] | None:
    """The `prepare` function of the op's kernel, if it has one."""
    on_numpy = kernels.preparer(op)
    if "exact" not in op.traits or op.name in _VIEWS or not (on_numpy or op.name in WINDOWS):
        return on_numpy
    return partial(_prepare, on_numpy)


def _prepare(on_numpy: Callable[[Call], Any] | None, call: Call) -> Any:
    if on_numpy is None:
        return _compiled(call) or NotImplemented
    if (plain := on_numpy(call)) is NotImplemented or not _is_large(call):
        return plain
    fast, first_call = cache(lambda: _compiled(call) or plain), call.device._first_call
    return lambda *arrays: (plain if first_call.is_on else fast())(*arrays)


def _compiled(call: Call) -> Any:
    compiler = compiler_of(call.device)
    return compiler and compiler.for_call(call)


def _is_large(call: Call) -> bool:
    if call.op.data_dependent:
        return False
    if call.op.name == "MatMul":
        depth = call.inputs[0].shape[-2 if call.attrs["transpose_a"] else -1]
        return math.prod(call.outputs[0].shape) * depth > _LARGE_PRODUCT
    # Gather reads only what it gives.
    specs = call.outputs if call.op.name == "Gather" else (*call.inputs, *call.outputs)
    # NumPy converts half precision one element at a time.
    return any(math.prod(shape) >= blocks.LARGE >> 3 * (dtype in HALVES) for shape, dtype in specs)

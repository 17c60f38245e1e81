"""Kernels that move elements. Most only give another view of the same memory."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from plugrad_core.extend import Call
from plugrad_devices.codegen import iteration
from plugrad_devices.codegen.iteration import Layout, row_major
from plugrad_devices.opencl import generated
from plugrad_devices.opencl.buffers import Buffer, Shape
from plugrad_devices.opencl.generated import Memo
from plugrad_devices.opencl.runtime import Launch, Runtime

Function = Callable[..., Any]


def _viewing(shape: Shape, change: Callable[[Layout], Layout]) -> Function:
    layouts = Memo(change if math.prod(shape) else lambda layout: (0, row_major(shape)))
    return lambda x: x._view(shape, layouts[x._layout])


def reshaped(layout: Layout, old: Shape, new: Shape) -> Layout | None:
    """The layout of the same elements in another shape, or None if it takes a copy."""
    if not math.prod(old):
        return 0, row_major(new)
    axes = [axis for axis in zip(old, layout[1], strict=True) if axis[0] != 1]
    strides, left, stride = [], 1, 1
    for size in reversed(new):
        while left % size:  # This axis reaches into the next one of the old shape.
            more, its_stride = axes.pop()
            if left == 1:
                stride = its_stride
            elif its_stride != stride * left:
                return None
            left *= more
        strides.append(stride)
        left, stride = left // size, stride * size
    return layout[0], tuple(reversed(strides))


def reshaper(runtime: Runtime, call: Call, index: int, shape: Shape) -> Function:
    """A function that gives the call's input at `index` another shape."""
    old, dtype = call.inputs[index]
    layouts = Memo[Layout, Layout | None](lambda layout: reshaped(layout, old, shape))
    pack, packed = generated.packer(runtime, old, dtype), (0, row_major(shape))

    def kernel(x: Buffer) -> Buffer:
        layout = layouts[x._layout]
        return x._view(shape, layout) if layout else pack(x)._view(shape, packed)

    return kernel


def reshape(runtime: Runtime, call: Call) -> Function:
    return reshaper(runtime, call, 0, call.outputs[0].shape)


def transpose(runtime: Runtime, call: Call) -> Function:
    perm = call.attrs["perm"]
    return _viewing(call.outputs[0].shape, lambda at: (at[0], tuple(at[1][i] for i in perm)))


def broadcast(runtime: Runtime, call: Call) -> Function:
    own, shape = call.inputs[0].shape, call.outputs[0].shape
    return _viewing(shape, lambda layout: iteration.broadcast(layout, own, len(shape)))


def _constant(runtime: Runtime, call: Call, value: int) -> Buffer:
    shape, dtype = call.outputs[0]
    one = runtime.allocator.holding(np.full((), value, dtype.dtype))
    return one._view(shape, (0, (0,) * len(shape)))


def constant_like(runtime: Runtime, call: Call) -> Function:
    constant = _constant(runtime, call, call.op.name == "OnesLike")
    return lambda x: constant


def _sliced(layout: Layout, begin: Sequence[int], steps: Sequence[int]) -> Layout:
    offset, strides = layout
    offset += sum(first * stride for first, stride in zip(begin, strides, strict=True))
    return offset, tuple(step * stride for step, stride in zip(steps, strides, strict=True))


def _steps(call: Call, shape: Shape) -> list[int]:
    """A slice's steps. That along an axis of one element may be too large to multiply by."""
    return [step if n > 1 else 1 for step, n in zip(call.attrs["strides"], shape, strict=True)]


def strided_slice(runtime: Runtime, call: Call) -> Function:
    shape = call.outputs[0].shape
    return _viewing(shape, lambda at: _sliced(at, call.attrs["begin"], _steps(call, shape)))


def _filling(runtime: Runtime, call: Call, parts: Sequence[tuple[Shape, Layout]]) -> Function:
    """A kernel that copies each of its arguments, of a given shape, to a place in the output."""
    dtype, make = call.outputs[0].dtype, runtime.allocator.maker(*call.outputs[0])

    def copiers(shape: Shape, target: Layout) -> Memo[Layout, Launch]:
        return Memo(lambda source: generated.copier(runtime, dtype, shape, source, target))

    copies = [copiers(*part) for part in parts]

    def kernel(*values: Buffer) -> Buffer:
        out = make()
        for x, copy in zip(values, copies, strict=True):
            copy[x._layout](x.memory, out.memory)
        return out

    return kernel


def embed(runtime: Runtime, call: Call) -> Function:
    own, shape = call.inputs[0].shape, call.outputs[0].shape
    whole, zeros = (0, row_major(shape)), _constant(runtime, call, 0)
    place = _sliced(whole, call.attrs["begin"], _steps(call, own))
    fill = _filling(runtime, call, [(shape, whole), (own, place)])
    return lambda dy: fill(zeros, dy)


def concat(runtime: Runtime, call: Call) -> Function:
    axis, strides = call.attrs["axis"], row_major(call.outputs[0].shape)
    starts = accumulate((spec.shape[axis] for spec in call.inputs), initial=0)
    places = [(start * strides[axis], strides) for start in starts]
    return _filling(runtime, call, [(x.shape, places[i]) for i, x in enumerate(call.inputs)])

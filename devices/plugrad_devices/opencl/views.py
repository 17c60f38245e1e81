"""Kernels that only give another view of the same memory."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plugrad_core.extend import Call
from plugrad_devices.compiler.affine import row_major
from plugrad_devices.compiler.regions import Layout
from plugrad_devices.memo import Memo
from plugrad_devices.opencl.buffers import Buffer, Shape
from plugrad_devices.opencl.device import OpenClDevice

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


def reshape(device: OpenClDevice, call: Call) -> Function:
    old, shape = call.inputs[0].shape, call.outputs[0].shape
    layouts = Memo[Layout, Layout | None](lambda layout: reshaped(layout, old, shape))
    pack, packed = device.contiguous, (0, row_major(shape))

    def kernel(x: Buffer) -> Buffer:
        layout = layouts[x._layout]
        return x._view(shape, layout) if layout else pack(x)._view(shape, packed)

    return kernel


def bitcast(device: OpenClDevice, call: Call) -> Function:
    shape, dtype = call.outputs[0]

    def kernel(x: Buffer) -> Buffer:
        view = device.contiguous(x)._view(shape, (0, row_major(shape)))
        view.dtype = dtype
        return view

    return kernel


def transpose(device: OpenClDevice, call: Call) -> Function:
    perm = call.attrs["perm"]
    return _viewing(call.outputs[0].shape, lambda at: (at[0], tuple(at[1][i] for i in perm)))


def broadcast(device: OpenClDevice, call: Call) -> Function:
    own, shape = call.inputs[0].shape, call.outputs[0].shape

    def repeated(layout: Layout) -> Layout:
        strides = (0 if size == 1 else stride for size, stride in zip(own, layout[1], strict=True))
        return layout[0], (*[0] * (len(shape) - len(own)), *strides)

    return _viewing(shape, repeated)


def constant_like(device: OpenClDevice, call: Call) -> Function:
    shape, dtype = call.outputs[0]
    one = device.upload(np.full((), call.op.name == "OnesLike", dtype.dtype))
    constant = one._view(shape, (0, (0,) * len(shape)))
    return lambda x: constant


def _sliced(layout: Layout, begin: Sequence[int], steps: Sequence[int]) -> Layout:
    offset, strides = layout
    offset += sum(first * stride for first, stride in zip(begin, strides, strict=True))
    return offset, tuple(step * stride for step, stride in zip(steps, strides, strict=True))


def _steps(call: Call, shape: Shape) -> list[int]:
    """A slice's steps. That along an axis of one element may be too large to multiply by."""
    return [step if n > 1 else 1 for step, n in zip(call.attrs["strides"], shape, strict=True)]


def strided_slice(device: OpenClDevice, call: Call) -> Function:
    shape = call.outputs[0].shape
    return _viewing(shape, lambda at: _sliced(at, call.attrs["begin"], _steps(call, shape)))

"""The ops that have a native OpenCL kernel."""

from collections.abc import Callable
from typing import Any

from plugrad_core.extend import Call, Device, Op, PreparedKernel
from plugrad_devices.codegen import calls
from plugrad_devices.opencl import indexing, matmul, movement, scans
from plugrad_devices.opencl.device import OpenClDevice
from plugrad_devices.opencl.runtime import Runtime

_OWN: dict[str, Callable[[Runtime, Call], Any]] = {
    "BroadcastTo": movement.broadcast,
    "ConcatV2": movement.concat,
    "Cumprod": scans.scan,
    "Cumsum": scans.scan,
    "ExpandDims": movement.reshape,
    "Fill": movement.broadcast,
    "Gather": indexing.gather,
    "MatMul": matmul.matmul,
    "OnesLike": movement.constant_like,
    "Reshape": movement.reshape,
    "ScatterAddRows": indexing.scatter_add,
    "Squeeze": movement.reshape,
    "StridedSlice": movement.strided_slice,
    "StridedSliceGrad": movement.embed,
    "Transpose": movement.transpose,
    "ZerosLike": movement.constant_like,
}


def kernel_for(op: Op, device: Device) -> PreparedKernel | None:
    if not isinstance(device, OpenClDevice):
        return None
    if own := _OWN.get(op.name):
        return PreparedKernel(lambda call: own(device._runtime, call), direct=True)
    shared = calls.KERNELS.get(op.name) or (calls.elementwise if op.expression else None)
    return PreparedKernel(shared, direct=True) if shared else None

"""The ops that have a native OpenCL kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

from plugrad_core.extend import Call, Device, Op, PreparedKernel
from plugrad_devices.compiler import lowering
from plugrad_devices.opencl import scans, scatter, views
from plugrad_devices.opencl.device import OpenClDevice

_OWN: dict[str, Callable[[OpenClDevice, Call], Any]] = {
    **dict.fromkeys(("BroadcastTo", "Fill"), views.broadcast),
    **dict.fromkeys(("Cumprod", "Cumsum"), scans.scan),
    **dict.fromkeys(("ExpandDims", "Reshape", "Squeeze"), views.reshape),
    **dict.fromkeys(("OnesLike", "ZerosLike"), views.constant_like),
    "Bitcast": views.bitcast,
    **dict.fromkeys(("ScatterAddRows", "ScatterMaxRows", "ScatterMulRows"), scatter.scatter),
    "StridedSlice": views.strided_slice,
    "Transpose": views.transpose,
}
_SLICED = ("SplitV", "Unpack")  # Their formulas give views.


def kernel_for(op: Op, device: Device) -> PreparedKernel | None:
    if not isinstance(device, OpenClDevice):
        return None
    if own := _OWN.get(op.name):
        return PreparedKernel(partial(own, device), direct=True)
    is_compiled = op.expression or (op.name in lowering.RULES and op.name not in _SLICED)
    return PreparedKernel(device._compiled, direct=True) if is_compiled else None


def compiler_of(device: Device) -> Any:
    """None for a device of another plugin, which has overridden the backend."""
    return device._target.compiler if isinstance(device, OpenClDevice) else None

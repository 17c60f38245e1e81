"""Elementwise kernels, from the NumPy function in an op's definition."""

from collections.abc import Callable
from typing import Any

from plugrad_core.extend import Call, dtypes

Function = Callable[..., Any]
HALVES = (dtypes.float16, dtypes.bfloat16)


def widened(function: Function, call: Call) -> Function:
    """`function` on float32 copies of half-precision inputs, rounded once at the end."""
    halves = [spec.dtype in HALVES for spec in call.inputs]
    if not any(halves):
        return function
    result = call.outputs[0].dtype.dtype

    def wide(*arrays: Any) -> Any:
        inputs = [
            x.astype("float32") if half else x for x, half in zip(arrays, halves, strict=True)
        ]
        return function(*inputs).astype(result)

    return wide

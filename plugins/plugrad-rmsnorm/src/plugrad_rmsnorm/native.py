"""Builds and launches the kernels in rmsnorm.cl and rmsnorm.cu, which take the same arguments."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from plugrad.extend import Call

_GPU_THREADS = 128
# The backward pass keeps a row of partial sums for each group, so the groups are few.
_MOST_GROUPS = {"cpu": 128, "gpu": 1024}


class _Launcher:
    """A group of threads works on one row at a time. On a CPU a group is one thread."""

    def __init__(self, call: Call) -> None:
        self.device: Any = call.device
        shape, self.dtype = call.inputs[0]
        self.rows, self.columns = math.prod(shape[:-1]), shape[-1]
        self.threads = _GPU_THREADS if self.device.is_gpu else 1
        self.groups = min(self.rows, _MOST_GROUPS["gpu" if self.device.is_gpu else "cpu"])
        self._epsilon = self.dtype.as_numpy_dtype(call.attrs["epsilon"])

    def build(self, name: str, groups: int, rows: int) -> Callable[..., None]:
        """A function that launches a kernel on buffers, followed by the sizes and epsilon."""
        is_cuda, c_type = self.device.backend == "cuda", {4: "float", 8: "double"}[self.dtype.size]
        text = Path(__file__).with_name("rmsnorm.cu" if is_cuda else "rmsnorm.cl").read_text()
        defined = {"T": c_type, "T8": f"{c_type}8", "THREADS": self.threads}
        source = "".join(f"#define {key} {value}\n" for key, value in defined.items()) + text
        launch = self.device.build(source, name)
        size = groups if is_cuda else groups * self.threads  # OpenCL counts threads, CUDA blocks.
        numbers = np.int64(rows), np.int64(self.columns), self._epsilon
        contiguous = self.device.contiguous
        return lambda *buffers: launch(size, self.threads, *map(contiguous, buffers), *numbers)


def forward(call: Call) -> Callable[..., Any]:
    on = _Launcher(call)
    normalize = on.build("normalize_rows", on.groups, on.rows)

    def kernel(x: Any, scale: Any) -> Any:
        y = on.device.empty(*call.outputs[0])
        normalize(x, scale, y)
        return y

    return kernel


def backward(call: Call) -> Callable[..., Any]:
    on = _Launcher(call)
    differentiate = on.build("differentiate_rows", on.groups, on.rows)
    add_up = on.build("add_rows", -(-on.columns // on.threads), on.groups)

    def kernel(upstream: Any, x: Any, scale: Any) -> list[Any]:
        for_x, for_scale = (on.device.empty(*spec) for spec in call.outputs)
        partial = on.device.empty((on.groups, on.columns), on.dtype)
        differentiate(upstream, x, scale, for_x, partial)
        add_up(partial, for_scale)
        return [for_x, for_scale]

    return kernel

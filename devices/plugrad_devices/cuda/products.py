"""Matrix products through cuBLAS."""

import math
from typing import Any

from plugrad_core.extend import Call, dtypes
from plugrad_devices.arrays.elementwise import Function, widened
from plugrad_devices.cuda.device import CudaDevice


def suits_cublas(call: Call) -> bool:
    """CuPy multiplies integers by kernels of its own. For a single result it sums the rounded
    products, which overflow in half precision."""
    (shape, dtype), depth = call.outputs[0], math.prod(call.inputs[0].shape)
    return dtype.is_complex or bool(dtype.is_floating and depth and math.prod(shape) > 1)


def matmul(device: CudaDevice, call: Call) -> Function:
    """CuPy's product of two matrices reads transposes in place, and heeds `CUPY_TF32`. It takes
    half precision as it is, and sums in float32. Its product of batches does none of that."""
    flips = call.attrs["transpose_a"], call.attrs["transpose_b"]
    (a_shape, dtype), (b_shape, _) = call.inputs
    a_groups, b_groups = (math.prod(each[:-2]) for each in (a_shape, b_shape))
    cupy, shape = device._cupy, call.outputs[0].shape

    def product(*operands: Any) -> Any:
        pairs = zip(operands, flips, strict=True)
        return cupy.matmul(*(x.swapaxes(-1, -2) if flip else x for x, flip in pairs))

    if b_groups != 1 or (flips[0] and a_groups != 1):
        return widened(product, call)

    def of_matrices(a: Any, b: Any) -> Any:
        """The rows of all the groups of `a` are one tall matrix."""
        a = a if a.ndim == 2 else a.reshape(math.prod(a_shape[:-1]), a_shape[-1])
        result = product(a, b if b.ndim == 2 else b.reshape(b_shape[-2:]))
        return result if len(shape) == 2 else result.reshape(shape)

    # cuBLAS has bfloat16 from compute capability 8 on.
    lacks = dtype is dtypes.bfloat16 and device._properties["major"] < 8
    return widened(of_matrices, call) if lacks else of_matrices

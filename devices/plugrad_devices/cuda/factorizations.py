"""Kernels that factorize matrices, through cuSOLVER and cuBLAS.

They decline a matrix that is empty, is not finite, or makes its routine fail. The host then gives
its own result or error, so those are the same on each device.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np

from plugrad_core.extend import Call
from plugrad_devices.arrays.elementwise import Function
from plugrad_devices.arrays.factorizations import (
    FUNCTIONS,
    Library,
    in_working_precision,
    one_by_one,
)
from plugrad_devices.cuda.device import CudaDevice


@cache
def _library(cupy: Any) -> Library:
    """CuPy takes a batch to Jacobi's method, which suits only small matrices."""
    scipy = import_module("cupyx.scipy.linalg")
    routines = {
        name: one_by_one(cupy, getattr(cupy.linalg, name), if_small=getattr(cupy.linalg, name))
        for name in ("eigh", "eigvalsh", "svd")
    }
    return Library(
        cupy,
        SimpleNamespace(qr=cupy.linalg.qr, **routines),
        partial(scipy.lu_factor, check_finite=False),
        lambda matrix, rhs, lower: scipy.solve_triangular(matrix, rhs, lower=lower),
    )


def _kernel(function: Function, device: CudaDevice, call: Call) -> Any:
    if not all(math.prod(spec.shape) for spec in call.inputs):
        return NotImplemented
    cupy, errstate = device._cupy, import_module("cupyx").errstate

    def if_finite(matrix: Any, *others: Any, **attrs: Any) -> Any:
        if not cupy.isfinite(matrix).all():
            raise np.linalg.LinAlgError
        return function(_library(cupy), matrix, *others, **attrs)

    compute = in_working_precision(if_finite, call)

    def run(*arrays: Any) -> Any:
        try:
            with errstate(linalg="raise"):  # By default CuPy ignores a failure.
                return compute(*arrays)
        except (np.linalg.LinAlgError, RuntimeWarning):  # `lu_factor` warns, which may raise.
            return NotImplemented
        except (ImportError, RuntimeError) as error:
            if type(error) in (ImportError, RuntimeError):  # cuSOLVER is missing, or too old.
                return NotImplemented
            raise

    return run


KERNELS: dict[str, Callable[[CudaDevice, Call], Any]] = {
    **{name: partial(_kernel, function) for name, function in FUNCTIONS.items()},
    "CholeskyOrNan": partial(_kernel, FUNCTIONS["Cholesky"]),
}

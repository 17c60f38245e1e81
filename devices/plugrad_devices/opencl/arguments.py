"""Checks what a kernel's author passes to `launch`. The driver checks only sizes."""

import re
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from plugrad_core.extend import errors
from plugrad_devices.opencl.buffers import Buffer

_SCALARS = {
    "char": "int8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "uchar": "uint8",
    "ushort": "uint16",
    "uint": "uint32",
    "ulong": "uint64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
}


class Parameter(NamedTuple):
    """`where` names it in an error. `c_type` is empty if the driver does not tell."""

    where: str
    c_type: str = ""

    def checked(self, value: Any) -> Any:
        """What pyopencl takes for `value`."""
        wanted = _SCALARS.get(self.c_type)
        if type(value) in (bool, int, float):
            example = f"np.{wanted}(x)" if wanted else "np.int32(n) or np.float32(x)"
            raise errors.ArgumentTypeError(
                f"{self.where} is a Python {type(value).__name__}, which has no C type. "
                f"Pass a NumPy scalar, such as {example}."
            )
        is_number = isinstance(value, np.generic) and not isinstance(value, np.void)
        if is_number and self.c_type.endswith("*"):
            raise self._mismatch(f"np.{value.dtype}", "a buffer")
        if is_number and wanted and _bits(value.dtype) != _bits(np.dtype(wanted)):
            raise self._mismatch(f"np.{value.dtype}", f"np.{wanted}(x)")
        if not isinstance(value, Buffer):
            return value
        if wanted:
            raise self._mismatch("a buffer", f"np.{wanted}(x)")
        floats = re.fullmatch(r"(half|float|double)\d*\s*\*", self.c_type)
        if floats and value.dtype.name != _SCALARS[floats[1]]:  # Integers may stand for any bits.
            raise self._mismatch(
                f"a buffer of {value.dtype}",
                f"one of {_SCALARS[floats[1]]}: register the kernel with `dtypes=`",
            )
        if value.offset or not value._is_row_major():
            raise errors.InvalidArgumentError(
                f"{self.where} is a strided view. Pass device.contiguous(buffer), or "
                "buffer.memory together with its offset and strides."
            )
        return value.memory

    def _mismatch(self, given: str, wanted: str) -> Exception:
        return errors.ArgumentTypeError(
            f"{self.where} is declared as {self.c_type}, and was given {given}. Pass {wanted}."
        )


def _bits(dtype: np.dtype[Any]) -> tuple[bool, int]:
    """Integers of one size may stand for each other, as in C."""
    return dtype.kind == "f", dtype.itemsize


def parameters(kernel: cl.Kernel, name: str) -> list[Parameter]:
    def parameter(index: int) -> Parameter:
        try:
            own = kernel.get_arg_info(index, cl.kernel_arg_info.NAME)
            c_type = kernel.get_arg_info(index, cl.kernel_arg_info.TYPE_NAME)
        except cl.Error:  # A driver need not know them for a kernel from the cache.
            return Parameter(f"Argument {index} of {name}")
        return Parameter(f"Argument {index} ({own}) of {name}", str(c_type))

    return [parameter(index) for index in range(kernel.num_args)]

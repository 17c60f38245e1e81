"""The parameters of an author's kernel, as the driver tells them, and the arguments for them."""

from typing import Any

import pyopencl as cl

from plugrad_devices.opencl.buffers import Buffer
from plugrad_devices.parameters import Parameter


def checked(parameter: Parameter, value: Any) -> Any:
    """What pyopencl takes for `value`."""
    if not isinstance(value, Buffer):
        parameter.check_number(value)
        return value
    is_contiguous = not value.offset and value._is_row_major()
    instead = "buffer.memory together with its offset and strides"
    parameter.check_buffer(value.dtype.name, is_contiguous, instead)
    return value.memory


def parameters(kernel: cl.Kernel, name: str) -> list[Parameter]:
    def parameter(index: int) -> Parameter:
        try:
            own = kernel.get_arg_info(index, cl.kernel_arg_info.NAME)
            c_type = kernel.get_arg_info(index, cl.kernel_arg_info.TYPE_NAME)
        except cl.Error:  # A driver need not know them for a kernel from the cache.
            return Parameter(f"Argument {index} of {name}")
        return Parameter(f"Argument {index} ({own}) of {name}", str(c_type))

    return [parameter(index) for index in range(kernel.num_args)]

"""Building CUDA C kernels, which NVRTC does through CuPy, and checking their arguments."""

from typing import Any

from plugrad_core.extend import errors

BLOCK = 256
_NOT_FOUND = 500


def build(cupy: Any, source: str, name: str, options: tuple[str, ...]) -> Any:
    """CuPy's `RawKernel`, built for the current GPU. CuPy keeps the binary on disk."""
    kernel = cupy.RawKernel(source, name, options)
    try:
        kernel.compile()
    except cupy.cuda.compiler.CompileException as error:
        raise errors.DeviceError(
            f"The CUDA kernel {name!r} does not build. Fix its source. NVRTC says:\n{error}"
        ) from None
    except cupy.cuda.driver.CUDADriverError as error:
        if error.status != _NOT_FOUND:
            raise
        raise errors.DeviceError(
            f"The CUDA source has no kernel {name!r}. "
            f'Declare it as `extern "C" __global__ void {name}(...)`.'
        ) from None
    return kernel


def check_argument(cupy: Any, kernel: str, index: int, value: Any) -> None:
    """CuPy would pass these unchecked, and the kernel would silently misread them."""
    if type(value) in (bool, int, float):
        raise errors.ArgumentTypeError(
            f"Argument {index} of {kernel} is a Python {type(value).__name__}, whose C type is "
            "unknown. Pass a NumPy scalar, such as np.int32(n) or np.float32(x)."
        )
    if isinstance(value, cupy.ndarray) and not value.flags.c_contiguous:
        raise errors.InvalidArgumentError(
            f"Argument {index} of {kernel} is a strided view. Pass device.contiguous(buffer), or "
            "buffer.data together with its strides."
        )

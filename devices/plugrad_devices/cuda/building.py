"""Building CUDA C kernels, which NVRTC does through CuPy, and checking their arguments."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from plugrad_core.extend import errors
from plugrad_devices.parameters import Parameter

BLOCK = 256
_NOT_FOUND = 500
_QUALIFIERS = {"*", "const", "volatile", "signed", "unsigned", "__restrict__", "__restrict"}
# As OpenCL C spells them. A bare `long` has 32 bits on Windows, so nothing is asked of it.
_TYPES = {"long long": "long", "size_t": "ulong", "__half": "half", "long": "long int"}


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


def parameters(source: str, name: str) -> list[Parameter] | None:
    """A kernel's parameters, read from its source since CUDA does not tell them.

    Plain `#define`s and `typedef`s are followed. None if the kernel's head is not spelled out once.
    """
    text = re.sub(r"//.*|/\*[\s\S]*?\*/", " ", source)
    heads = re.findall(rf"\bvoid\s+{re.escape(name)}\s*\(([\w\s,*]*)\)\s*\{{", text)
    if len(heads) != 1:
        return None
    pairs = re.findall(r"(?m)^\s*#\s*define\s+(\w+)\b(.*)", text)
    pairs += [(new, old) for old, new in re.findall(r"typedef\s+([\w\s*]+?)\b(\w+)\s*;", text)]
    aliases = dict(pairs)
    for alias, count in Counter(alias for alias, _ in pairs).items():
        aliases[alias] = aliases[alias] if count == 1 else "unknown"  # An `#if` decides.
    if any("," in aliases.get(word, "") for word in re.findall(r"\w+", heads[0])):
        return None
    found = []
    for index, declaration in enumerate(
        heads[0].split(",") if heads[0].strip() not in ("", "void") else ()
    ):
        *words, own = re.findall(r"\w+|\*", declaration)
        for _ in range(4):
            words = re.findall(r"\w+|\*", " ".join(aliases.get(word, word) for word in words))
        kind = " ".join(word for word in words if word not in _QUALIFIERS)
        c_type = _TYPES.get(kind, kind) + "*" * ("*" in (*words, own))
        found.append(Parameter(f"Argument {index} ({own}) of {name}", c_type))
    return found


def check_arguments(
    cupy: Any, name: str, declared: Sequence[Parameter] | None, args: Sequence[Any]
) -> None:
    """CuPy would pass them unchecked, and the kernel would silently misread them."""
    if declared is not None and len(args) != len(declared):
        raise errors.ArgumentTypeError(f"{name} takes {len(declared)} arguments, not {len(args)}.")
    for index, value in enumerate(args):
        parameter = declared[index] if declared else Parameter(f"Argument {index} of {name}")
        if isinstance(value, cupy.ndarray):
            instead = "buffer.data together with its strides"
            parameter.check_buffer(value.dtype.name, value.flags.c_contiguous, instead)
        else:
            parameter.check_number(value)

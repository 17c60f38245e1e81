"""What PoCL, the driver for CPUs, needs in order to start, to build quickly and to be safe."""

from __future__ import annotations

import atexit
import ctypes
import math
import os
import re
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from plugrad_core.extend import errors
from plugrad_devices.compiler import expressions

if TYPE_CHECKING:
    import pyopencl as cl

WITHOUT_HEADER = "-D_OPENCL_H_"
"""Skips 18,000 lines of declarations, which take ten times as long as a kernel's own source."""

_OVERLOADED = "__attribute__((overloadable))"
_PURE = "__attribute__((overloadable, const))"


@contextmanager
def starting() -> Iterator[None]:
    """The settings for PoCL to read as it starts. The user's own come first."""
    # One build then serves every work-group size, and a cached binary needs no more compiling.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    # PoCL aborts the process over a damaged file in its own cache, so it gets an empty one.
    scratch = None if "POCL_CACHE_DIR" in os.environ else _scratch_directory()
    if scratch:
        os.environ["POCL_CACHE_DIR"] = scratch
    try:
        yield
    finally:
        if scratch:
            del os.environ["POCL_CACHE_DIR"]


def _scratch_directory() -> str | None:
    with suppress(OSError, AttributeError):  # Only Linux knows of ST_NOEXEC.
        if not os.statvfs(tempfile.gettempdir()).f_flag & os.ST_NOEXEC:
            path = tempfile.mkdtemp(prefix="plugrad-pocl-")
            atexit.register(_remove, path, os.getpid())
            return path
    return None


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(path, ignore_errors=True)


def is_wheel(device: cl.Device) -> bool:
    """Whether the driver is the one release of PoCL that pip installs."""
    return "PoCL 3.0-rc2" in device.platform.version and "x86_64" in device.version


def has_threads(device: cl.Device) -> bool:
    """Whether this is PoCL's usual device, and not the one that runs in the caller's thread."""
    threaded = re.match(r"pthread|cpu-(?!minimal)", device.name)
    return "PoCL" in device.platform.version and bool(threaded)


def require_linker() -> None:
    """Without one, PoCL ends the process."""
    if not shutil.which("ld"):
        raise errors.DeviceError(
            "PoCL needs the linker `ld` to build kernels, and there is none on the PATH. "
            "Install binutils."
        )


def name_the_processor(device: cl.Device) -> None:
    """Let the wheel's PoCL build on a processor that is newer than its compiler, such as Zen 5.

    It calls such a processor "generic", which its own compiler then refuses, and it has no setting
    for the name. So the name is replaced in its record of the device, by that of the processor
    for which the library of built-in functions that it picks was made. If the record is not as
    expected it is left alone, and the first build fails with the way out.
    """
    if not device.version.endswith("-generic"):
        return
    with suppress(OSError), open("/proc/self/mem", "rb", buffering=0) as memory:

        def text_at(address: int) -> bytes:
            with suppress(OSError, OverflowError):  # Unlike a pointer, the file cannot crash.
                return os.pread(memory.fileno(), 32, address).partition(b"\0")[0]
            return b""

        field = device.int_ptr + 79 * 8  # The target triple, and then the processor.
        triple, name = map(text_at, struct.unpack("2Q", os.pread(memory.fileno(), 16, field)))
        if triple.startswith(b"x86_64-") and name == b"generic":
            flags = Path("/proc/cpuinfo").read_text().split()
            known = {"avx512vl": b"skylake-avx512", "avx2": b"haswell"}
            name = next((cpu for flag, cpu in known.items() if flag in flags), b"x86-64")
            duplicate = ctypes.CDLL(None).strdup  # The driver may free it.
            duplicate.restype = ctypes.c_void_p
            ctypes.c_void_p.from_address(field + 8).value = duplicate(name)


def _is_of_floats(name: str) -> bool:
    """Whether it is one of C's math functions, and takes and gives floats alone."""
    in_c = hasattr(math, name) or name in ("fmax", "fmin", "rint")
    return in_c and not re.fullmatch(r"is\w+|frexp|ldexp|modf", name)


def declarations(source: str) -> str:
    """What `source` needs of the header, if it calls only what the built-in kernels do."""
    floats, lines = ["float", "double"], [f"ulong {_PURE} mul_hi(ulong, ulong);"]
    for name, count in sorted(expressions.functions_in(source).items()):
        if _is_of_floats(name):
            lines += [f"{t} {_PURE} {name}({', '.join([t] * count)});" for t in floats]
        elif re.fullmatch(r"get_(global|group|local)_id", name):
            lines += [f"size_t {_PURE} {name}(uint);"]
        elif name == "barrier":
            lines += ["void __attribute__((overloadable, convergent)) barrier(uint);"]
        elif name == "atomic_cmpxchg":
            lines += [f"int {_OVERLOADED} atomic_cmpxchg(volatile __global int *, int, int);"]
    return "\n".join([*lines, "#line 1", ""])

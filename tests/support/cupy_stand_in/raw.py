"""The stand-in's `RawKernel`: NVRTC builds the source for an H100, and g++ to run here."""

import ctypes
import ctypes.util
import math
import re
import subprocess
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path

import numpy as np

from support.cupy_stand_in.arrays import ndarray
from support.cupy_stand_in.gpus import CUDADriverError, current, queue, set_device
from support.cupy_stand_in.routines import has_broken_fence
from support.requirements import need, need_program

_CUPY_OPTIONS = ("--std=c++17", "-ftz=true", "-arch=sm_90", "--device-as-default-execution-space")
_MOST_ARGUMENT_BYTES = 4096
_running = threading.Lock()  # The shim keeps the thread's numbers in globals.

cubins = {}
"""What NVRTC has built, by source."""


class CompileException(Exception):
    pass


@cache
def nvrtc():
    """NVIDIA's compiler, from its wheel or from the system, or None. It needs no GPU."""
    for folder in sys.path:
        for path in Path(folder).glob("nvidia/*/lib/libnvrtc.so*"):
            # NVRTC opens this by its bare name, and 13.0 does not look beside itself.
            for builtins in path.parent.glob("libnvrtc-builtins.so*"):
                ctypes.CDLL(str(builtins))
            return ctypes.CDLL(str(path))
    name = ctypes.util.find_library("nvrtc")
    return name and ctypes.CDLL(name)


def _build_for_gpu(code, options):
    compiler, program = nvrtc(), ctypes.c_void_p()
    major, minor = ctypes.c_int(), ctypes.c_int()
    compiler.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    if major.value >= 13:  # The binary never runs, and to optimize it takes most of the time.
        options = (*options, "--Ofast-compile=max")
    words = [option.encode() for option in (*options, *_CUPY_OPTIONS)]

    def fetch(what):
        size = ctypes.c_size_t()
        getattr(compiler, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        getattr(compiler, f"nvrtcGet{what}")(program, data)
        return data

    compiler.nvrtcCreateProgram(ctypes.byref(program), code.encode(), b"kernel.cu", 0, None, None)
    try:
        if compiler.nvrtcCompileProgram(
            program, len(words), (ctypes.c_char_p * len(words))(*words)
        ):
            raise CompileException(fetch("ProgramLog").value.decode())
        cubins[code] = fetch("CUBIN").raw
    finally:
        compiler.nvrtcDestroyProgram(ctypes.byref(program))


@cache
def _build(code, name, options):
    need(sys.platform == "linux", "Linux, to run CUDA C on the host")
    if nvrtc():
        _build_for_gpu(code, options)
    if not re.search(rf'extern\s+"C"[^;()]*(\([^;]*\))?[^;()]*\b{re.escape(name)}\s*\(', code):
        raise CUDADriverError(500)
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernel.so")
        command = [need_program("g++"), "-std=c++17", "-shared", "-fPIC", "-w", "-fwrapv", "-pipe"]
        command += ["-nostdlib", "-fno-exceptions", "-ffp-contract=off", "-Wl,-Bsymbolic"]
        command += [option for option in options if option.startswith("-D")]
        command += ["-include", Path(__file__).with_name("shim.h"), "-o", library, "-xc++", "-"]
        source = f"{code}\nENTRY_POINTS({name})\n"
        built = subprocess.run(
            [*command, "-lm"], input=source, capture_output=True, text=True, check=False
        )
        if built.returncode:
            raise CompileException(built.stderr)
        return ctypes.CDLL(str(library))


def _by_value(argument, kind, size):
    """An argument's bytes. CUDA would pass them unchecked, and the kernel would misread them."""
    if isinstance(argument, ndarray):
        fits = kind in "rw" and size in (argument.dtype.itemsize, 1)
        value = np.array(argument._host.ctypes.data, np.uintp)
    else:
        value = np.array(argument)
        if value.size != 1 or value.dtype.kind not in "biufV":
            raise TypeError(f"Unsupported type {type(argument)}")
        fits = kind == ("f" if value.dtype.kind == "f" else "i") and size == value.nbytes
    if not fits:
        raise TypeError(f"A {value.dtype} is passed for a parameter of kind {kind}{size}.")
    return value


class RawKernel:
    def __init__(self, code, name, options=()):
        self._key = code, name, options
        self._has_barriers = bool(re.search("__sync|__shfl", code))

    def compile(self):
        set_device(current.gpu)  # It loads the binary there.
        _build(*self._key)

    def __call__(self, grid, block, args, *, shared_mem=0):
        if type(grid) is not tuple or type(block) is not tuple:
            raise TypeError("The grid and the block are tuples.")
        library, parameters = _build(*self._key), (ctypes.c_int * 1024)()
        count = library.shim_describe(parameters)
        kinds, sizes = parameters[: 2 * count : 2], parameters[1 : 2 * count : 2]
        values = [_by_value(*each) for each in zip(args, map(chr, kinds), sizes, strict=True)]
        grid, block = ((*each, 1, 1)[:3] for each in (grid, block))
        too_large = math.prod(block) > 1024 or grid[0] >= 1 << 31 or max(grid[1:]) >= 1 << 16
        if too_large or sum(value.nbytes for value in values) > _MOST_ARGUMENT_BYTES:
            raise CUDADriverError(1)
        if shared_mem:
            raise NotImplementedError("The stand-in has shared memory of a fixed size only.")
        arrays = [each for each in args if isinstance(each, ndarray)]
        _queue(arrays, grid)
        with _running:
            library.shim_launch(
                (ctypes.c_uint * 6)(*(max(size, 1) for size in (*grid, *block))),
                (ctypes.c_void_p * count)(*(value.ctypes.data for value in values)),
                self._has_barriers,
            )
        if any(has_broken_fence(each._host) for each in arrays):
            raise AssertionError(f"The kernel {self._key[1]} wrote outside its buffer.")


class CountedKernel:
    """A `RawKernel` that is neither built nor run, for tests that only count calls."""

    def __init__(self, code, name, options=()):
        pass

    def compile(self):
        pass

    def __call__(self, grid, block, args):
        _queue(args, grid)


def _queue(args, grid):
    """Of its arrays, those that are new are taken to be written."""
    blocks = [each._memory for each in args if isinstance(each, ndarray)]
    queue(*blocks, written=[each for each in blocks if not each.writes], detail=grid)

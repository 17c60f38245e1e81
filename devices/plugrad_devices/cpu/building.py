"""Builds C into a loaded library with the system's compiler, through the cache on disk."""

import ctypes
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from functools import lru_cache
from pathlib import Path

from plugrad_core.extend import errors
from plugrad_devices import build_cache
from plugrad_devices.cpu.dialect import vector_library

# Nothing here changes a result: ops round one by one, and NaN and infinity keep their meaning.
_FLAGS = [
    *("-O1", "-ftree-vectorize", "-fopenmp-simd", "-shared", "-fPIC", "-pipe", "-w", "-std=gnu11"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fwrapv"),
    # Else its register allocator takes ten times as long over a long chain and its gradient.
    "-fno-tree-ter",
    # Else GCC merges a sine and a cosine into one call, which it cannot make a vector of.
    *("-fno-builtin-sin", "-fno-builtin-sinf"),
    *(("-march=native", "-mprefer-vector-width=512") if platform.machine() == "x86_64" else ()),
]


def find_compiler() -> tuple[str, ...] | None:
    """The command in `CC`, or else the first of cc, gcc and clang on the PATH."""
    if os.name != "posix":
        return None
    chosen = shlex.split(os.environ.get("CC", ""))
    for name, *arguments in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(name):
            return path, *arguments
    return None


@lru_cache(maxsize=1024)
def build(source: str, compiler: tuple[str, ...]) -> ctypes.CDLL:
    # The file's size and date stand for the compiler's version, so a warm start runs no program.
    installed = os.stat(compiler[0])
    version = f"{os.path.realpath(compiler[0])} {installed.st_size} {installed.st_mtime_ns}"
    command = [
        *compiler,
        *_FLAGS,
        "-x",
        "c",
        "-",
        *["-l:libmvec.so.1"] * bool(vector_library()),
        "-lm",
    ]
    entry = build_cache.Entry(
        "cpu", source, version, *command, build_cache.processor(), *platform.libc_ver()
    )
    with tempfile.TemporaryDirectory(prefix="plugrad-") as folder:
        # A library is known by its path, so no two may have had the same one.
        library = Path(folder, f"{entry.path.name}.so")
        if (content := entry.read()) is not None:
            library.write_bytes(content)
        else:
            result = subprocess.run(
                [*command, "-o", library],
                input=source,
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
            if result.returncode:
                raise errors.DeviceError(
                    f"{compiler[0]} could not build a kernel: {result.stderr.strip()[:400]} "
                    "Set CC to a C compiler that works, or use function(jit_compile=False)."
                )
            entry.write(library.read_bytes())
        try:
            return ctypes.CDLL(str(library))
        except OSError as error:
            if missing := re.search(r"undefined symbol: (?:__builtin_)?(\w+)", str(error)):
                raise errors.DeviceError(
                    f"C's math library has no {missing[1]}. Fix the `expression` that calls it."
                ) from None
            raise

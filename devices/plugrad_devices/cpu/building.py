"""Builds C into loaded libraries with the system's compiler, through the cache on disk."""

import ctypes
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from plugrad_core.extend import errors
from plugrad_devices import build_cache
from plugrad_devices.compiler.tasks import Function, name_for, source_of
from plugrad_devices.cpu import threads
from plugrad_devices.cpu.dialect import dialect, vector_library

Command = tuple[str, ...]

# Nothing here changes a result: ops round one by one, and NaN and infinity keep their meaning.
_FLAGS = [
    *("-ftree-vectorize", "-fopenmp-simd", "-shared", "-fPIC", "-pipe", "-w", "-std=gnu11"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fwrapv"),
    *(("-march=native", "-mprefer-vector-width=512") if platform.machine() == "x86_64" else ()),
]
_FOR_GCC = [
    "-O1",
    # Else its register allocator takes ten times as long over a long chain and its gradient.
    "-fno-tree-ter",
    # Else it moves both sides of a choice into branches, and makes no vectors of a long formula.
    "-fno-tree-sink",
    # Else it merges a sine and a cosine into one call, which it cannot make a vector of.
    *("-fno-builtin-sin", "-fno-builtin-sinf"),
]
_FOR_CLANG = ["-O2", "-fno-unroll-loops", "-fno-slp-vectorize"]

_addresses: dict[tuple[Command, str], int] = {}
_libraries: dict[str, ctypes.CDLL] = {}


def find_compiler() -> Command | None:
    """The command in `CC`, or else the first of cc, gcc and clang on the PATH."""
    if os.name != "posix":
        return None
    chosen = shlex.split(os.environ.get("CC", ""))
    for name, *arguments in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(name):
            return path, *arguments
    return (*chosen,) or None  # One that is named but missing fails at its first build.


@cache
def _identity(compiler: Command) -> tuple[str, ...]:
    """The file's size and date stand for its version, so a warm start runs no program."""
    installed = os.stat(compiler[0])
    version = f"{os.path.realpath(compiler[0])} {installed.st_size} {installed.st_mtime_ns}"
    flags = (*compiler, *_FLAGS, *_FOR_GCC, *_FOR_CLANG)
    return version, *flags, dialect().prelude, build_cache.processor(), *platform.libc_ver()


def _compile(compiler: Command, source: str, *arguments: str | Path) -> str:
    command = [*compiler, "-x", "c", "-", *arguments]
    result = subprocess.run(
        command, input=source, capture_output=True, text=True, errors="replace", check=False
    )
    if result.returncode:
        raise errors.DeviceError(
            f"{compiler[0]} could not build a kernel (status {result.returncode}). "
            f"{result.stderr.strip()[:400]} "
            "Set CC to a C compiler that works."
        )
    return result.stdout


@cache
def _flags(compiler: Command) -> list[str]:
    has_vectors = bool(vector_library())
    is_clang = "__clang__" not in _compile(compiler, "__clang__", "-E", "-P")
    own = [*_FOR_CLANG, *["-fveclib=libmvec"] * has_vectors] if is_clang else _FOR_GCC
    return [*_FLAGS, *own, *["-l:libmvec.so.1"] * has_vectors, "-lm", "-pthread"]


def _load(compiler: Command, name: str, source: str | None) -> ctypes.CDLL | None:
    """The library of that name. If the cache lacks it, it is built from `source`, if given."""
    entry = build_cache.Entry("cpu", name, *_identity(compiler))
    if (key := entry.path.name) in _libraries:
        return _libraries[key]
    with tempfile.TemporaryDirectory(prefix="plugrad-") as folder:
        # A library is known by its path, so no two may have had the same one.
        library = Path(folder, f"{key}.so")
        if (content := entry.read()) is not None:
            library.write_bytes(content)
        elif source is None:
            return None
        else:
            _compile(compiler, source, *_flags(compiler), "-o", library)
            entry.write(library.read_bytes())
        try:
            return _libraries.setdefault(key, ctypes.CDLL(str(library)))
        except OSError as error:
            if missing := re.search(r"undefined symbol: (?:__builtin_)?(\w+)", str(error)):
                raise errors.DeviceError(
                    f"C's math library has no {missing[1]}. Fix the `expression` that calls it."
                ) from None
            raise


def build(source: str, compiler: Command) -> ctypes.CDLL:
    library = _load(compiler, name_for("library", source), source)
    assert library is not None
    return library


def _source(functions: Sequence[Function]) -> str:
    """With an entry for each, of the one type that machine.c calls."""
    lines = [source_of(functions, dialect())]
    for each in functions:
        operands = [f"(void *)p[{k}]" for k in range(len(each.pointers))] + ["f"] * each.can_fault
        lines.append(
            f"void run_{each.name}(const long *n, long first, long last, char **p, long *f) "
            f"{{ {each.name}({', '.join(['n', 'first', 'last', *operands])}); }}"
        )
    return "\n".join(lines)


def addresses(functions: Iterable[Function], compiler: Command) -> dict[Function, int]:
    """Where each function is. Those that are new are built together, in a file for each core.

    The cache has an entry for each function, which names the library that holds it.
    """

    def index(function: Function) -> build_cache.Entry:
        return build_cache.Entry("cpu", function.name, *_identity(compiler))

    def note(function: Function, library: ctypes.CDLL) -> None:
        address = ctypes.cast(library[f"run_{function.name}"], ctypes.c_void_p).value
        _addresses[compiler, function.name] = address or 0

    def build_all(batch: Sequence[Function]) -> None:
        library = build(source := _source(batch), compiler)
        for function in batch:
            index(function).write(name_for("library", source).encode())
            note(function, library)

    wanted, missing = dict.fromkeys(functions), []
    for function in wanted:
        if (compiler, function.name) not in _addresses:
            name = index(function).read()
            if library := name and _load(compiler, name.decode(), None):
                note(function, library)
            else:
                missing.append(function)
    missing.sort(key=lambda function: -len(function.body))
    files = min(threads.COUNT, len(missing))
    threads.for_each(files, lambda i: build_all(missing[i::files]))
    return {function: _addresses[compiler, function.name] for function in wanted}

"""The CPU's dialect: plain C, with glibc's vector forms of the math functions if there are such."""

import ctypes
import platform
from functools import cache

from plugrad_devices.compiler import c_dialect, math_functions
from plugrad_devices.compiler.dialect import Dialect


@cache
def vector_library() -> ctypes.CDLL | None:
    """glibc's vector forms of the math functions, which are within 4 units in the last place."""
    try:
        return ctypes.CDLL("libmvec.so.1") if platform.machine() == "x86_64" else None
    except OSError:
        return None


@cache
def _library(name: str, single: bool) -> tuple[str, str]:
    """The functions that have vector forms are declared to."""
    declared = {}
    for type_, own, lanes in (("float", f"{name}f", 8), ("double", name, 4)):
        for count in (1, 2):
            if hasattr(vector_library(), f"_ZGVdN{lanes}{'v' * count}_{own}"):
                listed, attributes = (
                    ", ".join([type_] * count),
                    'const, nothrow, simd("notinbranch")',
                )
                declared[own] = f"{type_} {own}({listed}) __attribute__(({attributes}));"
    called, macro = c_dialect.library(name, single, declared)
    return called, "\n".join([*declared.values(), macro])


@cache
def dialect() -> Dialect:
    faster = ("cos", "sin") if vector_library() else ()
    return Dialect.for_c(
        library=_library,
        float32={name: body for name, body in math_functions.FLOAT32.items() if name not in faster},
        max_generic_size=16,
    )

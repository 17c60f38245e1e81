"""The kernel generator's plain C. It includes no header, so it builds quickly."""

import ctypes
import platform
from functools import cache

from plugrad_devices.codegen.dialect import Dialect
from plugrad_devices.codegen.expressions import FUNCTIONS

_ARGUMENT_COUNTS = dict.fromkeys(FUNCTIONS.values(), 1) | {
    "atan2": 2,
    "copysign": 2,
    "fmod": 2,
    "pow": 2,
}

_PRELUDE = """\
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
_Static_assert(sizeof(long) == 8, "long must have 64 bits");
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
static inline float as_float(uint x) { float y; __builtin_memcpy(&y, &x, 4); return y; }
static inline uint as_uint(float x) { uint y; __builtin_memcpy(&y, &x, 4); return y; }
#define report(faults, fault, index, size) ((faults)[0] = (fault))
"""


@cache
def vector_library() -> ctypes.CDLL | None:
    """glibc's vector forms of the math functions, which are within 4 units in the last place."""
    try:
        return ctypes.CDLL("libmvec.so.1") if platform.machine() == "x86_64" else None
    except OSError:
        return None


def _declare(name: str, count: int) -> str:
    """Declares a function for both floats, as one that has vector forms if it does."""
    lines, names = [], "xy"[:count]
    for type_, suffix, lanes in (("float", "f", 8), ("double", "", 4)):
        has_vectors = hasattr(vector_library(), f"_ZGVdN{lanes}{'v' * count}_{name}{suffix}")
        attributes = "const, nothrow" + ', simd("notinbranch")' * has_vectors
        lines += [
            f"{type_} {name}{suffix}({', '.join([type_] * count)}) __attribute__(({attributes}));"
        ]
    listed = ", ".join(names)
    return "\n".join(
        [*lines, f"#define {name}({listed}) _Generic(x, float: {name}f, default: {name})({listed})"]
    )


@cache
def dialect() -> Dialect:
    functions = [_declare(name, count) for name, count in _ARGUMENT_COUNTS.items()]
    return Dialect(
        prelude="\n".join([_PRELUDE, *functions]),
        function="static inline __attribute__((always_inline))",
        kernel="static void",
        memory="",
        item="number",
        extra_parameters=", long number",
        sound_library=True,
        apart="static __attribute__((noinline))",
    )

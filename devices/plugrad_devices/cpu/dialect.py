"""The kernel generator's plain C. It includes no header, so it builds quickly."""

import ctypes
import platform
from functools import cache

from plugrad_devices.codegen.dialect import Dialect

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


def _declare(name: str) -> str:
    """A macro for both floats, over functions that are declared to have vector forms if they do."""
    lines, calls = [], []
    for type_, suffix, lanes in (("float", "f", 8), ("double", "", 4)):
        calls.append(f"__builtin_{name}{suffix}")
        for count in (1, 2):
            if hasattr(vector_library(), f"_ZGVdN{lanes}{'v' * count}_{name}{suffix}"):
                calls[-1], listed = name + suffix, ", ".join([type_] * count)
                attributes = 'const, nothrow, simd("notinbranch")'
                lines.append(f"{type_} {calls[-1]}({listed}) __attribute__(({attributes}));")
    single, double = (f"{call}(x, ##__VA_ARGS__)" for call in calls)
    macro = f"#define {name}(x, ...) _Generic(x, float: {single}, default: {double})"
    return "\n".join([*lines, macro])


C = Dialect(
    prelude=_PRELUDE,
    function="static inline __attribute__((always_inline))",
    kernel="static void",
    memory="",
    declare=_declare,
    sound_library=True,
    apart="static __attribute__((noinline))",
)

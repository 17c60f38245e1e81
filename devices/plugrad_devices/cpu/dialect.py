"""The compiler's plain C. It includes no header, so it builds quickly."""

import ctypes
import platform
from collections.abc import Mapping
from functools import cache

from plugrad_devices import build_cache
from plugrad_devices.compiler import math_functions
from plugrad_devices.compiler.dialect import Dialect

_PRELUDE = """\
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
_Static_assert(sizeof(long) == 8, "long must have 64 bits");
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define BITS(name, to, from) static inline __attribute__((always_inline)) \\
    to name(from x) { to y; __builtin_memcpy(&y, &x, sizeof y); return y; }
BITS(as_float, float, uint)
BITS(as_uint, uint, float)
BITS(as_double, double, long)
BITS(as_long, long, double)
#define MUL_HI(a, b) ((ulong)((unsigned __int128)(a) * (b) >> 64))
#if defined(__FMA__) || defined(__aarch64__)
#define FMA __builtin_fmaf
#else
#define FMA(a, b, c) ((float)((double)(a) * (b) + (c)))
#endif
#ifdef __clang__
#define CONTRACTS _Pragma("clang fp contract(fast)")
#define CONTRACTING
#else
#define CONTRACTS
#define CONTRACTING __attribute__((optimize("fp-contract=fast", "expensive-optimizations")))
#endif
#define report(faults, fault, index, size) do { \\
    if (__sync_bool_compare_and_swap(faults, 0, fault)) faults[1] = (index), faults[2] = (size); \\
} while (0)
"""


@cache
def vector_library() -> ctypes.CDLL | None:
    """glibc's vector forms of the math functions, which are within 4 units in the last place."""
    try:
        return ctypes.CDLL("libmvec.so.1") if platform.machine() == "x86_64" else None
    except OSError:
        return None


@cache
def _library(name: str, single: bool) -> tuple[str, str]:
    """A macro for both floats, over functions that are declared to have vector forms if they do."""
    lines, calls = [], []
    for type_, suffix, lanes in (("float", "f", 8), ("double", "", 4)):
        calls.append(f"__builtin_{name}{suffix}")
        for count in (1, 2):
            if hasattr(vector_library(), f"_ZGVdN{lanes}{'v' * count}_{name}{suffix}"):
                calls[-1], listed = name + suffix, ", ".join([type_] * count)
                attributes = 'const, nothrow, simd("notinbranch")'
                lines.append(f"{type_} {calls[-1]}({listed}) __attribute__(({attributes}));")
    as_float, as_double = (f"{call}(x, ##__VA_ARGS__)" for call in calls)
    macro = f"#define math_{name}(x, ...) _Generic(x, float: {as_float}, default: {as_double})"
    return f"math_{name}", "\n".join([*lines, macro])


def _simd(accumulators: Mapping[str, str]) -> str:
    clauses = "".join(f" reduction({op}:{name})" for name, op in accumulators.items())
    return f'_Pragma("omp simd{clauses}") '


@cache
def dialect() -> Dialect:
    """For this processor's vectors."""
    flags = build_cache.processor().split()
    width = 64 if "avx512f" in flags else 32 if "avx" in flags else 16
    faster = ("cos", "sin") if vector_library() else ()
    return Dialect(
        prelude=_PRELUDE,
        function="static inline __attribute__((always_inline))",
        task="static",
        library=_library,
        float32={name: body for name, body in math_functions.FLOAT32.items() if name not in faster},
        sound_library=True,
        simd=_simd,
        vector_bytes=width,
        registers=32 if width == 64 or platform.machine() in ("aarch64", "arm64") else 16,
        prefetch="__builtin_prefetch({}, 0, 2)",
        most_generic=16,
    )

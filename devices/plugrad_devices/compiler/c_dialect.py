"""Plain C, as GCC and clang take it. It includes no header, so it builds quickly."""

import platform
from collections.abc import Collection, Mapping
from typing import Any

from plugrad_devices import build_cache
from plugrad_devices.compiler import math_functions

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


def library(name: str, single: bool, declared: Collection[str] = ()) -> tuple[str, str]:
    """A macro for both floats. It calls the compiler's built-in, unless the name is `declared`."""
    as_float, as_double = (
        f"{'__builtin_' * (each not in declared)}{each}(x, ##__VA_ARGS__)"
        for each in (f"{name}f", name)
    )
    macro = f"#define math_{name}(x, ...) _Generic(x, float: {as_float}, default: {as_double})"
    return f"math_{name}", macro


def _simd(accumulators: Mapping[str, str]) -> str:
    clauses = "".join(f" reduction({op}:{name})" for name, op in accumulators.items())
    return f'_Pragma("omp simd{clauses}") '


def fields() -> dict[str, Any]:
    """Those of a `Dialect`, for this processor's vectors."""
    flags = build_cache.processor().split()
    width = 64 if "avx512f" in flags else 32 if "avx" in flags else 16
    return {
        "prelude": _PRELUDE,
        "function": "static inline __attribute__((always_inline))",
        "task": "static",
        "library": library,
        "float32": math_functions.FLOAT32,
        "sound_library": True,
        "simd": _simd,
        "vector_bytes": width,
        "registers": 32 if width == 64 or platform.machine() in ("aarch64", "arm64") else 16,
        "prefetch": "__builtin_prefetch({}, 0, 2)",
    }

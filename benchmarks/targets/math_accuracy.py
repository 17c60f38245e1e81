"""The compiler's float32 functions: the worst error in ulp, against float64, and the speed.

python benchmarks/targets/math_accuracy.py [--stride 101] [--cc clang] [--unfused] [name ...]

The sweep takes one bit pattern in `stride`, so a stride of 1 tries every float.
"""

import ctypes
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from typing import Any

import numpy as np
from figures import Figure, parse, report
from numpy.typing import NDArray
from scipy import special

from plugrad_devices.compiler.math_functions import FLOAT32

FLAGS = "-O2 -fopenmp-simd -march=native -ffp-contract=off -fno-math-errno -fno-trapping-math"
PRELUDE = """
#include <math.h>
typedef unsigned uint;
static inline float as_float(uint u) { return (union { uint u; float f; }){u}.f; }
static inline uint as_uint(float f) { return (union { float f; uint u; }){f}.u; }
"""
LOOP = """
static inline float one_{name}(float x) {{ {body} }}
void map_{name}(const float *x, float *y, int size) {{
    _Pragma("omp simd") for (int i = 0; i < size; i++) y[i] = one_{name}(x[i]);
}}
"""
CHUNK = 2**16


def build(cc: str, fused: bool, *flags: str) -> ctypes.CDLL:
    source = PRELUDE + f"#define FMA(a, b, c) {'fmaf(a, b, c)' if fused else '((a) * (b) + (c))'}"
    source += "".join(LOOP.format(name=name, body=body) for name, body in FLOAT32.items())
    with tempfile.TemporaryDirectory() as folder:
        command = [cc, *FLAGS.split(), *flags, "-shared", "-fPIC", "-xc", "-", "-lm"]
        subprocess.run([*command, "-o", f"{folder}/f.so"], input=source, text=True, check=True)
        return ctypes.CDLL(f"{folder}/f.so")


@np.errstate(all="ignore")
def errors(name: str, x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    """In ulp of the exact result. A wrong NaN or infinity is an infinite error."""
    exact = (getattr(np, name, None) or getattr(special, name))(x.astype(np.float64))
    rounded = exact.astype(np.float32)
    ulp = np.ldexp(1.0, np.frexp(np.maximum(abs(exact), 2.0**-126))[1] - 24)
    error = np.nan_to_num(abs(y - exact) / ulp, nan=np.inf, posinf=np.inf)
    same = (y == rounded) | (np.isnan(y) & np.isnan(rounded))
    return np.where(np.isfinite(rounded), error, np.where(same, 0, np.inf))


def worst_error(name: str, function: Any, stride: int) -> tuple[float, float]:
    """The largest error, and its argument."""
    worst = (0.0, 0.0)
    for start in range(0, 2**32, CHUNK * stride):
        bits = np.arange(start, min(start + CHUNK * stride, 2**32), stride)
        x = bits.astype(np.uint32).view(np.float32)
        y = np.empty_like(x)
        function(x.ctypes, y.ctypes, x.size)
        error = errors(name, x, y)
        worst = max(worst, (float(error.max()), float(x[error.argmax()])))
    return worst


def nanoseconds(function: Any) -> float:
    """The time for an element, within the cache."""
    x = np.random.default_rng(0).uniform(0.01, 5, CHUNK).astype(np.float32)
    call = partial(function, x.ctypes, np.empty_like(x).ctypes, x.size)
    return min(timeit.repeat(call, number=1, repeat=500)) / x.size * 1e9


def main() -> bool:
    unfused = {"action": "store_true", "help": "round FMA twice; sets no target"}
    stride = {"type": int, "default": 101}
    args = parse(__doc__, FLOAT32, stride=stride, cc={"default": "cc"}, unfused=unfused)
    library = build(args.cc, not args.unfused)

    def measured(name: str) -> Figure:
        function, most = library[f"map_{name}"], 4 if name == "erfc" else 2.5
        error, x = worst_error(name, function, args.stride)
        note = f"ulp at {x:<16.9g}{nanoseconds(function):5.2f} ns"
        return Figure(name, error, None if args.unfused else most, note)

    return bool(report(map(measured, args.names)))


if __name__ == "__main__":
    sys.exit(main())

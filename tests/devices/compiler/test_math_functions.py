"""The float32 functions in C, against NumPy and SciPy in float64."""

import ctypes
import functools
import re
import subprocess

import numpy as np
import pytest
from scipy import special

from plugrad_devices.compiler.math_functions import FLOAT32
from support.requirements import need_program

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
FUSED, UNFUSED = "fmaf(a, b, c)", "((a) * (b) + (c))"
ULPS = {"exp": 1, "log": 1, "tanh": 2.5, "erfc": 4}  # For the rest, 2.
PERIODIC = ("sin", "cos")


@pytest.fixture(scope="module")
def apply(tmp_path_factory):
    @functools.cache
    def build(fma):
        source = f"{PRELUDE}#define FMA(a, b, c) {fma}"
        source += "".join(LOOP.format(name=name, body=body) for name, body in FLOAT32.items())
        path = tmp_path_factory.mktemp("math") / "functions.so"
        command = [need_program("cc"), *FLAGS.split(), "-std=c11", "-Wdouble-promotion", "-Werror"]
        command += ["-shared", "-fPIC", "-xc", "-", "-o", path, "-lm"]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(str(path))

    def apply(name, x, fma=FUSED):
        x = np.array(x, np.float32)
        y = np.empty_like(x)
        build(fma)[f"map_{name}"](x.ctypes, y.ctypes, x.size)
        return y

    return apply


def around(points, count):
    """The floats within `count` steps of each positive point, and their negatives."""
    bits = np.array(points, np.float32).view(np.int32)[:, None] + np.arange(-count, count + 1)
    x = bits.astype(np.int32).view(np.float32).ravel()
    return np.concatenate([x, -x])


@pytest.fixture(scope="module")
def arguments():
    rng = np.random.default_rng(0)
    tiny, largest = 2.0**-126, np.finfo(np.float32).max
    edges = [2.0**-140, tiny, 0.5**0.5, 1, 2**0.5, largest, *np.log([largest, 1 / tiny, 2.0**150])]
    parts = [
        rng.integers(2**32, size=100_000, dtype=np.uint32).view(np.float32),
        *(rng.uniform(-end, end, 50_000).astype(np.float32) for end in (1, 11, 110)),
        around(edges, 512),
        np.array([0.0, -0.0, 2.0**-149, -(2.0**-149)], np.float32),
    ]
    return np.concatenate(parts)


@np.errstate(all="ignore")
def check(name, x, y, ulps):
    exact = (getattr(np, name, None) or getattr(special, name))(x.astype(np.float64))
    rounded = exact.astype(np.float32)
    finite, number = np.isfinite(rounded), ~np.isnan(rounded)
    np.testing.assert_array_equal(y[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(y[number]), np.signbit(rounded[number]))
    x, y, exact = x[finite], y[finite], exact[finite]
    error = abs(y - exact) / np.ldexp(1.0, np.frexp(np.maximum(abs(exact), 2.0**-126))[1] - 24)
    assert error.max() <= ulps, f"at {x[error.argmax()]!r}"


@pytest.mark.parametrize("name", FLOAT32)
def test_a_function_is_accurate_and_keeps_signs_infinities_and_nans(apply, arguments, name):
    check(name, arguments, apply(name, arguments), ULPS.get(name, 2))


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "erf"])
def test_most_functions_need_no_fused_multiply_add(apply, arguments, name):
    check(name, arguments, apply(name, arguments, UNFUSED), 3)


@pytest.mark.parametrize("name", PERIODIC)
def test_sin_and_cos_are_accurate_at_their_zeros(apply, name):
    x = (np.arange(1, 2**22 / (np.pi / 2)) * (np.pi / 2)).astype(np.float32)
    x = around(x[abs(np.sin(2 * x.astype(np.float64))) < 1e-3], 1)
    y = apply(name, x)
    check(name, x, y, ULPS.get(name, 2))
    assert abs(y).max() == 1


@pytest.mark.parametrize(("name", "start"), [("tanh", 9.1), ("erf", 4.0)])
def test_tanh_and_erf_reach_one_and_never_pass_it(apply, name, start):
    x = np.append(np.linspace(0, 12, 200_000), [1e30, np.inf])
    y = apply(name, x)
    assert y.max() == 1 and (y[x >= start] == 1).all()
    np.testing.assert_array_equal(apply(name, -x), -y)


@pytest.mark.parametrize(
    ("name", "x", "y"),
    [
        *((name, 0, 0) for name in ("expm1", "log1p", "tanh", "erf", "sin")),
        *((name, 0, 1) for name in ("exp", "erfc", "cos")),
        ("log", 1, 0),
        ("exp", -np.inf, 0),
        ("expm1", -np.inf, -1),
        ("erfc", np.inf, 0),
        ("erfc", -np.inf, 2),
    ],
)
def test_an_exact_value_is_exact(apply, name, x, y):
    assert apply(name, [x]) == y


@pytest.mark.parametrize("name", FLOAT32)
def test_a_body_has_no_branch_loop_or_library_call(name):
    instructions = {"FMA", "as_float", "as_uint", "__builtin_fabs", "__builtin_rint"}
    assert set(re.findall(r"(\w+) ?\(", FLOAT32[name])) <= instructions

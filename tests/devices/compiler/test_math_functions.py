"""The float32 functions in C, against NumPy and SciPy in float64."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import special

from plugrad_devices.compiler.math_functions import FLOAT32
from support.requirements import need_program

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parents[3] / "benchmarks" / "targets")
    from math_accuracy import build, errors

ULPS = {"exp": 1, "log": 1, "tanh": 2.5, "erfc": 4}  # For the rest, 2.
PERIODIC = ("sin", "cos")


@pytest.fixture(scope="module")
def apply():
    @functools.cache
    def library(fused):
        return build(need_program("cc"), fused, "-std=c11", "-Wdouble-promotion", "-Werror")

    def apply(name, x, fused=True):
        x = np.array(x, np.float32)
        y = np.empty_like(x)
        library(fused)[f"map_{name}"](x.ctypes, y.ctypes, x.size)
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
    number, error = ~np.isnan(exact), errors(name, x, y)
    np.testing.assert_array_equal(np.signbit(y[number]), np.signbit(exact[number]))
    assert error.max() <= ulps, f"at {x[error.argmax()]!r}"


@pytest.mark.parametrize("name", FLOAT32)
def test_a_function_is_accurate_and_keeps_signs_infinities_and_nans(apply, arguments, name):
    check(name, arguments, apply(name, arguments), ULPS.get(name, 2))


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "erf"])
def test_most_functions_need_no_fused_multiply_add(apply, arguments, name):
    check(name, arguments, apply(name, arguments, fused=False), 3)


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

"""The generator in C draws NumPy's numbers, bit for bit."""

import ctypes
import subprocess

import numpy as np
import pytest

import plugrad as pg
from plugrad_devices.compiler.pcg64 import SOURCE, VALUES
from support.requirements import need_program

PRELUDE = """
#include <stdint.h>
typedef uint32_t uint;
typedef uint64_t ulong;
#define FUNCTION static inline
#define MUL_HI(a, b) ((ulong)((unsigned __int128)(a) * (b) >> 64))
"""
KEYS = [
    [0, 0, 0, 0],
    [1, 0, 0, 0],
    [-1, -1, -1, -1],
    *np.random.default_rng(0).integers(-(2**31), 2**31, (8, 4)).tolist(),
]


@pytest.fixture(scope="module")
def draw(tmp_path_factory):
    """`draw(name, key, position, out)` fills `out` with raw bits, or with a dtype's elements."""
    source = PRELUDE + SOURCE
    outputs = {dtype.name: ("double", values) for dtype, values in VALUES.items()}
    for name, (ctype, values) in {"raw": ("ulong", ["bits"]), **outputs}.items():
        source += f"""
        void draw_{name}(const uint *k, ulong position, {ctype} *out, int size) {{
            Pcg g = pcg_at(k[0], k[1], k[2], k[3], position);
            for (int i = 0; i < size;) {{
                ulong bits = pcg_next(&g);
                {" ".join(f"if (i < size) out[i++] = {value};" for value in values)}
            }}
        }}"""
    path = tmp_path_factory.mktemp("pcg64") / "draw.so"
    flags = ["-std=c11", "-O2", "-Wall", "-Werror", "-shared", "-fPIC", "-xc", "-"]
    subprocess.run([need_program("cc"), *flags, "-o", path], input=source, text=True, check=True)
    library = ctypes.CDLL(str(path))

    def draw(name, key, position, out):
        key = np.array(key, np.int32)
        library[f"draw_{name}"](key.ctypes, ctypes.c_uint64(position), out.ctypes, out.size)
        return out

    return draw


@pytest.mark.parametrize("position", [0, 1, 2, 1000, 2**32 - 1, 2**32, 2**63 + 12345, 2**64 - 1])
def test_a_jump_lands_where_numpys_does(draw, position):
    for key in KEYS:
        bits = np.random.PCG64(np.array(key, np.int32).astype(np.uint32)).advance(position)
        ours = draw("raw", key, position, np.empty(300, np.uint64))
        np.testing.assert_array_equal(ours, bits.random_raw(300))


@pytest.mark.parametrize("dtype", [pg.float16, pg.bfloat16, pg.float32, pg.float64], ids=str)
@pytest.mark.parametrize("position", [0, 37])
def test_the_elements_are_those_of_the_op(draw, dtype, position):
    for key in KEYS:
        tensor = pg.raw_ops.StatelessRandomUniform(
            pg.constant(key, pg.int32), shape=(33, 101), dtype=dtype
        )
        expected = tensor.numpy().astype(np.float64).ravel()[position * len(VALUES[dtype]) :]
        ours = draw(dtype.name, key, position, np.empty(expected.size))
        np.testing.assert_array_equal(ours, expected)

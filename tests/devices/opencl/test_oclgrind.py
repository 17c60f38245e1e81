"""Oclgrind, a simulator, runs both forms of the kernels, and reports races and stray accesses."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.requirements import need_module, need_program

pytestmark = pytest.mark.slow

START = """
import math, sys
import pytest
import plugrad as pg
from plugrad_devices.compiler.affine import row_major
from plugrad_devices.opencl.buffers import Allocator, Buffer
from support.opencl_forms import *

def exact(self, shape, dtype):  # A pooled block is larger than asked for, which hides an overrun.
    size = math.prod(shape) * dtype.size or 1
    return lambda: Buffer(self._allocate(size), shape, dtype, (0, row_major(shape)))

Allocator.maker = exact
forms = Forms()
assert "Oclgrind" in forms.devices["tiled"].hardware
pg.extend.plugin_manager().register(forms)
"""


def complaints(code, tmp_path):
    need_module("pyopencl")
    options = ["--data-races", "--uniform-writes", "--max-wgsize", "64"]  # Small, for speed.
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    settings = {"PYTHONPATH": os.pathsep.join(paths), "PLUGRAD_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(
        [need_program("oclgrind"), *options, sys.executable, "-c", START + code],
        env={**os.environ, **settings},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    return result.stderr


@pytest.mark.parametrize("form", ["vector", "tiled"])
def test_kernels_have_no_races_and_stay_in_bounds(form, tmp_path):
    code = f"""
for call in CALLS.values():
    assert_like_cpu("{form}:0", *call)
with pg.device("{form}:0"):
    for bad in ([0, 3], [-1, 1]):
        for call in (raw.Gather, lambda x, i: raw.ScatterAddRows(x, i, rows=2)):
            with pytest.raises(IndexError):
                call(values(2, 5), bad).numpy()
"""
    log = complaints(code, tmp_path)
    assert not log, log[:3000]


def test_planted_faults_are_noticed(tmp_path):
    code = """
from dataclasses import replace
from plugrad_devices.compiler import lowering
compiler = forms.devices["tiled"]._compiler
compiler.dialect = replace(compiler.dialect, barrier=";")
lowering.checked = lambda call, indices, rows: indices
with pg.device("vector:0"):
    raw.Gather(values(2, 5), [2]).numpy()
with pg.device("tiled:0"):
    pg.matmul(values(3, 3), values(3, 3)).numpy()
"""
    log = complaints(code, tmp_path)
    assert "Invalid read" in log
    assert "data race" in log

"""Random programs agree compiled and in NumPy's primitives, and keep within their buffers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from plugrad_devices.compiler import render, schedule
from plugrad_devices.compiler.values import Input
from support import cupy_stand_in, random_programs
from support.opencl_forms import Forms
from support.requirements import need, need_program
from support.toy_device import Toy


@pytest.fixture(autouse=True)
def _reference_and_bounds(register, monkeypatch):
    """Values share an arena, in which a sanitizer cannot tell one from the next."""
    need_program("cc")
    register(Toy())

    def checked(nest, dialect):
        for access in nest.accesses:
            low, high = access.place.bounds(nest.extents)
            assert high < access.buffer.size
            assert low >= 0 or isinstance(access.buffer, Input)
        return render.render(nest, dialect)

    monkeypatch.setattr(schedule, "render", checked)


@pytest.mark.parametrize("seed", range(8))
def test_on_the_cpu(seed):
    random_programs.check(seed, 300, "cpu", "toy")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 120))
def test_on_threads(seed):
    random_programs.check(seed, 150_000, "cpu", "toy")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(200, 203))
@pytest.mark.parametrize("form", ["vector", "tiled"])
def test_on_opencl(register, form, seed):
    register(Forms(optimized=seed == 200))
    random_programs.check(seed, 20_000, form, "toy")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(300, 302))
def test_on_cuda(seed):
    with cupy_stand_in.installed():
        random_programs.check(seed, 300, "cuda:1", "toy")


def _in_a_new_process(seeds, elements, tmp_path, **environment):
    code = f"""
import plugrad as pg
from support import programs, random_programs, toy_device
pg.extend.plugin_manager().register(toy_device.Toy())
programs.check_every_op("cpu", pg.float32)
for seed in {seeds}:
    random_programs.check(seed, {elements}, "cpu", "toy")
"""
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment |= {"PYTHONPATH": os.pathsep.join(paths), "PLUGRAD_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-W", "error", "-c", code]
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert any((tmp_path / "cpu").iterdir())


@pytest.mark.slow
def test_under_clang(tmp_path):
    _in_a_new_process(range(400, 408), 60_000, tmp_path, CC=need_program("clang"))


@pytest.mark.slow
def test_under_address_sanitizer(tmp_path):
    gcc = need_program("gcc")
    runtime = subprocess.check_output([gcc, "-print-file-name=libasan.so"], text=True).strip()
    need(Path(runtime).exists(), "GCC's AddressSanitizer")
    # SciPy throws C++ exceptions, and the sanitizer must find that function as it starts.
    settings = {"LD_PRELOAD": f"{runtime} libstdc++.so.6", "ASAN_OPTIONS": "detect_leaks=0"}
    _in_a_new_process(range(500, 508), 3000, tmp_path, CC=f"{gcc} -fsanitize=address", **settings)

"""The forms of plugrad-rmsnorm's kernels that only a GPU would choose, run without one."""

import importlib
import sys

import numpy as np
import pytest

import plugrad as pg
from plugrad_core.engine import dispatch
from plugrad_core.host import placement
from support import cupy_stand_in
from support.environments import ROOT
from support.requirements import need


@pytest.fixture
def rmsnorm(monkeypatch, register):
    monkeypatch.syspath_prepend(ROOT / "plugins" / "plugrad-rmsnorm" / "src")
    manager = pg.extend.plugin_manager()
    module = importlib.import_module("plugrad_rmsnorm")
    if not manager.is_registered(module.plugin):
        register(module.plugin)
    monkeypatch.setitem(sys.modules["plugrad_rmsnorm.native"]._MOST_GROUPS, "gpu", 2)
    return module


def check(device, dtype):
    """Both ops run natively, and agree with the CPU. A group takes several rows, or none."""
    rng = np.random.default_rng(0)
    for shape in [(5, 1101), (2, 3), (0, 3)]:
        arrays = [rng.standard_normal(each, dtype) for each in (shape, shape, shape[-1])]
        for name, inputs in [("RmsNorm", arrays[1:]), ("RmsNormGrad", arrays)]:
            op, tensors = getattr(pg.raw_ops, name), [pg.constant(x).to(device) for x in inputs]
            results = (pg.nest.flatten(op(*each)) for each in (tensors, inputs))
            tolerance = 100 * np.finfo(dtype).eps
            for ours, theirs in zip(*results, strict=True):
                np.testing.assert_allclose(ours.numpy(), theirs.numpy(), tolerance, tolerance)
            assert dispatch.find_plan(name, tensors, {}, None).route == "native"


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
def test_the_cuda_kernels_build_with_nvrtc_and_agree_with_the_cpu(rmsnorm, dtype):
    need(cupy_stand_in.raw.nvrtc(), "NVRTC")
    with cupy_stand_in.installed():
        check("cuda:1", dtype)
    assert any("differentiate_rows" in source for source in cupy_stand_in.raw.cubins)


@pytest.mark.slow
def test_the_opencl_kernels_agree_with_the_cpu_in_groups_of_many_threads(rmsnorm, monkeypatch):
    need("opencl:0" in pg.devices(), "opencl:0")
    monkeypatch.setattr(placement.find_device("opencl:0"), "is_gpu", True)
    check("opencl:0", np.float32)

"""The conformance kit, on the CUDA backend over the stand-in for CuPy."""

import re
from dataclasses import replace

import pytest

import plugrad_ops
from plugrad.testing import conformance_cases
from plugrad_core.engine import environment, execution
from plugrad_core.host import placement
from plugrad_devices.cpu import kernels as cpu_kernels
from plugrad_devices.cuda import factorizations, spectra, target


def is_quick(case):
    if re.search("Conv2D|Pool", case.id):  # Each dtype needs several builds.
        return "/values/float32/plain" in case.id
    return bool(re.search(r"^device/|/values/(float32/|\w+/plain)", case.id))


@pytest.mark.parametrize("quick", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_every_op_conforms_on_a_gpu_that_is_not_current(cupy, monkeypatch, quick):
    # Each thread is a coroutine, and each source two builds.
    monkeypatch.setattr(target, "CUDA", replace(target.CUDA, threads=4, most_generic=1 << 40))
    # The kit is for CuPy's kernels here. test_target.py compiles formulas, at two builds a launch.
    monkeypatch.setattr(environment, "compiled", None)
    cases = [case for case in conformance_cases("cuda:1") if is_quick(case) is quick]
    cases = [case for case in cases if not re.search("(Conv2D|Pool).*/(?!plain)[^/]*$", case.id)]
    results = {case.id: case._result() for case in cases}
    assert {key: each.message for key, each in results.items() if each.status == "failed"} == {}
    assert sum(each.status == "passed" for each in results.values()) > 1000


def test_cuda_has_the_cpus_kernels_but_for_ops_meant_for_the_host(cupy):
    device = placement.find_device("cuda:0")
    own = {"Bitcast", "StatelessRandomUniform", "Complex", "Real", "Imag"}
    own |= {*factorizations.KERNELS, *spectra.KERNELS}
    for op in filter(cpu_kernels.preparer, plugrad_ops.plugin.plugrad_ops()):
        wanted = "host" if op.on_host and op.name not in own else "native"
        wanted = "decomposed" if op.name in ("Angle", "ScatterMulRows", "SearchSorted") else wanted
        assert next(execution.routes(op, device, op.dtypes[:1])).kind == wanted, op

"""The conformance kit, on the CUDA backend over the stand-in for CuPy."""

import re
from dataclasses import replace

import pytest

import plugrad_ops
from plugrad.testing import conformance_cases
from plugrad_core.engine import environment, execution
from plugrad_core.host import placement
from plugrad_devices.cpu import kernels as cpu_kernels
from plugrad_devices.cuda import complex, factorizations, kernels, spectra

ON_CUPY = "|".join(sorted({"device", *kernels.ON_CUPY, *factorizations.KERNELS}))
# Generated source takes two builds for each dtype. test_target.py has the dtypes together.
GENERATED = r"(Cast|SelectV2)/values/b?float16|MatMul/values/u?int|Cum\w+/values/(u?int|b?float16)"
QUICK = rf"device/(?!.*training|rewrites)|(?!{GENERATED})({ON_CUPY})/values/\w+/plain"
SLOW = "|".join(
    [
        rf"(?!{GENERATED})({ON_CUPY})/values/(?!.*/(tiled|long-|large-aligned))",
        rf"({ON_CUPY})/values/(int8|bfloat16)/plain",
        rf"({'|'.join(complex.NAMES)})/values/complex64/(plain|empty|index)",
        r"\w+/values/((float32|complex64)/plain|float32/index)",
    ]
)


@pytest.mark.parametrize("quick", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_every_op_conforms_on_a_gpu_that_is_not_current(cupy, monkeypatch, quick):
    # Each thread is a coroutine, and each source two builds.
    compiler = placement.find_device("cuda:1")._compiler
    compiler.dialect = replace(compiler.dialect, threads=4, max_generic_size=1 << 40)
    monkeypatch.setattr(environment, "compiled", None)
    cases = conformance_cases("cuda:1", ops=ON_CUPY.split("|") if quick else None)
    cases = [case for case in cases if re.match(QUICK if quick else SLOW, case.id)]
    results = {case.id: case._result() for case in cases}
    assert {key: each.message for key, each in results.items() if each.status == "failed"} == {}
    assert sum(each.status == "passed" for each in results.values()) > 300


def test_cuda_has_the_cpus_kernels_but_for_ops_meant_for_the_host(cupy):
    device = placement.find_device("cuda:0")
    own = {"Bitcast", "StatelessRandomUniform", "Complex", "Real", "Imag"}
    own |= {*factorizations.KERNELS, *spectra.KERNELS}
    for op in filter(cpu_kernels.preparer, plugrad_ops.plugin.plugrad_ops()):
        wanted = "host" if op.on_host and op.name not in own else "native"
        wanted = "decomposed" if op.name in ("Angle", "SearchSorted") else wanted
        assert next(execution.routes(op, device, op.dtypes[:1])).kind == wanted, op


@pytest.mark.parametrize(("value", "products"), [("1", "tf32"), ("0", "float32"), ("", "float32")])
def test_cuda_declares_tf32_where_cupy_may_use_it(cupy, monkeypatch, value, products):
    monkeypatch.setenv("CUPY_TF32", value)
    known = placement.find_device("cuda:0")
    assert type(known)(cupy, 0, known.driver, known.dtypes).precision.products == products

"""The reference device."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import PRIMITIVES
from plugrad.testing import conformance_cases
from support.reference_device import FOLDER, load_source, refdevice  # noqa: F401
from support.requirements import need

pytestmark = pytest.mark.usefixtures("refdevice")


def test_it_has_kernels_for_the_primitives_alone():
    assert {name for name, _, _ in load_source()["plugin"]._kernels} == set(PRIMITIVES)


def test_a_primitive_without_its_function_falls_back(register):
    source = (FOLDER / "plugrad_refdevice.py").read_text("utf-8").replace("refdevice", "partial")
    namespace = {"__name__": __name__}
    exec(source.replace('kernel("Sum"', 'kernel("Max"'), namespace)
    register(namespace["plugin"])
    with pg.device("partial"), pytest.warns(pg.errors.FallbackWarning, match="Sum"):
        assert float(pg.reduce_sum([1.0, 2.0])) == 3


def test_numpy_cannot_read_its_buffers():
    buffer = load_source()["SimulatedDevice"]().upload(np.ones(3, np.float32))
    with pytest.raises(TypeError, match="not host memory"):
        np.add(buffer, 1)


@pytest.mark.slow
def test_its_own_kernels_pass_the_kit():
    """tests/installed runs their other cases."""
    for case in conformance_cases("refdevice", ops=["device", *PRIMITIVES]):
        if re.search("^device/(?!.*training)|/values/.*/(plain|corners)", case.id):
            case.run()


def test_one_tape_spans_the_cpu_opencl_and_the_reference_device():
    need("opencl:0" in pg.devices(), "an OpenCL device")
    values = np.float32([0.5, -1.0, 2.0])
    x = pg.Variable(values)
    with pg.device("refdevice"):
        w = pg.Variable(values + 2)
    with pg.GradientTape() as tape:
        with pg.device("opencl"):
            hidden = x * x
        with pg.device("refdevice"):
            scaled = pg.sin(hidden) * w
        loss = pg.reduce_sum(scaled.to("cpu") + x)
    for_x, for_hidden, for_w = tape.gradient(loss, [x, hidden, w])
    assert [g.device for g in (for_x, for_hidden, for_w)] == ["cpu", "opencl:0", "refdevice:0"]
    np.testing.assert_allclose(for_x, np.cos(values**2) * 2 * values * (values + 2) + 1, 1e-5)
    np.testing.assert_allclose(for_w, np.sin(values**2), 1e-5)


@pytest.mark.slow
def test_once_installed_it_passes_the_check_for_every_built_in_op(tmp_path):
    """`check --plugin`, which tests/installed runs, reaches only the primitives."""
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path, FOLDER]
    subprocess.run(pip, check=True)
    kinds = ["*/values/*/nan", "*/values/*/huge", "*/values/*/tiny", "*/*/float32/plain"]
    cases = [f"--case={each}" for each in kinds]
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    result = subprocess.run(
        [sys.executable, "-m", "plugrad", "check", "--device", "refdevice", *cases],
        env={**os.environ, "PYTHONPATH": paths},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout

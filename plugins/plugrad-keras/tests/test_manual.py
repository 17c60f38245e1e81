"""The manual's page and the example, which are found beside the folder of plugins."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import plugrad as pg

ROOT = Path(__file__).parents[3]
pytest.importorskip("plugrad_onnx")
pytest.importorskip("onnxruntime")


def test_the_example_serves_what_it_has_fitted(tmp_path):
    device = "opencl:0" if "opencl:0" in pg.devices() else "cpu"
    example = runpy.run_path(str(ROOT / "examples" / "keras_to_onnx.py"))
    accuracy, error = example["fit_and_serve"](device, 5, str(tmp_path / "digits.onnx"))
    assert accuracy > 0.93
    assert error < 1e-4


def test_the_pages_code_runs_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python no-run\n(.*?)```", (ROOT / "docs/keras.md").read_text(), re.S)
    exec("\n".join(blocks), {"__name__": "page"})
    assert (tmp_path / "model.onnx").exists()


def test_the_device_guide_s_kernel_leaves_the_ranking(tmp_path):
    """In a process of its own, as the page registers a device."""
    page = (ROOT / "docs/writing-a-device.md").read_text()
    code = "\n".join(re.findall(r"^```python(?: no-run)?\n(.*?)^```", page, re.M | re.S))
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert re.search(r"Conv2D +mydevice:0 +decomposed +2 .* float32\[32, 28, 28, ", done.stdout)


@pytest.mark.skipif("refdevice:0" not in pg.devices(), reason="It needs plugrad-refdevice.")
def test_a_profile_of_fit_ranks_the_backward_ops_of_the_traced_step():
    x, y = np.ones([4, 6, 6, 1], np.float32), np.ones([4, 4, 4, 2], np.float32)
    with keras.device("refdevice"):
        model = keras.Sequential([keras.Input([6, 6, 1]), keras.layers.Conv2D(2, 3)])
        model.compile("sgd", "mse")
    model.fit(x, y, batch_size=2, verbose=0)
    with pg.profile() as p:
        model.fit(x, y, batch_size=2, verbose=0)
    found = {entry["op"]: (entry["route"], entry["calls"]) for entry in p.ranking()}
    assert found["Conv2D"] == found["Conv2DBackpropFilter"] == ("decomposed", 2)

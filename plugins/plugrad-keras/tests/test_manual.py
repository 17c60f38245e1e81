"""The manual's page and the example, which are found beside the folder of plugins."""

import re
import runpy
from pathlib import Path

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

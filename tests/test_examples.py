import runpy
from pathlib import Path

import pytest

import plugrad as pg
from support.requirements import need

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("device", ["cpu", pytest.param("opencl:0", marks=pytest.mark.slow)])
def test_the_demo_reaches_97_percent(device, monkeypatch):
    need(device in pg.devices(), device)
    monkeypatch.setenv("PLUGRAD_FALLBACK", "error")
    assert runpy.run_path(str(EXAMPLES / "train_digits.py"))["train"](device) >= 0.97


def test_the_neural_ode_learns_its_field():
    assert runpy.run_path(str(EXAMPLES / "neural_ode.py"))["train"](steps=80) < 0.01


def test_the_fourier_operator_learns_on_one_grid_and_works_on_another():
    assert max(runpy.run_path(str(EXAMPLES / "fourier_operator.py"))["train"](steps=150)) < 0.08

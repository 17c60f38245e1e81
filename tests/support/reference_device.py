"""The reference device for a test, whether or not its package is installed."""

import runpy
from pathlib import Path

import pytest

import plugrad as pg

FOLDER = Path(__file__).parents[2] / "plugins" / "plugrad-refdevice"


def load_source():
    """The names in the plugin's module, from a run of its own."""
    return runpy.run_path(str(FOLDER / "plugrad_refdevice.py"))


@pytest.fixture
def refdevice(register):
    """The device's name. The checkout's source wins over an installed copy."""
    plugin = load_source()["plugin"]
    plugin.plugrad_overrides = ["refdevice", *pg.extend.PRIMITIVES]
    register(plugin, "refdevice-source")
    return "refdevice:0"

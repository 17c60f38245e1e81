"""What the suite needs of the core, wherever the commit that is measured keeps it."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any


def _module(layer: str, name: str) -> Any:
    has_layers = find_spec(f"plugrad_core.{layer}") is not None
    return import_module(f"plugrad_core.{layer}.{name}" if has_layers else f"plugrad_core.{name}")


dispatch, execution = _module("engine", "dispatch"), _module("engine", "execution")
loading, placement, registry = (_module("host", n) for n in ("loading", "placement", "registry"))

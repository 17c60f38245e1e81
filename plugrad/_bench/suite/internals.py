"""What the suite needs of the core, wherever the commit that is measured keeps it."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

_HAS_LAYERS = find_spec("plugrad_core.engine") is not None


def _module(layer: str, name: str) -> Any:
    return import_module(f"plugrad_core.{layer}.{name}" if _HAS_LAYERS else f"plugrad_core.{name}")


dispatch, execution, scope = (_module("engine", n) for n in ("dispatch", "execution", "scope"))
loading, placement, registry = (_module("host", n) for n in ("loading", "placement", "registry"))


def forget_fallbacks() -> None:
    """Makes each fallback to the host warn once more."""
    (_module("host", "resolver") if _HAS_LAYERS else execution)._warned.clear()

"""The private core of plugrad, in four layers. Each imports only those before it.

`types`, `engine`, `host`, `frontend`. `extend` is what the built-in plugins may use of them.
"""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any


def _attribute(module: str, name: str) -> Any:
    if name.startswith("__"):  # Tools ask every loaded module for these.
        raise AttributeError(name)
    return getattr(import_module(module), name)


def moved(old: str, new: str) -> None:
    """Let pickles, which name a class or function by its module, find one that has moved."""
    sys.modules[old] = module = ModuleType(old)
    vars(module)["__getattr__"] = partial(_attribute, new)


for _layer, _names in {
    "types": ("dtypes", "errors", "ops", "samples", "shapes"),
    "host": ("placement",),
    "frontend": ("conversion", "tensor", "variable"),
}.items():
    for _name in _names:
        moved(f"{__name__}.{_name}", f"{__name__}.{_layer}.{_name}")

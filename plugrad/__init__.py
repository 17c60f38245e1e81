"""A gradient tape in which every op, gradient and device is a plugin.

    import plugrad as pg

    x = pg.Variable(3.0)
    with pg.GradientTape() as tape:
        y = x * x
    tape.gradient(y, x)  # 6.0

Functions have TensorFlow's names and arguments.
"""

from functools import cache as _cache
from importlib import import_module as _import
from typing import Any as _Any

import lazy_loader as _lazy_loader

from plugrad._api import moves as _moves  # noqa: F401
from plugrad._api.namespaces import refuse as _refuse
from plugrad_core.engine import environment as _environment

__version__ = "0.1.0"

_environment.compiled = _cache(lambda: _import("plugrad._graph.formulas"))

_load, __dir__, _names = _lazy_loader.attach_stub(__name__, __file__)
# `from plugrad import *` leaves Python's own `print` in place.
__all__ = [_name for _name in _names if _name != "print"]


def __getattr__(name: str) -> _Any:
    return _load(name) if name in _names else _refuse(__name__, name)

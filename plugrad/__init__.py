"""A gradient tape in which every op, gradient and device is a plugin.

    import plugrad as pg

    x = pg.Variable(3.0)
    with pg.GradientTape() as tape:
        y = x * x
    tape.gradient(y, x)  # 6.0

Functions have TensorFlow's names and arguments.
"""

import lazy_loader as _lazy_loader

import plugrad_core as _core  # noqa: F401 - its modules form a cycle, which no two threads may enter

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)

"""The `training` argument of the layer that is being called.

Layers hand it on, a trace depends on it, and a recomputation restores it.
"""

from contextvars import ContextVar

training_flag: ContextVar[bool | None] = ContextVar("plugrad_training", default=None)

"""Layers: modules that make their variables at their first call."""

from plugrad.layers._base import Layer
from plugrad.layers._dense import Dense

__all__ = ["Dense", "Layer"]

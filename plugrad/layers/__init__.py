"""Layers: modules that make their variables at their first call."""

from plugrad.layers._base import Layer
from plugrad.layers._dense import Dense
from plugrad.layers._dropout import Dropout
from plugrad.layers._embedding import Embedding
from plugrad.layers._images import Conv2D, Flatten, MaxPooling2D
from plugrad.layers._normalization import LayerNormalization

MaxPool2D = MaxPooling2D

__all__ = [
    "Conv2D",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "Layer",
    "LayerNormalization",
    "MaxPool2D",
    "MaxPooling2D",
]

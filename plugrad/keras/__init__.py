"""plugrad's layers, models and optimizers under Keras's names. There is no `fit`."""

import sys

from plugrad import layers, optimizers
from plugrad.layers._models import Model, Sequential

__all__ = ["Model", "Sequential", "layers", "optimizers"]

# Makes `from plugrad.keras.layers import Dense` work.
sys.modules[f"{__name__}.layers"] = layers
sys.modules[f"{__name__}.optimizers"] = optimizers

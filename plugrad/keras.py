"""plugrad's layers, models and optimizers under Keras's names. There is no `fit`."""

import sys as _sys

from plugrad import layers as layers
from plugrad import optimizers as optimizers
from plugrad._api.namespaces import publish as _publish
from plugrad._nn.models import Model as Model
from plugrad._nn.models import Sequential as Sequential

# Makes `from plugrad.keras.layers import Dense` work.
_sys.modules[f"{__name__}.layers"] = layers
_sys.modules[f"{__name__}.optimizers"] = optimizers

_publish(globals())

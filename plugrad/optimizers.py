"""Optimizers, with Keras's arguments and update rules."""

from plugrad._api.namespaces import publish as _publish
from plugrad._nn.optimizers import SGD as SGD
from plugrad._nn.optimizers import Adam as Adam
from plugrad._nn.optimizers import AdamW as AdamW
from plugrad._nn.optimizers import Optimizer as Optimizer

_publish(globals())

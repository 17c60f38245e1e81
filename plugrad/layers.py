"""Layers: modules that make their variables at their first call."""

from plugrad._api.namespaces import publish as _publish
from plugrad._nn.dense import Dense as Dense
from plugrad._nn.dropout import Dropout as Dropout
from plugrad._nn.embedding import Embedding as Embedding
from plugrad._nn.images import Conv2D as Conv2D
from plugrad._nn.images import Flatten as Flatten
from plugrad._nn.images import MaxPooling2D as MaxPooling2D
from plugrad._nn.layer import Layer as Layer
from plugrad._nn.normalization import BatchNormalization as BatchNormalization
from plugrad._nn.normalization import LayerNormalization as LayerNormalization

MaxPool2D = MaxPooling2D


_publish(globals())

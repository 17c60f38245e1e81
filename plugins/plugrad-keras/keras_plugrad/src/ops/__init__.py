"""The ops, in the modules where Keras looks for them."""

from keras_plugrad.src.ops import core, image, linalg, math, nn, numpy
from keras_plugrad.src.ops.core import *  # noqa: F403

"""The ops, in the modules where Keras looks for them."""

from keras_plugrad.src.ops import core, image, linalg, math, nn, numpy
from keras_plugrad.src.ops.core import *  # noqa: F403
from keras_plugrad.src.ops.placement import follow_operands

follow_operands(image, linalg, math, nn, numpy)

"""Keras's `image` ops."""

from keras_plugrad.src.ops.image.colors import *  # noqa: F403
from keras_plugrad.src.ops.image.filters import *  # noqa: F403
from keras_plugrad.src.ops.image.resizing import *  # noqa: F403
from keras_plugrad.src.ops.image.warping import *  # noqa: F403

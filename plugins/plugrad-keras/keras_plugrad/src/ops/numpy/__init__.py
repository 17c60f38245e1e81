"""Keras's `numpy` ops. Keras composes the optional ones that are missing here from the rest."""

from keras_plugrad.src.ops.numpy.creation import *  # noqa: F403
from keras_plugrad.src.ops.numpy.elementwise import *  # noqa: F403
from keras_plugrad.src.ops.numpy.indexing import *  # noqa: F403
from keras_plugrad.src.ops.numpy.padding import pad as pad
from keras_plugrad.src.ops.numpy.products import *  # noqa: F403
from keras_plugrad.src.ops.numpy.reductions import *  # noqa: F403
from keras_plugrad.src.ops.numpy.shapes import *  # noqa: F403

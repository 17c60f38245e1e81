"""What Keras asks of a backend."""

from keras.src.backend.common.name_scope import name_scope

import plugrad as pg
from keras_plugrad.src import distribution_lib, ops, random, rnn
from keras_plugrad.src.devices import device_scope
from keras_plugrad.src.specs import compute_output_spec
from keras_plugrad.src.variable import Variable

# Else each step would check all that our functions mention.
pg.extend.register_library("keras_plugrad")

IS_THREAD_SAFE = True
SUPPORTS_COMPLEX_DTYPES = True
SUPPORTS_GRADIENT = True
SUPPORTS_RAGGED_TENSORS = False
SUPPORTS_SPARSE_TENSORS = False

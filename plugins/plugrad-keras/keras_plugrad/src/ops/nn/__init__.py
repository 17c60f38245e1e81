"""Keras's `nn` ops."""

from keras_plugrad.src.ops.nn.activations import *  # noqa: F403
from keras_plugrad.src.ops.nn.attention import dot_product_attention as dot_product_attention
from keras_plugrad.src.ops.nn.decoding import ctc_decode as ctc_decode
from keras_plugrad.src.ops.nn.losses import *  # noqa: F403
from keras_plugrad.src.ops.nn.normalization import *  # noqa: F403
from keras_plugrad.src.ops.nn.windows import *  # noqa: F403

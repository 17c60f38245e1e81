"""A queue of tensors between threads, with the arguments of `tf.queue`. Gradients stop at it."""

from plugrad._api.namespaces import publish as _publish
from plugrad._data.queue import FIFOQueue as FIFOQueue

_publish(globals())

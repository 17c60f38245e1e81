"""Input pipelines, with the arguments of `tf.data`. Gradients stop at a dataset."""

from plugrad._api.namespaces import publish as _publish
from plugrad._data.dataset import AUTOTUNE as AUTOTUNE
from plugrad._data.dataset import Dataset as Dataset

_publish(globals())

"""Input pipelines, with the arguments of `tf.data`. Gradients stop at a dataset.

A pipeline works on picks: cheap descriptions of elements, which are a row's number or, after
`batch`, a list of picks. Values are touched only when an iterator hands an element out. So a batch
is one gather, and an iterator from a checkpoint finds its place without computing anything. Only a
generator has to run for that, since its picks are its elements.
"""

from plugrad._api.namespaces import publish as _publish
from plugrad._data.dataset import AUTOTUNE as AUTOTUNE
from plugrad._data.dataset import Dataset as Dataset

_publish(globals())

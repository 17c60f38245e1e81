"""Random tensors. After `set_seed` the draws are repeatable, and the same on every built-in device.

A `seed` argument selects a stream of its own, so that other draws do not disturb it. It does not
make each call give the same numbers.
"""

from plugrad._api.namespaces import publish as _publish
from plugrad._api.random import normal as normal
from plugrad._api.random import set_seed as set_seed
from plugrad._api.random import shuffle as shuffle
from plugrad._api.random import truncated_normal as truncated_normal
from plugrad._api.random import uniform as uniform

_publish(globals())

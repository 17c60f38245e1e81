"""Random tensors. After `set_seed` the draws are repeatable, and the same on every built-in device.

A `seed` argument selects a stream of its own, so that other draws do not disturb it. It does not
make each call give the same numbers. For that there are the stateless functions.
"""

from plugrad._api.generator import Generator as Generator
from plugrad._api.namespaces import publish as _publish
from plugrad._api.random import categorical as categorical
from plugrad._api.random import gamma as gamma
from plugrad._api.random import normal as normal
from plugrad._api.random import poisson as poisson
from plugrad._api.random import set_seed as set_seed
from plugrad._api.random import shuffle as shuffle
from plugrad._api.random import truncated_normal as truncated_normal
from plugrad._api.random import uniform as uniform
from plugrad._api.stateless_random import fold_in as fold_in
from plugrad._api.stateless_random import split as split
from plugrad._api.stateless_random import stateless_binomial as stateless_binomial
from plugrad._api.stateless_random import stateless_categorical as stateless_categorical
from plugrad._api.stateless_random import stateless_gamma as stateless_gamma
from plugrad._api.stateless_random import stateless_normal as stateless_normal
from plugrad._api.stateless_random import stateless_truncated_normal as stateless_truncated_normal
from plugrad._api.stateless_random import stateless_uniform as stateless_uniform

_publish(globals())

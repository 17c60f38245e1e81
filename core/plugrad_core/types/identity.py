"""Tensors' ids, by which a tape knows a tensor without keeping it alive.

Ids rise with time, so they also order events. The low bits say how the tensor came to be.
"""

import itertools

COMPUTED, FROM_PYTHON, FROM_NUMPY, LITERAL, VARIABLE = range(5)
_STEP = 8

next_id = itertools.count(_STEP, _STEP).__next__


def birth(tensor_id: int) -> int:
    """How the tensor came to be: one of the constants above."""
    return tensor_id % _STEP

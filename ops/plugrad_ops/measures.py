"""What several families share for benchmarks: sizes from real models, and counts of work."""

import math
from collections.abc import Callable

from plugrad_core.extend import Call, Spec

BATCH, LENGTH, HEADS, WIDTH = 4, 128, 12, 768
"""Those of BERT-base and of GPT-2, on a batch of four texts."""
TOKENS = BATCH * LENGTH
BY_HEAD = (BATCH, LENGTH, HEADS, WIDTH // HEADS)
IMAGES = (4, 56, 56, 64)
"""The activations of ResNet-18's first stage."""

ROWS = {"bert": (TOKENS, WIDTH)}
"""For an op whose first sample is a matrix: a row for each token."""


def elements(spec: Spec) -> int:
    return math.prod(spec.shape)


def no_flops(call: Call) -> int:
    """For an op that only moves elements."""
    return 0


def per_element(count: int) -> Callable[[Call], int]:
    """For an op that does `count` operations for each element of its first input."""
    return lambda call: count * elements(call.inputs[0])


def picked_bytes(call: Call) -> int:
    """For an op that reads only those elements of its first input that it gives."""
    source, *indices, result = (elements(x) * x.dtype.size for x in (*call.inputs, *call.outputs))
    return min(source, result) + sum(indices) + result

"""Running sums of exponentials, kept as logarithms."""

import math
from typing import Any

from plugrad._api.arguments import floats
from plugrad._api.arrays import concat
from plugrad._api.arrays import reverse as flipped
from plugrad._api.creation import cast, zeros_like
from plugrad_core.extend import Tensor, as_axis
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_ops.precision import at_least_float32
from plugrad_ops.tensors import narrow


def cumulative_logsumexp(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    """log(cumsum(exp(x))), without overflow or underflow. An element of -inf has a gradient of 0.

    With `exclusive`, each sum leaves out its own element, so the first is -inf.
    """
    x = floats("cumulative_logsumexp", x)
    axis = as_axis(axis, x.ndim)
    y = at_least_float32(flipped(x, [axis]) if reverse else x)
    y = raw.SelectV2(y == -math.inf, -math.inf, y)  # A lone element meets no LogAddExp.
    if exclusive:
        nothing = zeros_like(narrow(y, axis, None, 1)) - math.inf
        y = concat([nothing, narrow(y, axis, None, -1)], axis)
    # No one shift suits every partial sum, so each round doubles the span that is summed.
    for power in range(max(x.shape[axis] - 1, 0).bit_length()):
        span = 1 << power
        sums = raw.LogAddExp(narrow(y, axis, span, None), narrow(y, axis, None, -span))
        y = concat([narrow(y, axis, None, span), sums], axis)
    return cast(flipped(y, [axis]) if reverse else y, x.dtype)

"""`nn.dropout`, and the check of its rate that the layer shares."""

# mypy: disable-error-code="no-any-return"
from numbers import Real
from typing import Any

import numpy as np

from plugrad._api import random
from plugrad._api.arguments import floats, on_device_of
from plugrad._api.arrays import where
from plugrad._api.creation import cast
from plugrad_core.extend import as_int
from plugrad_core.frontend.tensor import Operand, Tensor
from plugrad_core.types.errors import InvalidArgumentError
from plugrad_ops.precision import at_least_float32


def check_rate(rate: Any) -> None:
    is_number = isinstance(rate, Real) or getattr(rate, "shape", None) == ()
    if not (is_number and 0 <= rate < 1):
        raise InvalidArgumentError(
            f"dropout: rate must be a number that is at least 0 and less than 1, not {rate!r}."
        )


def _noise_sizes(noise_shape: Any, shape: tuple[int, ...]) -> list[int]:
    """`noise_shape`, with the tensor's own size in place of each None."""
    if np.ndim(noise_shape) == 1 and len(noise_shape) <= len(shape):
        last = shape[len(shape) - len(noise_shape) :]
        sizes = [
            own if size is None else as_int(size, "Each entry of noise_shape")
            for size, own in zip(noise_shape, last, strict=True)
        ]
        if all(size in (1, own) for size, own in zip(sizes, last, strict=True)):
            return sizes
    raise InvalidArgumentError(f"dropout: noise_shape {noise_shape} does not broadcast to {shape}.")


def dropout(
    x: Any, rate: Any, noise_shape: Any = None, seed: int | None = None, name: str | None = None
) -> Tensor:
    """Sets each element to 0 with probability `rate`, and scales the others by 1 / (1 - rate).

    Along axes on which `noise_shape` is 1, elements are kept or dropped together.
    """
    x = floats("dropout", x)
    check_rate(rate)
    if not isinstance(rate, Operand) and not rate:
        return x
    sizes = x.shape if noise_shape is None else _noise_sizes(noise_shape, x.shape)
    with on_device_of(x):
        kept = random.uniform(sizes, seed=seed) >= (
            cast(rate, "float32") if isinstance(rate, Operand) else rate
        )
        wide = at_least_float32(x)
        share = 1 - (cast(rate, wide.dtype) if isinstance(rate, Operand) else rate)
        return cast(where(kept, wide / share, 0), x.dtype)

"""The dropout layer."""

from typing import Any

import numpy as np

from plugrad import nn
from plugrad.layers._base import Layer
from plugrad_core.errors import InvalidArgumentError
from plugrad_core.tensor import Tensor


class Dropout(Layer):
    """`nn.dropout` when called with `training=True`, and else nothing."""

    def __init__(
        self, rate: float, noise_shape: Any = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if not (isinstance(rate, int | float | np.floating) and 0 <= rate < 1):
            raise InvalidArgumentError(f"Dropout: rate is a number from 0 up to 1, not {rate!r}.")
        self.rate = float(rate)
        self.noise_shape = noise_shape
        self.seed = seed

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return nn.dropout(inputs, self.rate, self.noise_shape, self.seed) if training else inputs

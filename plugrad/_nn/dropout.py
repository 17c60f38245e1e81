"""The dropout layer."""

from typing import Any

from plugrad._api.dropout import check_rate, dropout
from plugrad._nn.layer import Layer, of_one_tensor
from plugrad_core.extend import Tensor


class Dropout(Layer):
    """`nn.dropout` when called with `training=True`, and else nothing."""

    def __init__(
        self, rate: float, noise_shape: Any = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        check_rate(rate)
        self.rate = rate
        self.noise_shape = noise_shape
        self.seed = seed

    @of_one_tensor
    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return dropout(inputs, self.rate, self.noise_shape, self.seed) if training else inputs

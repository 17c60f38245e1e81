"""The fully connected layer."""

from typing import Any

from plugrad._api.arguments import at_least
from plugrad._api.creation import cast
from plugrad._nn.activations import activation_for
from plugrad._nn.initializers import initializer_for
from plugrad._nn.layer import Layer, of_one_tensor
from plugrad_core.extend import Tensor
from plugrad_core.types.errors import InvalidArgumentError


class Dense(Layer):
    """`activation(inputs @ kernel + bias)`, over the last axis of the inputs."""

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        *,
        input_dim: int | None = None,
        **kwargs: Any,
    ) -> None:
        if input_dim is not None:
            kwargs.setdefault("input_shape", (input_dim,))
        super().__init__(**kwargs)
        self.units = at_least(1, units, "units")
        self.activation = activation_for(activation)
        self.use_bias = use_bias
        self._initializers = initializer_for(kernel_initializer), initializer_for(bias_initializer)

    def build(self, input_shape: Any) -> None:
        if input_shape is None or len(input_shape) < 2:
            raise InvalidArgumentError(
                f"Dense needs inputs of shape (batch, ..., features), not {input_shape}."
            )
        self.kernel = self.add_weight(
            (input_shape[-1], self.units), self._initializers[0], name="kernel"
        )
        self.bias = (
            self.add_weight((self.units,), self._initializers[1], name="bias")
            if self.use_bias
            else None
        )

    @of_one_tensor
    def call(self, inputs: Tensor) -> Any:
        if inputs.ndim < 2 or inputs.shape[-1] != self.kernel.shape[0]:
            raise InvalidArgumentError(
                f"{self.name} was built for inputs of shape (batch, ..., {self.kernel.shape[0]}), "
                f"and got {inputs.shape}."
            )
        outputs = (inputs if inputs.dtype is self.dtype else cast(inputs, self.dtype)) @ self.kernel
        if self.bias is not None:
            outputs = outputs + self.bias
        return outputs if self.activation is None else self.activation(outputs)

"""Layers for images: convolution, pooling and flattening."""

import math
from typing import Any

from plugrad._api import windows
from plugrad._api.arguments import at_least
from plugrad._api.creation import cast
from plugrad._nn.activations import activation_for
from plugrad._nn.initializers import initializer_for
from plugrad._nn.layer import Layer, of_one_tensor
from plugrad_core.extend import Tensor, as_ints
from plugrad_core.types.errors import InvalidArgumentError
from plugrad_ops.tensors import move_axis, reshape

_FORMATS = {"channels_last": "NHWC", "channels_first": "NCHW"}


def _pair(value: Any, what: str) -> tuple[int, int]:
    sizes = as_ints(value, what)
    if len(sizes) not in (1, 2):
        raise InvalidArgumentError(f"{what} is one number or (height, width), not {value!r}.")
    return at_least(1, sizes[0], what), at_least(1, sizes[-1], what)


def _choice(value: Any, what: str, *choices: str) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise InvalidArgumentError(f"{what} is {' or '.join(map(repr, choices))}, not {value!r}.")
    return value.lower()


class _ImageLayer(Layer):
    def __init__(self, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_format = _choice(data_format or "channels_last", "data_format", *_FORMATS)
        self._channels_first = self.data_format == "channels_first"

    def _channels(self, shape: Any) -> int:
        if shape is None or len(shape) != 4:
            axes = "channels, height, width" if self._channels_first else "height, width, channels"
            raise InvalidArgumentError(f"{self.name} needs the shape (batch, {axes}), not {shape}.")
        return int(shape[1 if self._channels_first else 3])

    def _not_empty(self, outputs: Tensor, inputs: Tensor) -> Tensor:
        if 0 in outputs.shape[1:]:
            raise InvalidArgumentError(
                f"{self.name}: its window does not fit in images of shape {inputs.shape}. "
                "Use a smaller one, or padding='same'."
            )
        return outputs


class Conv2D(_ImageLayer):
    """`activation(nn.conv2d(inputs, kernel) + bias)`, with `filters` output channels."""

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = (1, 1),
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = (1, 1),
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.filters, self.groups = at_least(1, filters, "filters"), at_least(1, groups, "groups")
        self.kernel_size, self.strides = (
            _pair(kernel_size, "kernel_size"),
            _pair(strides, "strides"),
        )
        self.dilation_rate = _pair(dilation_rate, "dilation_rate")
        self.padding = _choice(padding, "padding", "valid", "same")
        self.activation, self.use_bias = activation_for(activation), use_bias
        self._initializers = initializer_for(kernel_initializer), initializer_for(bias_initializer)

    def build(self, input_shape: Any) -> None:
        channels = self._channels(input_shape)
        if channels % self.groups or self.filters % self.groups:
            raise InvalidArgumentError(
                f"{self.name}: {channels} channels and {self.filters} filters do not both divide "
                f"into {self.groups} groups."
            )
        shape = (*self.kernel_size, channels // self.groups, self.filters)
        kernel, bias = self._initializers
        self.kernel = self.add_weight(shape, kernel, name="kernel")
        self.bias = self.add_weight((self.filters,), bias, name="bias") if self.use_bias else None

    @of_one_tensor
    def call(self, inputs: Tensor) -> Any:
        channels = self.kernel.shape[2] * self.groups
        if self._channels(inputs.shape) != channels:  # A multiple would pass for more groups.
            raise InvalidArgumentError(
                f"{self.name} was built for {channels} channels, and got the shape {inputs.shape}."
            )
        outputs = windows.conv2d(
            cast(inputs, self.dtype),
            self.kernel,
            self.strides,
            self.padding,
            _FORMATS[self.data_format],
            self.dilation_rate,
        )
        outputs = self._not_empty(outputs, inputs)
        if self.bias is not None:
            outputs = outputs + (self.bias[:, None, None] if self._channels_first else self.bias)
        return outputs if self.activation is None else self.activation(outputs)


class MaxPooling2D(_ImageLayer):
    """The maximum of each window. By default the windows lie side by side."""

    def __init__(
        self,
        pool_size: Any = (2, 2),
        strides: Any = None,
        padding: str = "valid",
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.pool_size = _pair(pool_size, "pool_size")
        self.strides = self.pool_size if strides is None else _pair(strides, "strides")
        self.padding = _choice(padding, "padding", "valid", "same")

    @of_one_tensor
    def call(self, inputs: Tensor) -> Tensor:
        self._channels(inputs.shape)
        outputs = windows.max_pool2d(
            inputs, self.pool_size, self.strides, self.padding, _FORMATS[self.data_format]
        )
        return self._not_empty(outputs, inputs)


class Flatten(_ImageLayer):
    """Merges all axes but the first. Channels that come first are put last before that."""

    @of_one_tensor
    def call(self, inputs: Tensor) -> Tensor:
        if self._channels_first and inputs.ndim > 1:
            inputs = move_axis(inputs, 1, inputs.ndim - 1)
        return reshape(inputs, len(inputs), math.prod(inputs.shape[1:]))

"""Layer and batch normalization."""

from numbers import Real
from typing import Any

from plugrad._api.arguments import on_device_of
from plugrad._api.creation import cast
from plugrad._api.nn import batch_norm_along, batch_normalization, layer_norm_along
from plugrad._nn.initializers import initializer_for
from plugrad._nn.layer import Layer, of_one_tensor
from plugrad_core.extend import Tensor, as_axes, as_axis, as_int, as_ints
from plugrad_core.frontend.variable import transaction
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError, UnimplementedError
from plugrad_ops.normalization import checked_epsilon
from plugrad_ops.precision import working_dtype
from plugrad_ops.tensors import reshape


class LayerNormalization(Layer):
    """Gives each example mean 0 and variance 1 over `axis`, then applies `gamma` and `beta`."""

    def __init__(
        self,
        axis: Any = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.axis, self.epsilon = as_ints(axis, "axis"), float(epsilon)
        self.center, self.scale = center, scale
        self._initializers = initializer_for(gamma_initializer), initializer_for(beta_initializer)

    def _sizes(self, shape: Any) -> tuple[int, ...]:
        return tuple(shape[axis] for axis in as_axes(self.axis, len(shape)))

    def build(self, input_shape: Any) -> None:
        sizes = self._built_for = self._sizes(input_shape)
        gamma, beta = self._initializers
        self.gamma = self.add_weight(sizes, gamma, name="gamma") if self.scale else None
        self.beta = self.add_weight(sizes, beta, name="beta") if self.center else None

    @of_one_tensor
    def call(self, inputs: Tensor) -> Any:
        if self._sizes(inputs.shape) != self._built_for:
            raise InvalidArgumentError(
                f"{self.name} was built for the sizes {self._built_for} at axis {self.axis}, "
                f"and got the shape {inputs.shape}."
            )
        return layer_norm_along(
            cast(inputs, self.dtype), self.gamma, self.beta, self.axis, self.epsilon
        )


class BatchNormalization(Layer):
    """Gives each channel along `axis` mean 0 and variance 1, then applies `gamma` and `beta`.

    With `training=True` it uses the batch's statistics, and moves `moving_mean` and
    `moving_variance` towards them by 1 - `momentum`. Otherwise, and while it is not `trainable`,
    it uses the moving ones. For half precision they are float32.
    """

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        *,
        synchronized: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if synchronized:
            raise UnimplementedError("BatchNormalization cannot be synchronized across processes.")
        if not self.dtype.is_floating:
            raise ArgumentTypeError(f"BatchNormalization computes in floats, not in {self.dtype}.")
        if not (isinstance(momentum, float | Real) and 0 <= float(momentum) <= 1):
            raise InvalidArgumentError(f"momentum must lie between 0 and 1, not {momentum!r}.")
        self.axis = as_int(axis, "axis")
        self.momentum, self.epsilon = float(momentum), checked_epsilon(epsilon)
        self.center, self.scale = center, scale
        self._initializers = [
            *map(initializer_for, (gamma_initializer, beta_initializer)),
            *map(initializer_for, (moving_mean_initializer, moving_variance_initializer)),
        ]

    def build(self, input_shape: Any) -> None:
        shape = [input_shape[as_axis(self.axis, len(input_shape))]]
        if shape[0] is None:
            raise InvalidArgumentError(f"{self.name} needs the size of axis {self.axis} to build.")
        gamma, beta, mean, variance = self._initializers
        self.gamma = self.add_weight(shape, gamma, name="gamma") if self.scale else None
        self.beta = self.add_weight(shape, beta, name="beta") if self.center else None
        dtype = working_dtype(self.dtype)
        self.moving_mean = self.add_weight(shape, mean, dtype, False, name="moving_mean")
        self.moving_variance = self.add_weight(
            shape, variance, dtype, False, name="moving_variance"
        )

    @of_one_tensor
    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        axis, (channels,) = as_axis(self.axis, inputs.ndim), self.moving_mean.shape
        if inputs.shape[axis] != channels:
            raise InvalidArgumentError(
                f"{self.name} was built for {channels} channels at axis {self.axis}, "
                f"and got the shape {inputs.shape}."
            )
        x = cast(inputs, self.dtype)
        if training and self.trainable and 0 not in x.shape:  # An empty batch has no statistics.
            y, mean, variance = batch_norm_along(x, self.gamma, self.beta, axis, self.epsilon)
            transaction(
                [self.moving_mean, self.moving_variance], lambda: self._move(mean, variance)
            )
            return y
        vectors: list[Any] = [self.moving_mean, self.moving_variance, self.beta, self.gamma]
        shape = (channels, *[1] * (x.ndim - 1 - axis))
        moving_mean, moving_variance, beta, gamma = (
            each if each is None else reshape(each, *shape) for each in vectors
        )
        return batch_normalization(x, moving_mean, moving_variance, beta, gamma, self.epsilon)

    def _move(self, mean: Tensor, variance: Tensor) -> None:
        with on_device_of(mean):
            for moving, batch in ((self.moving_mean, mean), (self.moving_variance, variance)):
                moving.assign(moving * self.momentum + batch * (1 - self.momentum))

"""Layer normalization."""

import math
from typing import Any

from plugrad._api import op_functions as pm
from plugrad._api.arrays import stop_gradient
from plugrad._api.creation import at_least_float32, cast
from plugrad._api.scaling import centered, peak_of, scale_for
from plugrad._nn.initializers import initializer_for
from plugrad._nn.layer import Layer, of_one_tensor
from plugrad_core.extend import Tensor, as_axes, as_ints
from plugrad_core.types.errors import InvalidArgumentError
from plugrad_ops.define import reshape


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
        x, axes = at_least_float32(cast(inputs, self.dtype)), as_axes(self.axis, inputs.ndim)
        shape = [size if i in axes else 1 for i, size in enumerate(x.shape)][min(axes, default=0) :]
        x = centered(x, axes)
        scale = scale_for(peak_of(stop_gradient(x), axes), math.sqrt(abs(self.epsilon)))
        unit = x / scale
        y = unit * pm.rsqrt(
            pm.reduce_mean(pm.square(unit), axes, True) + self.epsilon / scale / scale
        )
        if self.gamma is not None:
            y = y * reshape(cast(self.gamma, x.dtype), *shape)
        if self.beta is not None:
            y = y + reshape(cast(self.beta, x.dtype), *shape)
        return cast(y, self.dtype)

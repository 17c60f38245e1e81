"""TensorFlow's initializers, which make a variable's first value from a shape and a dtype."""

import math
from dataclasses import dataclass
from typing import Any, Self

from plugrad._api import random
from plugrad._api.creation import constant, ones, zeros
from plugrad_core.extend import Tensor, as_ints, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.types.errors import InvalidArgumentError, UnimplementedError


class _Initializer:
    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """An initializer like the one whose `get_config` gave `config`."""
        return cls(**config)


class zeros_initializer(_Initializer):
    """Makes tensors of zeros."""

    def __call__(self, shape: Any, dtype: Any = dtypes.float32) -> Tensor:
        return zeros(shape, dtype)


class ones_initializer(_Initializer):
    """Makes tensors of ones."""

    def __call__(self, shape: Any, dtype: Any = dtypes.float32) -> Tensor:
        return ones(shape, dtype)


class constant_initializer(_Initializer):
    """Makes tensors that one `value` fills, or into which several are reshaped.

    Variables have no partitions, so `support_partition` must be False.
    """

    def __init__(self, value: Any = 0, support_partition: bool = False) -> None:
        if support_partition:
            raise UnimplementedError("Variables have no partitions. Leave support_partition out.")
        self.value = value

    def __call__(self, shape: Any, dtype: Any = None) -> Tensor:
        value, sizes = conversion.convert(self.value, dtype), as_ints(shape, "shape")
        if (count := value.shape.num_elements()) not in (1, math.prod(sizes)):
            raise InvalidArgumentError(
                f"constant_initializer has {count} values, which do not fill the shape {sizes}."
            )
        return constant(value, shape=sizes)


@dataclass(eq=False)
class random_normal_initializer(_Initializer):
    """Makes tensors of normally distributed numbers. `seed` is as for `random.normal`."""

    mean: Any = 0.0
    stddev: Any = 0.05
    seed: int | None = None

    def __call__(self, shape: Any, dtype: Any = dtypes.float32) -> Tensor:
        return random.normal(shape, self.mean, self.stddev, dtype, self.seed)


@dataclass(eq=False)
class random_uniform_initializer(_Initializer):
    """Makes tensors of numbers from `minval` up to `maxval`. `seed` is as for `random.uniform`."""

    minval: Any = -0.05
    maxval: Any = 0.05
    seed: int | None = None

    def __call__(self, shape: Any, dtype: Any = dtypes.float32) -> Tensor:
        return random.uniform(shape, self.minval, self.maxval, dtype, self.seed)

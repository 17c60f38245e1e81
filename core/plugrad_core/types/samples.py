"""Sample inputs, from which an op's tests, conformance cases and benchmarks are generated."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plugrad_core.types import dtypes
from plugrad_core.types.dtypes import DType


class Sample:
    """The arguments of one call: `Sample(array, array, axis=0)`."""

    def __init__(self, *inputs: NDArray[Any], **attrs: Any) -> None:
        self.inputs = inputs
        self.attrs = attrs

    def __repr__(self) -> str:
        inputs = [f"{array.dtype.name}{list(array.shape)}" for array in self.inputs]
        return ", ".join(inputs + [f"{name}={value!r}" for name, value in self.attrs.items()])


@dataclass
class Sampler:
    """Draws the arrays for an op's samples.

    Build shapes from `m` and `n`, and draw with the methods. The caller varies the sizes, down to
    zero, the dtype, and what is drawn, so one function gives every kind of case.
    """

    dtype: DType = dtypes.float64
    m: int = 3
    n: int = 4
    rng: "np.random.Generator" = field(default_factory=lambda: np.random.default_rng(0))
    tile: int = 1
    """A factor for sizes that are otherwise small, such as channels. It reaches tiled kernels."""

    def values(self, *shape: int, low: float = -2.0, high: float = 2.0) -> NDArray[Any]:
        """An array of `dtype` between `low` and `high`. Integers span four times that range.

        Complex numbers have their real parts there, and imaginary ones within a fifth of it of 0.
        """
        if self.dtype.is_bool:
            return self.mask(*shape)
        if self.dtype.is_integer:
            least = max(int(np.ceil(4 * low)), self.dtype.min)
            most = max(least, min(int(4 * high), self.dtype.max))
            return self.rng.integers(least, most, shape, endpoint=True).astype(self.dtype.dtype)
        drawn = self.rng.uniform(low, high, shape)
        if self.dtype.is_complex:
            drawn = np.asarray(drawn + 0.2j * (high - low) * self.rng.uniform(-1, 1, shape))
        return drawn.astype(self.dtype.dtype)

    def indices(self, bound: int, *shape: int) -> NDArray[Any]:
        """An int32 array of indices below `bound`, with repeats."""
        return self.rng.integers(0, max(bound, 1), shape).astype(np.int32)

    def mask(self, *shape: int) -> NDArray[Any]:
        """A bool array."""
        return np.asarray(self.rng.random(shape) < 0.5)

"""Initial values for variables, by their Keras names."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from plugrad._api import random
from plugrad._api.creation import ones, zeros
from plugrad_core.extend import DType
from plugrad_core.extend import raw_ops as raw
from plugrad_core.types.dtypes import as_dtype
from plugrad_core.types.errors import InvalidArgumentError

_TRUNCATED_STDDEV = 0.8796256610342398  # That of a standard normal, cut at -2 and 2.

Shape = tuple[int, ...]


def _scaled(kind: str, variance: Callable[[int, int], float]) -> Callable[[Shape, DType], Any]:
    def initialize(shape: Shape, dtype: DType) -> Any:
        fan_in, fan_out = (1, 1, *shape, *shape[:1])[-2:] if len(shape) < 2 else shape[-2:]
        window = math.prod(shape[:-2])
        wanted = variance(max(fan_in * window, 1), max(fan_out * window, 1))
        if kind == "uniform":
            return random.uniform(shape, -math.sqrt(3 * wanted), math.sqrt(3 * wanted), dtype)
        return random.truncated_normal(shape, 0.0, math.sqrt(wanted) / _TRUNCATED_STDDEV, dtype)

    return initialize


_INITIALIZERS: dict[str, Callable[[Shape, DType], Any]] = {
    "zeros": zeros,
    "ones": ones,
    "random_uniform": lambda shape, dtype: random.uniform(shape, -0.05, 0.05, dtype),
    "random_normal": lambda shape, dtype: random.normal(shape, 0.0, 0.05, dtype),
    "truncated_normal": lambda shape, dtype: random.truncated_normal(shape, 0.0, 0.05, dtype),
}
for _kind in ("uniform", "normal"):
    _INITIALIZERS[_kind] = _INITIALIZERS[f"random_{_kind}"]
    _INITIALIZERS[f"glorot_{_kind}"] = _scaled(
        _kind, lambda fan_in, fan_out: 2 / (fan_in + fan_out)
    )
    _INITIALIZERS[f"he_{_kind}"] = _scaled(_kind, lambda fan_in, fan_out: 2 / fan_in)
    _INITIALIZERS[f"lecun_{_kind}"] = _scaled(_kind, lambda fan_in, fan_out: 1 / fan_in)


def initializer_for(initializer: Any) -> Callable[..., Any]:
    if callable(initializer):
        return initializer  # type: ignore[no-any-return]
    if not isinstance(initializer, str) or initializer not in _INITIALIZERS:
        raise InvalidArgumentError(
            f"An initializer is a function of (shape, dtype) or one of {', '.join(_INITIALIZERS)}; "
            f"got {initializer!r}."
        )
    return partial(_initialize, initializer)  # By name, so that a layer can be pickled.


def _initialize(name: str, shape: Shape, dtype: DType) -> Any:
    draw, dtype = _INITIALIZERS[name], as_dtype(dtype)
    if dtype.is_complex and draw not in (zeros, ones):  # Each part has half of the variance.
        return raw.Complex(*(draw(shape, dtype.real_dtype) * 0.5**0.5 for _ in range(2)))
    return draw(shape, dtype)

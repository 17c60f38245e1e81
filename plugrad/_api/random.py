"""Random tensors, each drawn from the next key of a stream."""

from typing import Any

from plugrad._api.creation import on_device_of, span_divisor
from plugrad_core.engine import dispatch, scope
from plugrad_core.extend import Tensor, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.host import placement
from plugrad_core.types.dtypes import as_dtype
from plugrad_core.types.errors import InvalidArgumentError
from plugrad_ops import random as _keys


def set_seed(seed: int | None) -> None:
    """Make the draws that follow repeatable. None undoes that."""
    scope.announce_effect("sets the random seed")
    _keys.set_seed(seed)


def _draw(op: str, seed: int | None, **attrs: Any) -> Tensor:
    with scope.Changed(device=placement.host()):  # So a device that draws on the host never waits.
        key = raw.RandomKey(seed=seed)
    with scope.Changed(device=placement.default_device()):
        drawn: Tensor = dispatch.apply(op, (key,), attrs)
    return drawn


def _scaled(op: str, shape: Any, dtype: Any, seed: int | None, scale: Any, offset: Any) -> Tensor:
    with on_device_of(scale, offset):
        scaled: Tensor = _draw(op, seed, shape=shape, dtype=dtype) * scale + offset
    return scaled


def normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Normally distributed numbers."""
    return _scaled("StatelessRandomNormal", shape, dtype, seed, stddev, mean)


def truncated_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Like `normal`, with those more than two `stddev` from the mean drawn again."""
    return _scaled("StatelessTruncatedNormal", shape, dtype, seed, stddev, mean)


def uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Numbers from `minval` up to `maxval`, which is 1 by default. Integers need it given."""
    if as_dtype(dtype).is_integer:
        if maxval is None:
            raise InvalidArgumentError("uniform: integers need a maxval.")
        return _draw(
            "StatelessRandomUniformInt",
            seed,
            shape=shape,
            dtype=dtype,
            minval=minval,
            maxval=maxval,
        )
    if maxval is None and type(minval) is int and not minval:
        return _draw("StatelessRandomUniform", seed, shape=shape, dtype=dtype)
    with on_device_of(minval, maxval):
        low, high = (
            conversion.convert(each, dtype) for each in (minval, 1 if maxval is None else maxval)
        )
        unit, divisor = (
            _draw("StatelessRandomUniform", seed, shape=shape, dtype=dtype),
            span_divisor(low, high),
        )
        drawn = (unit * (high / divisor - low / divisor) + low / divisor) * divisor
        below: Tensor = raw.SelectV2(drawn == high, low, drawn)  # Rounding can reach `maxval`.
    return below


def shuffle(value: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """`value` in a random order along its first axis."""
    x = conversion.convert(value)
    if not x.shape:
        return x
    with on_device_of(x):
        shuffled: Tensor = raw.Gather(
            x, _draw("StatelessPermutation", seed, shape=x.shape[:1], dtype=dtypes.int32)
        )
    return shuffled

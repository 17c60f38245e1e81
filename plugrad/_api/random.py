"""Random tensors, each drawn from the next key of a stream."""

# mypy: disable-error-code="no-any-return"
from typing import Any

from plugrad._api import draws
from plugrad._api.arguments import on_device_of
from plugrad_core.engine import scope
from plugrad_core.extend import Tensor, as_int, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_ops.keys import streams


def set_seed(seed: int | None) -> None:
    """Make the draws that follow repeatable. None undoes that."""
    scope.announce_effect("sets the random seed")
    streams.restart(None if seed is None else as_int(seed, "seed"))


def _key(seed: int | None) -> Tensor:
    with draws.on_host():
        return raw.RandomKey(seed=seed)


def normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Normally distributed numbers."""
    return draws.normal(_key(seed), shape, mean, stddev, dtype)


def truncated_normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Like `normal`, with those more than two `stddev` from the mean drawn again."""
    return draws.normal(_key(seed), shape, mean, stddev, dtype, truncated=True)


def uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Numbers from `minval` up to `maxval`, which is 1 by default. Integers need it given."""
    return draws.uniform(_key(seed), shape, minval, maxval, dtype)


def categorical(
    logits: Any,
    num_samples: Any,
    dtype: Any = None,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """`num_samples` classes, as int64 by default, for each row of a matrix of log-probabilities.

    The rows need not be normalized. A class at -inf is never drawn. NaN and inf are errors.
    """
    return draws.categorical(_key(seed), logits, num_samples, dtype)


def poisson(
    shape: Any,
    lam: Any,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Poisson counts with the rates `lam`, from 0 to 1e18. The shape is `shape + lam.shape`."""
    return draws.poisson(_key(seed), shape, lam, dtype)


def gamma(
    shape: Any,
    alpha: Any,
    beta: Any = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Gamma-distributed numbers with the shapes `alpha` and the rates `beta`, by default 1.

    The result's shape is `shape`, and then that of `alpha + beta`. It has gradients for both. A
    draw is at least the dtype's smallest normal number.
    """
    return draws.gamma(_key(seed), shape, alpha, beta, dtype)


def shuffle(value: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """`value` in a random order along its first axis."""
    x = conversion.convert(value)
    if not x.shape:
        return x
    with on_device_of(x):
        order = draws.draw(
            "StatelessPermutation", _key(seed), shape=x.shape[:1], dtype=dtypes.int32
        )
        return raw.Gather(x, order)

"""Random tensors that are pure functions of a seed, which is two integers."""

# mypy: disable-error-code="no-any-return"
from numbers import Integral
from typing import Any

from plugrad._api import draws
from plugrad._api.arguments import on_device_of
from plugrad._api.creation import cast
from plugrad_core.extend import Tensor, as_int, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_ops.define import INDEX_DTYPES

PHILOX, THREEFRY = 1, 2
_ALGORITHMS = {"philox": PHILOX, "threefry": THREEFRY, "auto_select": PHILOX}
_ALGORITHMS_BY_NUMBER = dict(enumerate(_ALGORITHMS.values(), 1))


def as_algorithm(alg: Any) -> int:
    """TensorFlow's number for `alg`. Each has numbers of its own, though all come from PCG64."""
    known: dict[Any, int] = _ALGORITHMS_BY_NUMBER if isinstance(alg, Integral) else _ALGORITHMS
    if not isinstance(alg, str | Integral) or alg not in known:
        raise InvalidArgumentError(f"alg is one of {', '.join(_ALGORITHMS)}, not {alg!r}.")
    return known[alg]


def _integers(value: Any, shape: tuple[int, ...], what: str) -> Tensor:
    with draws.on_host():
        tensor = conversion.convert(value)
    if tensor.dtype not in INDEX_DTYPES:
        raise ArgumentTypeError(f"{what} must be int32 or int64, not {tensor.dtype}.")
    if tensor.shape != shape:
        raise InvalidArgumentError(f"{what} must have the shape {shape}, not {tensor.shape}.")
    return tensor


def key_of(words: Tensor, purpose: str, alg: Any) -> Tensor:
    """The key for a vector of integers. Keys for different purposes are independent."""
    with draws.on_host():
        return raw.SeedKey(words, salt=f"{purpose}{as_algorithm(alg)}")


def _key(seed: Any, alg: Any = PHILOX) -> Tensor:
    return key_of(_integers(seed, (2,), "seed"), "draw", alg)


def stateless_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """Normally distributed numbers, which are always the same for a `seed` of two integers."""
    with on_device_of(stddev, mean, seed):
        return draws.normal(_key(seed, alg), shape, mean, stddev, dtype)


def stateless_truncated_normal(
    shape: Any,
    seed: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """Like `stateless_normal`, with those more than two `stddev` from the mean drawn again."""
    with on_device_of(stddev, mean, seed):
        return draws.normal(_key(seed, alg), shape, mean, stddev, dtype, truncated=True)


def stateless_uniform(
    shape: Any,
    seed: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    """Numbers from `minval` up to `maxval`, which are always the same for a `seed` of two integers.

    For floats `maxval` is 1 by default. Integers need it, or None for both for their whole range.
    """
    with on_device_of(minval, maxval, seed):
        return draws.uniform(_key(seed, alg), shape, minval, maxval, dtype)


def stateless_categorical(
    logits: Any, num_samples: Any, seed: Any, dtype: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """Like `categorical`, with classes that are always the same for a `seed` of two integers."""
    with on_device_of(logits, seed):
        return draws.categorical(_key(seed), logits, num_samples, dtype)


def stateless_gamma(
    shape: Any,
    seed: Any,
    alpha: Any,
    beta: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Like `gamma`, for a `seed` of two integers. `alpha` and `beta` are broadcast to `shape`."""
    with on_device_of(alpha, beta, seed):
        wide = [
            raw.BroadcastTo(conversion.convert(each, dtype), shape=shape)
            for each in (alpha, 1 if beta is None else beta)
        ]
        return draws.gamma(_key(seed), (), wide[0], wide[1], dtype)


def stateless_binomial(
    shape: Any,
    seed: Any,
    counts: Any,
    probs: Any,
    output_dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Successes in `counts` trials with the chance `probs`, both broadcast to `shape`."""
    with on_device_of(counts, probs, seed):
        return draws.binomial(_key(seed), shape, counts, probs, output_dtype)


def split(seed: Any, num: Any = 2, alg: Any = "auto_select") -> Tensor:
    """`num` independent seeds from one, as the rows of a matrix of the seed's dtype."""
    words, shape = _integers(seed, (2,), "seed"), (as_int(num, "num"), 2)
    with on_device_of(seed):
        return draws.uniform(key_of(words, "split", alg), shape, None, None, words.dtype)


def fold_in(seed: Any, data: Any, alg: Any = "auto_select") -> Tensor:
    """A new seed from `seed` and the integer `data`, such as a step's number, in `data`'s dtype."""
    words, extra = _integers(seed, (2,), "seed"), _integers(data, (), "data")
    with draws.on_host():
        parts = [cast(each, dtypes.int64) for each in (words, extra[None])]
        key = key_of(raw.ConcatV2(*parts, axis=0), "fold", alg)
    with on_device_of(seed, data):
        return draws.uniform(key, (2,), None, None, extra.dtype)

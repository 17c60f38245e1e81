"""Random tensors, each a function of the next state of a Keras seed generator."""

from typing import Any

from keras.src.backend.common import standardize_dtype
from keras.src.random.seed_generator import SeedGenerator as SeedGenerator  # Keras looks here.
from keras.src.random.seed_generator import draw_seed
from keras.src.random.seed_generator import make_default_seed as make_default_seed

import plugrad as pg
from keras_plugrad.src.conversion import convert_to_tensor


def seed_dtype() -> str:
    return "int32"


def _seed(seed: Any) -> Any:
    return pg.cast(seed, "int32") if pg.is_tensor(seed) else draw_seed(seed)


def _draw(function: Any, shape: Any, seed: Any, dtype: Any, *parameters: Any) -> Any:
    dtype = standardize_dtype(dtype)
    given = [x if type(x) is float else convert_to_tensor(x, dtype) for x in parameters]
    return function(shape, _seed(seed), *given, dtype=dtype)


def normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Any:
    return _draw(pg.random.stateless_normal, shape, seed, dtype, mean, stddev)


def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Any:
    return _draw(pg.random.stateless_truncated_normal, shape, seed, dtype, mean, stddev)


def uniform(
    shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Any = None
) -> Any:
    return _draw(pg.random.stateless_uniform, shape, seed, dtype, minval, maxval)


def randint(shape: Any, minval: Any, maxval: Any, dtype: Any = "int32", seed: Any = None) -> Any:
    drawn = _draw(pg.random.stateless_uniform, shape, seed, "int64", minval, maxval)
    return convert_to_tensor(drawn, dtype)


def gamma(shape: Any, alpha: Any, dtype: Any = None, seed: Any = None) -> Any:
    return _draw(pg.random.stateless_gamma, shape, seed, dtype, alpha)


def beta(shape: Any, alpha: Any, beta: Any, dtype: Any = None, seed: Any = None) -> Any:
    # In float64, since for small parameters both draws underflow in less.
    first, second = pg.random.split(_seed(seed))
    x, y = gamma(shape, alpha, "float64", first), gamma(shape, beta, "float64", second)
    return pg.cast(x / (x + y), standardize_dtype(dtype))


def binomial(
    shape: Any, counts: Any, probabilities: Any, dtype: Any = None, seed: Any = None
) -> Any:
    given = convert_to_tensor(counts), convert_to_tensor(probabilities)
    return pg.cast(
        pg.random.stateless_binomial(shape, _seed(seed), *given), standardize_dtype(dtype)
    )


def categorical(logits: Any, num_samples: int, dtype: Any = "int32", seed: Any = None) -> Any:
    logits = convert_to_tensor(logits)
    rows = pg.reshape(logits, (-1, logits.shape[-1]))
    drawn = pg.random.stateless_categorical(rows, num_samples, _seed(seed))
    return pg.cast(pg.reshape(drawn, (*logits.shape[:-1], num_samples)), standardize_dtype(dtype))


def shuffle(x: Any, axis: int = 0, seed: Any = None) -> Any:
    x = convert_to_tensor(x)
    keys = pg.random.stateless_uniform([x.shape[axis]], _seed(seed), None, None, "int64")
    return pg.gather(x, pg.argsort(keys), axis=axis)


def dropout(inputs: Any, rate: Any, noise_shape: Any = None, seed: Any = None) -> Any:
    x = convert_to_tensor(inputs)
    sizes = list(x.shape if noise_shape is None else noise_shape)
    sizes = [x.shape[i - len(sizes)] if n is None else n for i, n in enumerate(sizes)]
    rate = convert_to_tensor(rate, "float32")
    kept = pg.random.stateless_uniform(sizes, _seed(seed)) >= rate
    wide = x if x.dtype is pg.float64 else pg.cast(x, "float32")
    scale = pg.cast(pg.math.divide_no_nan(1.0, 1 - rate), wide.dtype)
    dropped = pg.where(pg.broadcast_to(kept, x.shape), wide * scale, 0)
    return pg.cast(dropped, x.dtype) if x.dtype.is_floating else dropped

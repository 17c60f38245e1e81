"""Random ops. They draw from plugrad's generator, so other runtimes give other numbers."""

from typing import Any

import numpy as np

import plugrad as pg
from plugrad import Tensor
from plugrad_onnx._importing.protos import dtype_of
from plugrad_onnx._importing.table import op, ops, require, scalar


def _seed(seed: float | None) -> int | None:
    return None if seed is None else int(np.float32(seed).view(np.uint32))


def _like(x: Tensor, dtype: int) -> pg.DType:
    return dtype_of(dtype) if dtype else x.dtype


ops(
    Multinomial=lambda x, *, dtype, sample_size, seed=None: pg.random.categorical(
        x, sample_size, dtype_of(dtype), _seed(seed)
    ),
    RandomNormal=lambda *, shape, dtype, mean, scale, seed=None: pg.random.normal(
        shape, mean, scale, dtype_of(dtype), _seed(seed)
    ),
    RandomNormalLike=lambda x, *, mean, scale, dtype=0, seed=None: pg.random.normal(
        x.shape, mean, scale, _like(x, dtype), _seed(seed)
    ),
    RandomUniform=lambda *, shape, dtype, low, high, seed=None: pg.random.uniform(
        shape, low, high, dtype_of(dtype), _seed(seed)
    ),
    RandomUniformLike=lambda x, *, low, high, dtype=0, seed=None: pg.random.uniform(
        x.shape, low, high, _like(x, dtype), _seed(seed)
    ),
)


@op("Bernoulli")
def _bernoulli(p: Tensor, *, dtype: int = 0, seed: float | None = None) -> Any:
    draws = pg.random.uniform(p.shape, seed=_seed(seed))
    return pg.cast(draws < pg.cast(p, pg.float32), _like(p, dtype))


@op("Dropout", static="ratio training")
def _dropout(
    x: Tensor, ratio: Any = None, training: Any = None, *, output_count: int, seed: Any = None
) -> Any:
    if not scalar(training):
        return x if output_count == 1 else (x, pg.ones(x.shape, pg.bool))
    ratio = 0.5 if ratio is None else scalar(ratio)
    require(0 <= ratio < 1, f"The ratio of a Dropout must be in [0, 1), unlike {ratio}.")
    kept = pg.random.uniform(x.shape, seed=_seed(seed)) >= ratio
    return pg.where(kept, x / (1 - ratio), 0), kept

"""Keys made from seeds, and the distributions whose parameters are tensors.

All draw on the host and in float64, so a key gives the same numbers on every device.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plugrad_core.extend import (
    FLOATS,
    REQUIRED,
    Call,
    DType,
    PreparedKernel,
    Record,
    Sample,
    Sampler,
    Spec,
    Tensor,
    as_int,
    dtypes,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import INDEX_DTYPES, REAL, define, plugin, require, require_dtype
from plugrad_ops.random import KEY, distribution, generator_of, sample_key
from plugrad_ops.shapes import Shape, as_shape
from plugrad_ops.special import scipy
from plugrad_ops.tensors import cast

Array = NDArray[Any]
_LARGEST_COUNT = 1e18  # NumPy counts in int64.
_NEARLY_NORMAL = 1e6  # From this alpha on, SciPy's incomplete gamma function loses its tails.


def _hash_infer(seed: Spec, salt: str) -> Spec:
    require(seed.shape, "a seed is a vector of integers, not a scalar.")
    return Spec((*seed.shape[:-1], *KEY.shape), KEY.dtype)


def _hash_kernel(call: Call) -> Callable[[Array], Array]:
    from hashlib import blake2b

    salt, shape = call.attrs["salt"].encode(), call.outputs[0].shape

    def kernel(seed: Array) -> Array:
        rows = seed.astype("<i8").reshape(np.prod(shape[:-1], dtype=int), seed.shape[-1])
        digests = [blake2b(salt + row.tobytes(), digest_size=16).digest() for row in rows]
        return np.frombuffer(b"".join(digests), "<i4").astype(np.int32).reshape(shape)

    return kernel


define(
    "SeedKey(seed): A key from the integers along the last axis. Each `salt` gives another.",
    attrs={"salt": ""},
    dtypes=INDEX_DTYPES,
    normalize=lambda seed, salt: {"salt": str(salt)},
    infer=_hash_infer,
    on_host=True,
    differentiable=False,
    batch=lambda inputs, batched, salt: raw.SeedKey(*inputs, salt=salt),
    samples=lambda s: [Sample(s.values(2)), Sample(s.values(s.m, 3), salt="split")],
)
plugin.kernel("SeedKey")(PreparedKernel(_hash_kernel, direct=True))

distribution(
    "StatelessRandomUniformFullInt",
    "Uniform integers from the whole range of `dtype`.",
    lambda generator, shape, dtype: generator.integers(
        dtype.min, dtype.max, shape, dtype.dtype, endpoint=True
    ),
    dtypes.EVERY_INTEGER,
)


def _smallest(dtype: DType) -> float:
    """The smallest normal number."""
    return {dtypes.float16: 2.0**-14, dtypes.float64: 2.0**-1022}.get(dtype, 2.0**-126)


def _parametric(
    heading: str,
    draw: Callable[..., Any],
    infer: Callable[..., Spec],
    sample: Callable[[Sampler, Array], Sample],
    positive: bool = False,
    **fields: Any,
) -> None:
    """Register an op of a key and tensors. `draw(generator, *arrays, **attrs)` is its kernel.

    Draws that are `positive` stay so when they are rounded, and so have a logarithm.
    """

    def checked(key: Spec, *specs: Spec, **attrs: Any) -> Spec:
        require(key == KEY, f"the key must be {KEY}.")
        return infer(*specs, **attrs)

    def prepare(call: Call) -> Callable[..., Array]:
        def kernel(key: Array, *arrays: Array) -> Array:
            wide = [x.astype(np.float64) if call.inputs[1].dtype.is_floating else x for x in arrays]
            drawn = draw(generator_of(key), *wide, **call.attrs)
            dtype = call.outputs[0].dtype
            drawn = np.maximum(drawn, _smallest(dtype)) if positive else drawn
            with np.errstate(over="ignore"):
                return np.asarray(drawn).astype(dtype.dtype)

        return kernel

    define(
        heading,
        own_dtype=["key"],
        infer=checked,
        traits=["random"],
        on_host=True,
        differentiable=False,
        samples=lambda s: [sample(s, sample_key(s))],
        **fields,
    )
    plugin.kernel(heading.partition("(")[0])(PreparedKernel(prepare, direct=True))


def _as_dtype(*specs: Spec, dtype: Any, **others: Any) -> dict[str, Any]:
    return {"dtype": dtypes.as_dtype(dtype)}


def _between_infer(minval: Spec, maxval: Spec, shape: Shape) -> Spec:
    require(minval.shape == maxval.shape == (), "the bounds of integers must be scalars.")
    return Spec(shape, minval.dtype)


def _between(generator: Any, minval: Array, maxval: Array, shape: Shape) -> Any:
    require(minval < maxval, f"there is no {minval.dtype} from {minval} up to {maxval}.")
    return generator.integers(int(minval), int(maxval), shape)


_parametric(
    "StatelessRandomIntBetween(key, minval, maxval): StatelessRandomUniformInt, with bounds that "
    "are tensors.",
    _between,
    _between_infer,
    lambda s, key: Sample(key, s.values(high=0), s.values(low=1), shape=(s.m, s.n)),
    attrs={"shape": REQUIRED},
    dtypes=INDEX_DTYPES,
    normalize=lambda *specs, shape: {"shape": as_shape(shape)},
)


def _categorical_infer(logits: Spec, num_samples: int, dtype: DType) -> Spec:
    require(len(logits.shape) == 2, "logits must be a matrix, with a row for each distribution.")
    require(logits.shape[1], "logits must have at least one class.")
    require(num_samples >= 0, f"num_samples must be at least 0, not {num_samples}.")
    require_dtype(result := Spec((logits.shape[0], num_samples), dtype), INDEX_DTYPES, "dtype")
    return result


def _categorical(generator: Any, logits: Array, num_samples: int, dtype: DType) -> Any:
    largest = logits.max(axis=1, keepdims=True)
    require(np.isfinite(largest).all(), "a row of logits has NaN or inf, or nothing but -inf.")
    totals = np.exp(logits - largest).cumsum(axis=1)
    points = generator.random((len(logits), num_samples)) * totals[:, -1:]
    classes = [row.searchsorted(each, "right") for row, each in zip(totals, points, strict=True)]
    return np.reshape(classes, points.shape)


_parametric(
    "StatelessCategorical(key, logits): `num_samples` classes for each row of log-probabilities.",
    _categorical,
    _categorical_infer,
    lambda s, key: Sample(key, s.values(s.m, s.n), num_samples=3),
    attrs={"num_samples": REQUIRED, "dtype": dtypes.int64},
    normalize=lambda *specs, num_samples, dtype: {
        "num_samples": as_int(num_samples, "num_samples"),
        "dtype": dtypes.as_dtype(dtype),
    },
)


def _alike(first: Spec, *others: Spec) -> Spec:
    require(all(each.shape == first.shape for each in others), "the inputs must have one shape.")
    return first


def _counts_infer(*specs: Spec, dtype: DType) -> Spec:
    require_dtype(result := Spec(_alike(*specs).shape, dtype), (*FLOATS, *INDEX_DTYPES), "dtype")
    return result


def _require_within(values: Array, most: float, what: str) -> None:
    require(((values >= 0) & (values <= most)).all(), f"{what} must lie between 0 and {most:g}.")


def _as_counts(counts: Any, dtype: DType) -> Any:
    require(np.max(counts, initial=0) <= float(dtype.max), f"a draw is too large for {dtype}.")
    return counts


def _poisson(generator: Any, lam: Array, dtype: DType) -> Any:
    _require_within(lam, _LARGEST_COUNT, "lam")
    return _as_counts(generator.poisson(lam), dtype)


def _binomial(generator: Any, counts: Array, probs: Array, dtype: DType) -> Any:
    _require_within(counts, _LARGEST_COUNT, "counts")
    require((counts % 1 == 0).all(), "counts must be whole numbers.")
    _require_within(probs, 1, "probs")
    return _as_counts(generator.binomial(counts.astype(np.int64), probs), dtype)


_parametric(
    "StatelessPoisson(key, lam): A Poisson count for each rate.",
    _poisson,
    _counts_infer,
    lambda s, key: Sample(key, s.values(s.m, s.n, low=0, high=20)),
    attrs={"dtype": dtypes.float32},
    dtypes=REAL,
    normalize=_as_dtype,
)
_parametric(
    "StatelessBinomial(key, counts, probs): The successes in each number of trials.",
    _binomial,
    _counts_infer,
    lambda s, key: Sample(
        key, s.rng.integers(20, size=(s.m, s.n)), s.values(s.m, s.n, low=0, high=1)
    ),
    attrs={"dtype": dtypes.int32},
    normalize=_as_dtype,
)


@np.errstate(all="ignore")
def _gamma(generator: Any, alpha: Array, beta: Array) -> Any:
    """By inversion, and not by rejection, so that a draw is a smooth function of `alpha`.

    For a large `alpha` the cube root is normal, as Wilson and Hilferty found.
    """
    for name, values in (("alpha", alpha), ("beta", beta)):
        require(((values > 0) & (values < np.inf)).all(), f"{name} must be finite and above 0.")
    shares, is_large = np.maximum(generator.random(alpha.shape), 2.0**-54), alpha >= _NEARLY_NORMAL
    drawn = scipy().gammaincinv(np.where(is_large, 1, alpha), shares)
    if is_large.any():
        root = 1 - 1 / (9 * alpha) + scipy().ndtri(shares) / (3 * np.sqrt(alpha))
        drawn = np.where(is_large, alpha * root**3, drawn)
    return np.fmax(drawn, 0) / beta  # SciPy gives NaN for a subnormal alpha.


def _quantile_derivative(alpha: Tensor, x: Tensor) -> Any:
    """dx/dalpha, where igamma(alpha, x) stays the same."""
    is_large = alpha >= _NEARLY_NORMAL
    a, at = raw.SelectV2(is_large, 1, alpha), raw.SelectV2(is_large, 1, x)
    over_density = raw.Exp(at + raw.Lgamma(a) - (a - 1) * raw.Log(at))
    exact = -raw.IgammaDerivative(a, at, orders=(1, 0)) * over_density
    a, at = raw.SelectV2(is_large, alpha, 1), raw.SelectV2(is_large, x, 1)
    root = (at / a) ** (1 / 3)
    return raw.SelectV2(is_large, root * root * (3 - root + 1 / (3 * a)) / 2, exact)


def _gamma_gradient(op: Record, g: Tensor) -> list[Any]:
    """A draw that was raised to the smallest number does not move."""
    dtype, moves = g.dtype, op.outputs[0] > _smallest(g.dtype)
    alpha, beta, out, g = (cast(x, dtypes.float64) for x in (*op.inputs[1:], op.outputs[0], g))
    g, x = raw.SelectV2(moves, g, 0) / beta, raw.SelectV2(moves, out * beta, 1)
    return [
        None,
        cast(g * _quantile_derivative(alpha, x), dtype) if op.needs[1] else None,
        cast(-g * out, dtype) if op.needs[2] else None,
    ]


_parametric(
    "StatelessGamma(key, alpha, beta): A gamma-distributed number for each shape and rate.",
    _gamma,
    _alike,
    lambda s, key: Sample(key, *(s.values(s.m, s.n, low=0.5, high=3) for _ in range(2))),
    positive=True,
    gradient=_gamma_gradient,
    reads=["inputs", "outputs"],
    wide=True,
)

"""The distributions, as pure functions of a key.

The kernels here draw on the host, so a key gives the same numbers on every device that has none of
its own. Parameters that are tensors are widened to float64.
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
from plugrad_ops import attributes
from plugrad_ops.define import (
    INDEX_DTYPES,
    REAL,
    Function,
    as_integers,
    define,
    parse,
    plugin,
    require,
    require_dtype,
)
from plugrad_ops.keys import KEY
from plugrad_ops.shapes import Shape, as_shape
from plugrad_ops.special import scipy
from plugrad_ops.tensors import cast

Array = NDArray[Any]
_LARGEST_COUNT = 1e18  # NumPy counts in int64.
_NEARLY_NORMAL = 1e6  # From this alpha on, SciPy's incomplete gamma function loses its tails.
_BOUNDS = {"minval": "int: the lowest result.", "maxval": "int: one above the highest."}


def _generator_of(key: Array) -> "np.random.Generator":
    return np.random.default_rng(key.astype(np.uint32))


def _sample_key(s: Sampler) -> Array:
    return s.rng.integers(99, size=4, dtype=np.int32)


def _distribution(
    name: str, doc: str, draw: Function, allowed: tuple[DType, ...] = FLOATS, **bounds: int
) -> None:
    """Register an op of a key. `draw(generator, shape, dtype, **bounds)` gives the numbers."""

    def infer(key: Spec, shape: Shape, dtype: DType, minval: int = 0, maxval: int = 1) -> Spec:
        require(key == KEY, f"the key must be {KEY}.")
        require_dtype(Spec(shape, dtype), allowed, "dtype")
        require(
            dtype.min
            <= as_int(minval, "minval")
            < as_int(maxval, "maxval")
            <= float(dtype.max) + 1,
            f"there is no {dtype} from {minval} up to {maxval}.",
        )
        return Spec(shape, dtype)

    def prepare(call: Call) -> Function:
        def kernel(key: Array) -> Array:
            return np.asarray(draw(_generator_of(key), **call.attrs), call.outputs[0].dtype.dtype)

        return kernel

    def samples(s: Sampler) -> list[Sample]:
        dtype = dtypes.float32 if allowed is FLOATS else dtypes.int32
        return [Sample(_sample_key(s), shape=(s.m, s.n), dtype=dtype, **bounds)]

    define(
        f"{name}(key): {doc}",
        attrs={"shape": REQUIRED, "dtype": allowed[-2], **dict.fromkeys(bounds, REQUIRED)},
        attr_docs=attributes.SHAPE | attributes.DTYPE | _BOUNDS,
        dtypes=[dtypes.int32],
        normalize=lambda key, shape, dtype, **rest: {
            "shape": as_shape(shape),
            "dtype": dtypes.as_dtype(dtype),
            **as_integers(**rest),
        },
        infer=infer,
        traits=["random"],
        on_host=True,
        differentiable=False,
        samples=samples,
    )
    plugin.kernel(name)(PreparedKernel(prepare, direct=True))


def _normal(generator: Any, shape: Shape, dtype: DType) -> Any:
    return generator.standard_normal(shape, np.float64 if dtype.size == 8 else np.float32)


def _truncated_normal(generator: Any, shape: Shape, dtype: DType) -> Any:
    values = np.array(_normal(generator, shape, dtype))
    while (outside := np.abs(values) > 2).any():
        values[outside] = _normal(generator, (outside.sum(),), dtype)
    return values


def _uniform(generator: Any, shape: Shape, dtype: DType) -> Any:
    if dtype.size > 2:
        return generator.random(shape, dtype.dtype)
    steps = 2**11 if dtype is dtypes.float16 else 2**8  # Rounding a wider float could give 1.
    return generator.integers(steps, size=shape) / steps


_distribution("StatelessRandomNormal", "Standard normal numbers.", _normal)
_distribution(
    "StatelessTruncatedNormal", "Standard normal numbers between -2 and 2.", _truncated_normal
)
_distribution("StatelessRandomUniform", "Uniform numbers from 0 up to 1.", _uniform)
_distribution(
    "StatelessRandomUniformInt",
    "Uniform integers from `minval` up to `maxval`.",
    lambda generator, shape, dtype, minval, maxval: generator.integers(minval, maxval, shape),
    INDEX_DTYPES,
    minval=-3,
    maxval=10,
)
_distribution(
    "StatelessPermutation",
    "0, 1, ... in a random order, as many as fill `shape`.",
    lambda generator, shape, dtype: generator.permutation(int(np.prod(shape))).reshape(shape),
    INDEX_DTYPES,
)


_distribution(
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
    draw: Function,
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
            drawn = draw(_generator_of(key), *wide, **call.attrs)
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
        samples=lambda s: [sample(s, _sample_key(s))],
        **fields,
    )
    plugin.kernel(parse(heading)[0])(PreparedKernel(prepare, direct=True))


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
    attr_docs=attributes.SHAPE,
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
    attr_docs={**attributes.DTYPE, "num_samples": "int: the draws for each row."},
    normalize=lambda *specs, num_samples, dtype: {
        "num_samples": as_int(num_samples, "num_samples"),
        "dtype": dtypes.as_dtype(dtype),
    },
)


def _same_shapes(first: Spec, *others: Spec) -> Spec:
    require(all(each.shape == first.shape for each in others), "the inputs must have one shape.")
    return first


def _counts_infer(*specs: Spec, dtype: DType) -> Spec:
    require_dtype(
        result := Spec(_same_shapes(*specs).shape, dtype), (*FLOATS, *INDEX_DTYPES), "dtype"
    )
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
    attr_docs=attributes.DTYPE,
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
    attr_docs=attributes.DTYPE,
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
    _same_shapes,
    lambda s, key: Sample(key, *(s.values(s.m, s.n, low=0.5, high=3) for _ in range(2))),
    positive=True,
    gradient=_gamma_gradient,
    reads=["inputs", "outputs"],
    wide=True,
)

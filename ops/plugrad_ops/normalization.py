"""Layer and batch normalization.

Each forward op also gives its mean and its inverse deviation, so that its backward op takes two
passes over the input. They are differentiable outputs like any other, and higher derivatives flow
through them. So a backward op takes a gradient for each, which at the first order is zero.
"""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from plugrad_core.extend import Record, Sample, Sampler, Spec, Tensor, as_axes, as_axis, dtypes
from plugrad_core.extend import raw_ops as raw
from plugrad_ops import attributes
from plugrad_ops.define import define, require
from plugrad_ops.measures import IMAGES, ROWS, per_element
from plugrad_ops.precision import at_least_float32, require_working, working_dtype, working_values
from plugrad_ops.shapes import reduced_shape
from plugrad_ops.tensors import cast, reshape

Axes = tuple[int, ...]
_EPSILON = {"epsilon": "float: added to the variance."}
_CHANNELS = {"axis": "int: that of the channels, not negative."}

# In powers of two: a sum of magnitudes beyond which squares may leave the range, and the factor
# that brings them back.
_HUGE = {dtypes.float32: (60, -72), dtypes.float64: (500, -540)}
_TINY = {dtypes.float32: (-30, 88), dtypes.float64: (-400, 600)}
_MEAN_ROUNDINGS = 16  # A device's own forward kernel may well be off by several.


def _other_axes(rank: int, axes: Sequence[int]) -> Axes:
    return tuple([axis for axis in range(rank) if axis not in axes])


def _sizes(shape: Sequence[int], axes: Axes) -> tuple[int, ...]:
    return tuple([shape[axis] for axis in axes])


def _total(x: Tensor, axes: Axes) -> Any:
    return raw.Sum(x, axis=axes, keep_dims=True)


def _range_factor(magnitude: Tensor, epsilon: float) -> Any:
    """A power of two that keeps the squares of values in range, given the sum of their sizes."""
    limit, power = _HUGE[magnitude.dtype]
    factor = raw.SelectV2(magnitude > 2.0**limit, 2.0**power, raw.OnesLike(magnitude))
    limit, power = _TINY[magnitude.dtype]
    if epsilon > 4.0**limit / 1024:  # It outweighs any square that underflows.
        return factor
    return raw.SelectV2(magnitude < 2.0**limit, 2.0**power, factor)


def _standardize(x: Tensor, axes: Axes, epsilon: float) -> tuple[Any, Any, Any, Any]:
    """`x` with mean 0 and variance 1 over `axes`, then its mean, variance and inverse deviation.

    The statistics take two passes. The second also finds the rounding error of the first's mean,
    so that values near a large mean keep their digits, and equal values give exactly 0.
    """
    count = math.prod(_sizes(x.shape, axes))
    rough, factor = _total(x, axes) / count, _range_factor(_total(abs(x), axes), epsilon)
    shifted = x - rough
    error = _total(shifted, axes) / count
    spread = _total(raw.Square(shifted * factor), axes) / count - raw.Square(error * factor)
    flat = spread <= 0  # Only epsilon is left, which the factor might round away.
    spread, factor = raw.SelectV2(flat, 0, spread), raw.SelectV2(flat, 1, factor)
    inverse = factor * raw.Rsqrt(spread + epsilon * factor * factor)
    return (shifted - error) * inverse, rough + error, spread / factor / factor, inverse


def _standardized_sums(
    g: Tensor, x: Tensor, mean: Tensor, inverse: Tensor, axes: Axes
) -> tuple[Any, Any, Any]:
    """The standardized `x`, and the sums of `g` and of `g` times that, which share one pass."""
    rough, plain = (x - mean) * inverse, _total(g, axes)
    # A large mean's rounding shifts every value. That shift is undone, up to a few roundings.
    limit = abs(mean) * (_MEAN_ROUNDINGS * float(np.finfo(x.dtype.dtype).eps)) * inverse
    error = _total(rough, axes) / math.prod(_sizes(x.shape, axes))
    error = raw.StopGradient(raw.Maximum(raw.Minimum(error, limit), -limit))
    excess = error * raw.SelectV2(raw.IsInf(plain), 0, plain)  # No rounding decides on a NaN.
    return rough - error, plain, _total(g * rough, axes) - excess


def checked_epsilon(epsilon: Any) -> float:
    require(
        isinstance(epsilon, Real) and 0 <= float(epsilon) < math.inf,
        f"epsilon must be a finite number, 0 or more, not {epsilon!r}.",
    )
    return float(epsilon)


def _statistics(x: Any, axes: Axes, dtype: dtypes.DType) -> list[Any]:
    """A sample's mean and inverse deviation, so that a backward op meets those of a real call."""
    wide, count = x.astype(np.float64), max(math.prod(_sizes(x.shape, axes)), 1)
    mean = wide.sum(axes, keepdims=True) / count
    variance = np.square(wide - mean).sum(axes, keepdims=True) / count
    return [each.astype(working_dtype(dtype).dtype) for each in (mean, (variance + 0.25) ** -0.5)]


def _layer_norm_infer(x: Spec, scale: Spec, offset: Spec, axis: Axes, epsilon: float) -> list[Spec]:
    require_working(x, _sizes(x.shape, axis), scale=scale, offset=offset)
    return [x, *[Spec(reduced_shape(x.shape, axis), scale.dtype)] * 2]


def _layer_norm(x: Tensor, scale: Tensor, offset: Tensor, axis: Axes, epsilon: float) -> Any:
    shape = reduced_shape(x.shape, _other_axes(x.ndim, axis))
    unit, mean, _, inverse = _standardize(at_least_float32(x), axis, epsilon)
    return cast(unit * reshape(scale, *shape) + reshape(offset, *shape), x.dtype), mean, inverse


def _layer_norm_gradient(op: Record, *upstream: Tensor) -> Any:
    return raw.LayerNormGrad(*upstream, *op.inputs[:2], *op.outputs[1:], axis=op.get_attr("axis"))


def _layer_norm_grad_infer(
    dy: Spec,
    dmean: Spec,
    dinverse: Spec,
    x: Spec,
    scale: Spec,
    mean: Spec,
    inverse: Spec,
    axis: Axes,
) -> list[Spec]:
    require(dy.shape == x.shape, "dy must have the shape of x.")
    require_working(x, _sizes(x.shape, axis), scale=scale)
    statistics = {"dmean": dmean, "dinverse": dinverse, "mean": mean, "inverse": inverse}
    require_working(x, reduced_shape(x.shape, axis), **statistics)
    return [x, scale, scale]


def _layer_norm_grad(
    dy: Tensor,
    dmean: Tensor,
    dinverse: Tensor,
    x: Tensor,
    scale: Tensor,
    mean: Tensor,
    inverse: Tensor,
    axis: Axes,
) -> Any:
    rows, count, dy = _other_axes(x.ndim, axis), math.prod(scale.shape), at_least_float32(dy)
    g = dy * reshape(scale, *reduced_shape(x.shape, rows))
    unit, plain, weighted = _standardized_sums(g, at_least_float32(x), mean, inverse, axis)
    per_unit = (weighted + dinverse * inverse) / count
    dx = (g - plain / count - unit * per_unit) * inverse + dmean / count
    return cast(dx, x.dtype), raw.Sum(dy * unit, axis=rows), raw.Sum(dy, axis=rows)


def _layer_layouts(s: Sampler) -> list[tuple[tuple[int, ...], Axes]]:
    return [((s.m, s.n), (1,)), ((2, s.m, s.n), (0, 2))]


def _layer_norm_samples(s: Sampler) -> list[Sample]:
    return [
        Sample(
            s.values(*shape),
            *(working_values(s, *_sizes(shape, axes)) for _ in range(2)),
            axis=axes,
            epsilon=0.25,
        )
        for shape, axes in _layer_layouts(s)
    ]


def _layer_norm_grad_samples(s: Sampler) -> list[Sample]:
    return [
        Sample(
            s.values(*shape),
            *(working_values(s, *reduced_shape(shape, axes)) for _ in range(2)),
            x := s.values(*shape),
            working_values(s, *_sizes(shape, axes)),
            *_statistics(x, axes, s.dtype),
            axis=axes,
        )
        for shape, axes in _layer_layouts(s)
    ]


define(
    "LayerNorm(x, scale, offset): `x` standardized over `axis`, times `scale`, plus `offset`; then "
    "its mean and inverse deviation. `scale` and `offset` have just the axes of `x` that are in "
    "`axis`. The mean and the inverse deviation have the shape of `x` with 1 for those. For half "
    "precision, all but `x` and the result are float32.",
    attrs={"axis": -1, "epsilon": 1e-5},
    attr_docs=attributes.AXES | _EPSILON,
    own_dtype=["scale", "offset"],
    normalize=lambda x, *rest, axis, epsilon: {
        "axis": as_axes(axis, len(x.shape)),
        "epsilon": float(epsilon),
    },
    infer=_layer_norm_infer,
    decomposition=_layer_norm,
    gradient=_layer_norm_gradient,
    reads=["x", "scale", "outputs"],
    samples=_layer_norm_samples,
    flops=per_element(7),
    sizes=ROWS,
)
define(
    "LayerNormGrad(dy, dmean, dinverse, x, scale, mean, inverse): The gradients of LayerNorm's "
    "inputs, given those of its outputs. Shapes and dtypes are as for LayerNorm, and each gradient "
    "has those of its tensor.",
    attrs={"axis": -1},
    attr_docs=attributes.AXES,
    own_dtype=["dmean", "dinverse", "scale", "mean", "inverse"],
    normalize=lambda dy, *rest, axis: {"axis": as_axes(axis, len(dy.shape))},
    infer=_layer_norm_grad_infer,
    decomposition=_layer_norm_grad,
    samples=_layer_norm_grad_samples,
    flops=per_element(12),
    sizes=ROWS,
)


def _batch_norm_infer(x: Spec, scale: Spec, offset: Spec, axis: int, epsilon: float) -> list[Spec]:
    require_working(x, (x.shape[axis],), scale=scale, offset=offset)
    return [x, scale, scale, scale]


def _batch_norm(x: Tensor, scale: Tensor, offset: Tensor, axis: int, epsilon: float) -> Any:
    axes = _other_axes(x.ndim, [axis])
    unit, *statistics = _standardize(at_least_float32(x), axes, epsilon)
    y = unit * reshape(scale, *reduced_shape(x.shape, axes)) + reshape(
        offset, *reduced_shape(x.shape, axes)
    )
    return cast(y, x.dtype), *(reshape(each, *scale.shape) for each in statistics)


def _batch_norm_gradient(op: Record, *upstream: Tensor) -> Any:
    _, mean, _, inverse = op.outputs
    return raw.BatchNormGrad(*upstream, *op.inputs[:2], mean, inverse, axis=op.get_attr("axis"))


_BATCH_VECTORS = ("dmean", "dvariance", "dinverse", "scale", "mean", "inverse")


def _batch_norm_grad_infer(dy: Spec, *inputs: Spec, axis: int) -> list[Spec]:
    *upstream, x, scale, mean, inverse = inputs
    require(dy.shape == x.shape, "dy must have the shape of x.")
    vectors = zip(_BATCH_VECTORS, (*upstream, scale, mean, inverse), strict=True)
    require_working(x, (x.shape[axis],), **dict(vectors))
    return [x, scale, scale]


def _batch_norm_grad(dy: Tensor, *inputs: Tensor, axis: int) -> Any:
    x, axes = inputs[3], _other_axes(dy.ndim, [axis])
    dmean, dvariance, dinverse, scale, mean, inverse = (
        reshape(each, *reduced_shape(x.shape, axes)) for each in (*inputs[:3], *inputs[4:])
    )
    count, dy = max(math.prod(_sizes(x.shape, axes)), 1), at_least_float32(dy)
    unit, plain, weighted = _standardized_sums(dy, at_least_float32(x), mean, inverse, axes)
    gain = scale * inverse
    per_unit = (2 * dvariance / inverse - dinverse * inverse * inverse - weighted * gain) / count
    dx = (dy - plain / count) * gain + unit * per_unit + dmean / count
    return cast(dx, x.dtype), reshape(weighted, x.shape[axis]), reshape(plain, x.shape[axis])


def _batch_layouts(s: Sampler) -> list[tuple[tuple[int, ...], int]]:
    return [((s.m, s.n), 1), ((2, s.m, s.n), 1)]


def _batch_norm_samples(s: Sampler) -> list[Sample]:
    return [
        Sample(
            s.values(*shape),
            *(working_values(s, shape[axis]) for _ in range(2)),
            axis=axis,
            epsilon=0.25,
        )
        for shape, axis in _batch_layouts(s)
    ]


def _batch_norm_grad_samples(s: Sampler) -> list[Sample]:
    return [
        Sample(
            s.values(*shape),
            *(working_values(s, shape[axis]) for _ in range(3)),
            x := s.values(*shape),
            working_values(s, shape[axis]),
            *(each.ravel() for each in _statistics(x, _other_axes(x.ndim, [axis]), s.dtype)),
            axis=axis,
        )
        for shape, axis in _batch_layouts(s)
    ]


define(
    "BatchNorm(x, scale, offset): `x` standardized over all axes but `axis`, times `scale`, plus "
    "`offset`; then its mean, variance and inverse deviation. All but `x` and the result are "
    "vectors with an element for each channel. Dtypes are as for LayerNorm.",
    attrs={"axis": -1, "epsilon": 1e-5},
    attr_docs=_CHANNELS | _EPSILON,
    own_dtype=["scale", "offset"],
    normalize=lambda x, *rest, axis, epsilon: {
        "axis": as_axis(axis, len(x.shape)),
        "epsilon": checked_epsilon(epsilon),
    },
    infer=_batch_norm_infer,
    decomposition=_batch_norm,
    gradient=_batch_norm_gradient,
    reads=["x", "scale", "outputs"],
    samples=_batch_norm_samples,
    flops=per_element(7),
    sizes={"resnet": (math.prod(IMAGES[:3]), IMAGES[3])},
)
define(
    "BatchNormGrad(dy, dmean, dvariance, dinverse, x, scale, mean, inverse): The gradients of "
    "BatchNorm's inputs, given those of its outputs. Shapes and dtypes are as for BatchNorm, and "
    "each gradient has those of its tensor.",
    attrs={"axis": -1},
    attr_docs=_CHANNELS,
    own_dtype=_BATCH_VECTORS,
    normalize=lambda dy, *rest, axis: {"axis": as_axis(axis, len(dy.shape))},
    infer=_batch_norm_grad_infer,
    decomposition=_batch_norm_grad,
    samples=_batch_norm_grad_samples,
    flops=per_element(9),
    sizes={"resnet": (math.prod(IMAGES[:3]), IMAGES[3])},
)

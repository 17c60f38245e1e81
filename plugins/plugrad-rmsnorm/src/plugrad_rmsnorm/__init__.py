"""RMSNorm as one fused op, whose gradient is a second fused op."""

from collections.abc import Callable
from typing import Any

import plugrad as pg
from plugrad.extend import Plugin, PreparedKernel, Record, Sample, Sampler, Spec, Tensor, errors
from plugrad_rmsnorm import native, on_numpy

__all__ = ["rms_norm"]

plugin = Plugin(api=1)


def _normalize(*inputs: Spec, epsilon: Any) -> dict[str, float]:
    if not (isinstance(epsilon, int | float) and epsilon >= 0):
        raise errors.InvalidArgumentError(f"epsilon must be a number from 0 up, not {epsilon!r}.")
    return {"epsilon": float(epsilon)}


def _infer(x: Spec, scale: Spec, epsilon: float) -> Spec:
    if not x.shape or scale.shape != x.shape[-1:]:
        raise errors.InvalidArgumentError("scale must be a vector as long as the last axis of x.")
    return x


def _infer_gradients(upstream: Spec, x: Spec, scale: Spec, epsilon: float) -> list[Spec]:
    if upstream.shape != x.shape:
        raise errors.InvalidArgumentError("upstream must have the shape of x.")
    return [_infer(x, scale, epsilon), scale]


def _samples(count: int) -> Callable[[Sampler], list[Sample]]:
    """Samples with `count` inputs that have rows, and then the scale."""

    def draw(s: Sampler, *shape: int, **attrs: float) -> Sample:
        return Sample(*(s.values(*shape) for _ in range(count)), s.values(s.n), **attrs)

    return lambda s: [draw(s, s.m, s.n), draw(s, s.n), draw(s, 2, s.m, s.n, epsilon=0.1)]


def _widened(*tensors: Tensor) -> list[Tensor]:
    return [pg.cast(tensor, pg.float32) for tensor in tensors]


def _row_mean(x: Tensor) -> Any:
    return pg.reduce_mean(x, -1, keepdims=True)


@plugin.formula_op("RmsNorm", normalize=_normalize, infer=_infer, samples=_samples(1))
def rms_norm(x: Tensor, scale: Tensor, epsilon: float = 1e-6) -> Any:
    """x / sqrt(mean(x * x) + epsilon) * scale, along the last axis."""
    if x.dtype.size == 2:  # The squares overflow float16, and the kernels take float32.
        return pg.cast(rms_norm(*_widened(x, scale), epsilon), x.dtype)
    return x * pg.math.rsqrt(_row_mean(x * x) + epsilon) * scale


# It has no rule. A tape that differentiates it records this formula, so every order works.
@plugin.formula_op("RmsNormGrad", normalize=_normalize, infer=_infer_gradients, samples=_samples(2))
def _gradients(upstream: Tensor, x: Tensor, scale: Tensor, epsilon: float = 1e-6) -> Any:
    """The gradients of RmsNorm for x and for scale."""
    if x.dtype.size == 2:
        wide = _gradients(*_widened(upstream, x, scale), epsilon)
        return [pg.cast(gradient, x.dtype) for gradient in wide]
    factor = pg.math.rsqrt(_row_mean(x * x) + epsilon)
    unit, weighted = x * factor, upstream * scale
    return [
        factor * (weighted - unit * _row_mean(weighted * unit)),
        pg.reduce_sum(upstream * unit, tuple(range(x.ndim - 1))),
    ]


@plugin.gradient(rms_norm, reads=["inputs"])
def _rule(op: Record, upstream: Tensor) -> Any:
    return _gradients(upstream, *op.inputs, **op.attrs)


_WIDE = (pg.float32, pg.float64)
_NATIVE = ("opencl", "cuda")
plugin.kernel(rms_norm, "cpu", dtypes=_WIDE)(on_numpy.forward)
plugin.kernel(_gradients, "cpu", dtypes=_WIDE)(on_numpy.backward)
plugin.kernel(rms_norm, _NATIVE, dtypes=_WIDE)(PreparedKernel(native.forward, direct=True))
plugin.kernel(_gradients, _NATIVE, dtypes=_WIDE)(PreparedKernel(native.backward, direct=True))

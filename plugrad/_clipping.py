"""Clipping values and norms."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

from plugrad import linalg
from plugrad import math as pm
from plugrad._arrays import where
from plugrad._creation import as_float, at_least_float32, beside, cast
from plugrad_core import conversion
from plugrad_core.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_core.tensor import Tensor


def _same_shape(clipped: Tensor, original: Tensor) -> Tensor:
    if clipped.shape != original.shape:
        raise InvalidArgumentError(
            f"The limit would turn shape {original.shape} into {clipped.shape}."
        )
    return clipped


def _shrinkage(size: Tensor, clip_norm: Any) -> Tensor:
    """The factor that brings a norm down to `clip_norm`, which may be 0 or infinite."""
    if isinstance(clip_norm, Real) and not float(clip_norm) >= 0:
        raise InvalidArgumentError(f"clip_norm must be 0 or more, not {clip_norm}.")
    with beside(size):
        limit = pm.maximum(as_float(clip_norm, size.dtype).to(size.device), 0)
    fits = (size < limit) | (size == 0)
    return where(fits, 1, limit) / where(fits, 1, size)


def clip_by_value(
    t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None
) -> Tensor:
    """`t` with its elements held between two limits."""
    t = conversion.convert(t)
    return _same_shape(pm.maximum(pm.minimum(t, clip_value_max), clip_value_min), t)


def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """`t` scaled down, if need be, to a Euclidean norm over `axes` of at most `clip_norm`."""
    t = conversion.convert(t)
    wide = at_least_float32(t)
    squares = pm.reduce_sum(wide * wide, axes, True)
    # The root's slope at 0 is infinite, so it must not see a 0, even one that is not selected.
    size = where(squares > 0, pm.sqrt(where(squares > 0, squares, 1)), squares)
    return _same_shape(cast(wide * _shrinkage(size, clip_norm), t.dtype), t)


def clip_by_global_norm(
    t_list: Sequence[Any], clip_norm: Any, use_norm: Any = None, name: str | None = None
) -> tuple[list[Tensor | None], Tensor]:
    """The tensors scaled so that their joint norm is at most `clip_norm`, and that norm before.

    If the norm is not finite, every element becomes NaN.
    """
    if not isinstance(t_list, Sequence):
        raise ArgumentTypeError(f"t_list must be a list of tensors, not {type(t_list).__name__}.")
    tensors = [each if each is None else conversion.convert(each) for each in t_list]
    size = linalg.global_norm(tensors) if use_norm is None else conversion.convert(use_norm)
    scale = _shrinkage(at_least_float32(size), clip_norm) + at_least_float32(size - size)
    return [t if t is None else t * cast(scale, t.dtype).to(t.device) for t in tensors], size

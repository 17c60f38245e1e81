"""Clipping values and norms."""

from collections.abc import Sequence
from typing import Any

from plugrad import linalg
from plugrad import math as pm
from plugrad._arrays import where
from plugrad._creation import as_float, at_least_float32, cast
from plugrad_core import conversion
from plugrad_core.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_core.tensor import Tensor


def _same_shape(clipped: Tensor, original: Tensor) -> Tensor:
    if clipped.shape != original.shape:
        raise InvalidArgumentError(
            f"The limit would turn shape {original.shape} into {clipped.shape}."
        )
    return clipped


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
    limit = as_float(clip_norm, wide.dtype).to(t.device)
    squares = pm.reduce_sum(wide * wide, axes, True)
    # The root's slope at 0 is infinite, so it must not see a 0, even one that is not selected.
    size = where(squares > 0, pm.sqrt(where(squares > 0, squares, 1)), squares)
    return _same_shape(cast(wide * limit / pm.maximum(size, limit), t.dtype), t)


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
    scale = clip_norm / pm.maximum(size, clip_norm) + (size - size)
    return [t if t is None else t * cast(scale, t.dtype).to(t.device) for t in tensors], size

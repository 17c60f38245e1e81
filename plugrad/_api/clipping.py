"""Clipping values and norms."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

from plugrad._api import op_functions as pm
from plugrad._api.arguments import as_float, on_device_of
from plugrad._api.arrays import where
from plugrad._api.complex import by_parts
from plugrad._api.creation import cast, ones_like
from plugrad._api.scaling import in_one_float, in_shared_dtype, power_of_two_below, scaled_norm
from plugrad_core.extend import Tensor, as_axes
from plugrad_core.frontend import conversion
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_ops.precision import at_least_float32


def _same_shape(clipped: Tensor, original: Tensor) -> Tensor:
    if clipped.shape != original.shape:
        raise InvalidArgumentError(
            f"The limit would turn shape {original.shape} into {clipped.shape}."
        )
    return clipped


def _norm_clipper(size: Tensor, scale: Tensor, clip_norm: Any) -> Callable[[Tensor], Tensor]:
    """A function that scales down by what brings the norm `size * scale` to `clip_norm`.

    The limit may be 0 or infinite. Neither the norm nor the factor need be in range.
    """
    if isinstance(clip_norm, Real) and not float(clip_norm) >= 0:
        raise InvalidArgumentError(f"clip_norm must be 0 or more, not {clip_norm}.")
    with on_device_of(size):
        limit = pm.maximum(as_float(clip_norm, size.dtype).to(size.device), 0)
    large_scale = pm.maximum(scale, 1)  # Only divisions by at least 1, which cannot overflow.
    fits = (size * (scale / large_scale) < limit / large_scale) | (size == 0)
    size, scale, limit = (where(fits, 1, each) for each in (size, scale, limit))
    # After the division the values are no smaller than their results, and the factor is in range.
    divisor = power_of_two_below(size * (scale / pm.maximum(limit, 1)))
    factor = limit / (size * (scale / divisor))
    return partial(by_parts, lambda x: x / divisor.to(x.device) * factor.to(x.device))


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
    clip = _norm_clipper(*scaled_norm([wide], as_axes(axes, t.ndim)), clip_norm)
    return _same_shape(cast(clip(wide), t.dtype), t)


def clip_by_global_norm(
    t_list: Sequence[Any], clip_norm: Any, use_norm: Any = None, name: str | None = None
) -> tuple[list[Tensor | None], Tensor]:
    """The tensors scaled so that their joint norm is at most `clip_norm`, and that norm before.

    If an element is not finite, every element becomes NaN.
    """
    if not isinstance(t_list, Sequence):
        raise ArgumentTypeError(f"t_list must be a list of tensors, not {type(t_list).__name__}.")
    tensors = [each if each is None else conversion.convert(each) for each in t_list]
    present = [each for each in tensors if each is not None]
    if use_norm is not None or not present:
        norm = conversion.convert(0.0 if use_norm is None else use_norm)
        size, *wide = in_one_float([norm, *present])
        scale = ones_like(size)
    else:
        size, scale = scaled_norm(wide := in_one_float(present))
        norm = in_shared_dtype(size * scale, present)
    clipped = map(_norm_clipper(where(pm.is_finite(size), size, math.nan), scale, clip_norm), wide)
    return [t if t is None else cast(next(clipped), t.dtype) for t in tensors], norm

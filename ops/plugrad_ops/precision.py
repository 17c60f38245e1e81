"""The dtype in which an op with inputs of several dtypes computes, and keeps its statistics."""

from collections.abc import Sequence
from typing import Any

from plugrad_core.extend import Sampler, Spec, Tensor, dtypes
from plugrad_ops.define import HALVES, cast, require, require_dtype


def working_dtype(dtype: dtypes.DType) -> dtypes.DType:
    """Half precision is too coarse for moments, and rounds an epsilon away."""
    return dtypes.float32 if dtype in HALVES else dtype


def widened(x: Tensor) -> Tensor:
    return cast(x, working_dtype(x.dtype))


def require_working(like: Spec, shape: Sequence[int], /, **specs: Spec) -> None:
    """Refuse `specs` unless each has `shape`, and the working dtype of `like`."""
    for name, spec in specs.items():
        require_dtype(spec, [working_dtype(like.dtype)], name)
        require(spec.shape == shape, f"{name} must have the shape {shape}, not {spec.shape}.")


def working_values(s: Sampler, *shape: int, **bounds: float) -> Any:
    """A draw in the working dtype of the sampler's."""
    return s.values(*shape, **bounds).astype(working_dtype(s.dtype).dtype)

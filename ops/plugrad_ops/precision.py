"""The working dtype, in which an op computes and keeps statistics: float32 for half precision."""

from collections.abc import Sequence
from typing import Any

from plugrad_core.extend import Sampler, Spec, Tensor, dtypes
from plugrad_ops.define import Function, require, require_dtype
from plugrad_ops.tensors import cast

HALVES = (dtypes.float16, dtypes.bfloat16)


def working_dtype(dtype: dtypes.DType) -> dtypes.DType:
    """Half precision is too coarse for moments, and rounds an epsilon away."""
    return dtypes.float32 if dtype in HALVES else dtype


def at_least_float32(x: Tensor) -> Tensor:
    return cast(x, dtypes.float32) if x.dtype.size == 2 and x.dtype.is_floating else x


def require_working(like: Spec, shape: Sequence[int], /, **specs: Spec) -> None:
    """Refuse `specs` unless each has `shape`, and the working dtype of `like`."""
    for name, spec in specs.items():
        require_dtype(spec, [working_dtype(like.dtype)], name)
        require(spec.shape == shape, f"{name} must have the shape {shape}, not {spec.shape}.")


def working_values(s: Sampler, *shape: int, **bounds: float) -> Any:
    """A draw in the working dtype of the sampler's."""
    return s.values(*shape, **bounds).astype(working_dtype(s.dtype).dtype)


def in_float32(formula: Function) -> Function:
    """Makes a decomposition of several steps round only once for float16 and bfloat16."""

    def wrapper(*inputs: Tensor, **attrs: Any) -> Any:
        if inputs[0].dtype not in HALVES:
            return formula(*inputs, **attrs)
        return cast(formula(*(cast(x, dtypes.float32) for x in inputs), **attrs), inputs[0].dtype)

    return wrapper

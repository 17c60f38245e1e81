"""Checking and combining shapes in which a size, or the whole shape, may be None for any."""

from itertools import zip_longest
from typing import Any

from plugrad._api.specs import TensorSpec
from plugrad_core.extend import Tensor
from plugrad_core.frontend.tensor import unary
from plugrad_core.types.errors import InvalidArgumentError
from plugrad_core.types.shapes import TensorShape


def ensure_shape(x: Any, shape: Any, name: str | None = None) -> Tensor:
    """`x`, if it fits `shape`, and else an error. None stands for any size, or for any shape."""
    tensor: Tensor = unary("Identity", x)
    if not (spec := TensorSpec(shape, tensor.dtype)).is_compatible_with(tensor):
        raise InvalidArgumentError(
            f"ensure_shape: the shape {tensor.shape} does not fit {spec.shape}."
        )
    return tensor


def broadcast_static_shape(shape_x: Any, shape_y: Any) -> TensorShape | None:
    """The shape to which two shapes broadcast. None stands for an unknown size or shape."""
    first, second = TensorSpec(shape_x).shape, TensorSpec(shape_y).shape
    if first is None or second is None:
        return None
    sizes: list[Any] = []
    for pair in zip_longest(first[::-1], second[::-1], fillvalue=1):
        if len(known := set(pair) - {1, None}) > 1:
            raise InvalidArgumentError(
                f"The shapes {first} and {second} do not broadcast together."
            )
        sizes.append(known.pop() if known else None if None in pair else 1)
    return TensorShape(sizes[::-1])

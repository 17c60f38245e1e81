"""Raw DLPack capsules, under TensorFlow's names. `plugrad.from_dlpack` needs no capsule."""

from typing import Any

from plugrad import _exchange
from plugrad_core.errors import ArgumentTypeError
from plugrad_core.tensor import Operand, Tensor

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(tf_tensor: Operand) -> Any:
    """A capsule with a copy of a tensor's or variable's values. It can be read once."""
    if not isinstance(tf_tensor, Operand):
        raise ArgumentTypeError(
            f"to_dlpack takes a tensor, not a {type(tf_tensor).__name__}. Use pg.constant first."
        )
    capsule = tf_tensor.__dlpack__()
    tf_tensor._type.device.synchronize()  # The stream that will read the capsule is not known.
    return capsule


def from_dlpack(dlcapsule: Any) -> Tensor:
    """A tensor with a copy of the values in a capsule, which this uses up."""
    return _exchange.from_dlpack(dlcapsule)

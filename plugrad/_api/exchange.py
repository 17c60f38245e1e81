"""Tensors from other libraries' arrays, through DLPack."""

from typing import Any

from plugrad_core.engine import scope
from plugrad_core.extend import Device
from plugrad_core.frontend import conversion, dlpack
from plugrad_core.frontend.tensor import Operand, Tensor, wrap
from plugrad_core.host import placement
from plugrad_core.types import identity
from plugrad_core.types.errors import ArgumentTypeError
from plugrad_core.types.values import tensor_type


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor with a copy of another library's array, or of a raw DLPack capsule.

        tensor = pg.from_dlpack(torch.ones(3))

    The tensor is on `device`, else on that of the enclosing `device` block. With neither, a GPU's
    data stays on that GPU, and the host's goes where `constant` would put it.
    """
    if copy is not None and not copy:
        raise dlpack.ExchangeError(
            "A tensor never changes, so it cannot share another array's memory. "
            "Leave out copy=False."
        )
    target = scope.current().device if device is None else placement.find_device(device)
    if dlpack.is_capsule(x):
        x = dlpack.Capsule(x)
        x.dtype()  # A capsule that is refused stays unused.
    elif not (hasattr(x, "__dlpack__") and hasattr(x, "__dlpack_device__")):
        raise ArgumentTypeError(
            f"from_dlpack takes an array with __dlpack__, or a capsule, not a {type(x).__name__}. "
            "For Python values use pg.constant."
        )
    elif isinstance(x, Operand):
        target = target or x._type.device
    else:
        x = dlpack.resolved(x)
    owner = None if dlpack.is_on_host(x) else _owner(*x.__dlpack_device__())
    if owner is None:
        return conversion.convert(dlpack.to_host(x), device=target)
    buffer = owner.from_dlpack(x)
    if target not in (None, owner):
        return conversion.convert(owner.download(buffer), device=target)
    type_ = tensor_type(*owner.describe(buffer), owner)
    return wrap(buffer, type_, identity.next_id() + identity.FROM_NUMPY)


def _owner(kind: int, number: int) -> Device | None:
    place = (dlpack.CUDA if kind == dlpack.CUDA_MANAGED else kind, number)
    return next((each for each in placement.all_devices() if each.dlpack_device == place), None)


def to_dlpack(tf_tensor: Operand) -> Any:
    """A capsule with a copy of a tensor's or variable's values. It can be read once."""
    if not isinstance(tf_tensor, Operand):
        raise ArgumentTypeError(
            f"to_dlpack takes a tensor, not a {type(tf_tensor).__name__}. Use pg.constant first."
        )
    capsule = tf_tensor.__dlpack__()
    tf_tensor._type.device.synchronize()  # The stream that will read the capsule is not known.
    return capsule


def from_capsule(dlcapsule: Any) -> Tensor:
    """A tensor with a copy of the values in a capsule, which this uses up."""
    return from_dlpack(dlcapsule)

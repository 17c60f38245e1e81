"""Writing values at coordinates.

An index that is negative or too large is an error, unless `bad_indices_policy` is "IGNORE".
"""

# mypy: disable-error-code="no-any-return"
from typing import Any

from plugrad._api.arguments import on_device_of
from plugrad._api.creation import cast, zeros
from plugrad._api.indices import as_indices
from plugrad_core.engine import dispatch
from plugrad_core.extend import Tensor, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.host import registry
from plugrad_core.types.errors import InvalidArgumentError

_POLICIES = ("", "DEFAULT", "ERROR", "IGNORE")


def scatter(op: str, tensor: Any, indices: Any, updates: Any, policy: str) -> Tensor:
    """Run one of the TensorScatter ops under a `bad_indices_policy`."""
    if policy not in _POLICIES:
        raise InvalidArgumentError(f"bad_indices_policy is one of {_POLICIES}, not {policy!r}.")
    if policy != "IGNORE":
        return dispatch.apply(op, (tensor, indices, updates), {})
    with on_device_of(tensor, updates, indices):
        x, points, updates = inputs = conversion.operands(
            registry.current().op(op), (tensor, indices, updates)
        )
        dispatch.find_plan(op, inputs, {}, x._type.device)  # Checks them.
        sizes = x.shape[: points.shape[-1]]
        if not (sizes and x.size):
            return x if sizes else dispatch.apply(op, inputs, {})
        points = as_indices(points, "indices")
        inside = raw.All((points >= 0) & (points < [*sizes]), axis=-1, keep_dims=True)
        points = raw.SelectV2(inside, points, [len(x), *[0] * (len(sizes) - 1)])
        # A further row takes the updates that are ignored.
        return dispatch.apply(op, (raw.ConcatV2(x, x[:1], axis=0), points, updates), {})[:-1]


def scatter_nd(
    indices: Any, updates: Any, shape: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """Zeros of `shape`, with `updates` added at the coordinates in the last axis of `indices`.

    Bools are combined by "or".
    """
    with on_device_of(updates, indices):
        x = conversion.convert(updates)
        if x.dtype.is_bool:
            return scatter_nd(indices, cast(x, dtypes.int32), shape, bad_indices_policy) > 0
        return scatter("TensorScatterAdd", zeros(shape, x.dtype), indices, x, bad_indices_policy)


def tensor_scatter_nd_update(
    tensor: Any, indices: Any, updates: Any, name: str | None = None
) -> Tensor:
    """`tensor` with `updates` written at the coordinates in the last axis of `indices`.

    Of several updates for one place the last stays, on every device, and only it has a gradient.
    """
    return raw.TensorScatterUpdate(tensor, indices, updates)


def tensor_scatter_nd_sub(
    tensor: Any, indices: Any, updates: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """`tensor` with `updates` subtracted at the coordinates in the last axis of `indices`."""
    return scatter("TensorScatterSub", tensor, indices, updates, bad_indices_policy)


def tensor_scatter_nd_max(
    tensor: Any, indices: Any, updates: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """`tensor` raised to at least `updates` at the coordinates in the last axis of `indices`.

    A NaN on either side stays. Values that tie share the gradient equally.
    """
    return scatter("TensorScatterMax", tensor, indices, updates, bad_indices_policy)


def tensor_scatter_nd_min(
    tensor: Any, indices: Any, updates: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """`tensor` lowered to at most `updates` at the coordinates in the last axis of `indices`.

    A NaN on either side stays. Values that tie share the gradient equally.
    """
    return scatter("TensorScatterMin", tensor, indices, updates, bad_indices_policy)

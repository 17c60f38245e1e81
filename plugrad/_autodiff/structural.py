"""The ops with which a transform only moves values about, and which must not change a gradient."""

from collections.abc import Sequence
from typing import Any

from plugrad._autodiff.rules import exact_overrides
from plugrad_core.engine import dispatch, scope
from plugrad_core.extend import Tensor
from plugrad_core.types.errors import InvalidArgumentError


def structural_op(name: str, inputs: Sequence[Tensor], **attrs: Any) -> Any:
    """Run an op where its first input is, and with its true gradient, whatever block is open."""
    active, device, overrides = scope.current(), inputs[0]._type.device, exact_overrides()
    if active.device in (None, device) and active.overrides is overrides:
        return dispatch.apply(name, inputs, attrs)
    with scope.Changed(device=device, overrides=overrides):
        return dispatch.apply(name, inputs, attrs)


def repeated(x: Tensor, size: int) -> Tensor:
    """`size` copies of `x`, along a new first axis."""
    return structural_op("BroadcastTo", [x], shape=(size, *x.shape))  # type: ignore[no-any-return]


def swap_first_axes(x: Tensor) -> Any:
    return structural_op("Transpose", [x], perm=(1, 0, *range(2, x.ndim)))


def stack_results(column: Sequence[Any], caller: str, what: str) -> Any:
    """One result of each row along a new first axis, or None if it is None for all."""
    kinds = [*dict.fromkeys("None" if y is None else str(y._type.spec) for y in column)]
    if len(kinds) > 1:
        raise InvalidArgumentError(
            f"{caller} cannot stack {what}, which is {kinds[0]} for one row and {kinds[1]} for "
            "another. Give it one shape and dtype."
        )
    return None if column[0] is None else structural_op("Pack", column)

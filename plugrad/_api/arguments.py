"""Checks and conversions of arguments, which the public functions share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from plugrad_core.engine import scope
from plugrad_core.extend import Tensor, as_int, dtypes
from plugrad_core.frontend import conversion, foreign
from plugrad_core.frontend.tensor import Operand
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_ops.tensors import cast


def on_device_of(*values: Any) -> scope.Changed:
    """A block in which new tensors are made on the device of the first tensor among `values`."""
    first = next((value._type.device for value in values if isinstance(value, Operand)), None)
    return scope.Changed(device=scope.current().device or first)


def as_float(value: Any, dtype: dtypes.DType) -> Tensor:
    """Like `cast`, but a Python number does not pass through float32 on its way."""
    own = value if isinstance(value, Operand) else conversion.by_registered_function(value)
    return conversion.convert(value, dtype) if own is None else cast(conversion.convert(own), dtype)


def listed(values: Any) -> Sequence[Any]:
    """The tensors of a list argument. One tensor in its place stands for its rows."""
    if isinstance(values, Mapping):
        raise ArgumentTypeError("Expected a list of tensors, not a dict. Pass its values().")
    if foreign.is_array(values) and not isinstance(values, np.generic):
        values = conversion.convert(values)  # Iterating over a table would give its labels.
    if not isinstance(values, Iterable):
        raise ArgumentTypeError(f"Expected a list of tensors, not {values!r}.")
    return list(values)


def check_scalar(value: Any, what: str) -> None:
    """A value to fill with must not broadcast."""
    if np.ndim(value):
        raise InvalidArgumentError(f"{what} must be a scalar, not of shape {np.shape(value)}.")


def floats(function: str, value: Any, or_complex: bool = False) -> Tensor:
    """`value` as a tensor, which `function` refuses unless it holds floats."""
    x = conversion.convert(value)
    if not (x.dtype.is_floating or (or_complex and x.dtype.is_complex)):
        advice = x.dtype._how_to_get(dtypes.float32)
        raise ArgumentTypeError(f"{function} takes floats, not {x.dtype}. {advice}")
    return x


def at_least(least: int, value: Any, what: str) -> int:
    """`value` as an integer of at least `least`; `what` names it in the error."""
    if (number := as_int(value, what)) < least:
        raise InvalidArgumentError(f"{what} must be at least {least}, not {number}.")
    return number

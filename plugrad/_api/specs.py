"""`TensorSpec`, and fitting a call's arguments to an `input_signature`."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from plugrad._api import nest
from plugrad_core.extend import dtypes
from plugrad_core.frontend import conversion
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError, PlugradError
from plugrad_core.types.shapes import TensorShape, as_open_sizes, shapes_agree


@dataclass(frozen=True)
class TensorSpec:
    """The tensors that an argument may be, for `function`'s `input_signature`.

    A size that is None stands for any size, and a `shape` of None for any shape.
    """

    shape: Any
    dtype: Any = dtypes.float32
    name: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", dtypes.as_dtype(self.dtype))
        if self.shape is None:
            return
        given = self.shape if hasattr(self.shape, "__iter__") else [self.shape]
        sizes: Any = list(as_open_sizes(given, "A size"))
        if any(size is not None and size < 0 for size in sizes):
            raise InvalidArgumentError(f"A size is 0 or more, or None for any; got {sizes}.")
        object.__setattr__(self, "shape", TensorShape(sizes))

    def is_compatible_with(self, spec_or_tensor: Any) -> bool:
        """Whether some tensor fits both."""
        own, other = self.shape, spec_or_tensor.shape
        if self.dtype is not dtypes.as_dtype(spec_or_tensor.dtype):
            return False
        return own is None or other is None or shapes_agree(own, other)


class InputSignature:
    """Nests of specs for a function's first parameters, after `self` or `cls`."""

    def __init__(self, function: Callable[..., Any], specs: Sequence[Any]) -> None:
        if not isinstance(specs, list | tuple) or not all(
            isinstance(spec, TensorSpec) for spec in nest.flatten(specs)
        ):
            raise ArgumentTypeError(f"input_signature is a list of TensorSpecs, not {specs!r:.80}.")
        self._specs, self._signature = specs, inspect.signature(function)
        self._skipped = int(next(iter(self._signature.parameters), "") in ("self", "cls"))
        try:
            self._signature.bind(*[None] * self._skipped, *specs)
        except TypeError as error:
            raise ArgumentTypeError(
                f"An input_signature of {len(specs)} does not fit the parameters "
                f"{self._signature}: {error}."
            ) from None

    def convert(self, args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The call with tensors where there are specs."""
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        values = list(bound.args)
        if len(values) < self._skipped + len(self._specs):
            raise ArgumentTypeError(f"The input_signature asks for {len(self._specs)} arguments.")
        for index, specs in enumerate(self._specs):
            try:
                values[self._skipped + index] = fit_to_specs(values[self._skipped + index], specs)
            except PlugradError as error:
                raise ArgumentTypeError(
                    f"Argument {index} does not fit the input_signature: {error}"
                ) from None
        return tuple(values), bound.kwargs


def fit_to_specs(value: Any, specs: Any) -> Any:
    """A list where there is one spec is a tensor's elements, so `specs` leads the way down."""
    if isinstance(specs, TensorSpec):
        tensor = conversion.convert(value, specs.dtype)
        if not specs.is_compatible_with(tensor):
            raise InvalidArgumentError(f"it has the shape {tensor.shape}, not {specs.shape}.")
        return tensor
    if isinstance(specs, dict):
        if not isinstance(value, dict) or value.keys() != specs.keys():
            raise InvalidArgumentError(f"it must be a dict with the keys {list(specs)}.")
        return {key: fit_to_specs(value[key], specs[key]) for key in value}
    if not isinstance(value, list | tuple) or len(value) != len(specs):
        raise InvalidArgumentError(f"it must be a list or tuple of {len(specs)}.")
    return nest.pack_sequence_as(specs, nest.flatten(list(map(fit_to_specs, value, specs))))

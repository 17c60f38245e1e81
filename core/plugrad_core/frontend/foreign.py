"""Other libraries' values: the functions that convert them, and which are arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from plugrad_core.types import caches
from plugrad_core.types.errors import ArgumentTypeError

Converter = Callable[..., Any]

_converters: tuple[tuple[float, Any, Converter], ...] = ()
with_own_operators: tuple[type, ...] = ()


def register_tensor_conversion_function(
    base_type: type | tuple[type, ...],
    conversion_func: Converter,
    priority: int = 100,
    *,
    own_operators: bool = False,
) -> None:
    """Have objects of `base_type` converted by a function wherever a tensor is expected.

        pg.register_tensor_conversion_function(Weight, lambda value, **_: value.variable)

    It is called as `conversion_func(value, dtype=..., name=None, as_ref=False)`, where `dtype` may
    be None. It returns a tensor or a variable, which stays on the tape, or `NotImplemented` to
    leave the value to the next function. Those of a lower `priority` are asked first.

    With `own_operators`, `tensor * value` is left to `value.__rmul__`, and so on for each operator,
    so that the type's own rules for dtypes hold on both sides.
    """
    global _converters, with_own_operators
    kinds = base_type if isinstance(base_type, tuple) else (base_type,)
    if not (kinds and all(isinstance(kind, type) for kind in kinds)):
        raise ArgumentTypeError(f"base_type is a type or a tuple of types, not {base_type!r}.")
    built_in = (int, float, complex, np.generic, np.ndarray)
    if any(issubclass(each, kinds) for each in built_in) or any(
        issubclass(k, built_in) for k in kinds
    ):
        raise ArgumentTypeError(
            f"{base_type!r} covers Python's numbers or NumPy's values, whose conversion is fixed."
        )
    if not callable(conversion_func):
        raise ArgumentTypeError(f"conversion_func must be callable, not {conversion_func!r}.")
    entries = (*_converters, (priority, kinds, conversion_func))
    _converters = tuple(sorted(entries, key=lambda entry: entry[0]))
    with_own_operators += kinds if own_operators else ()
    caches.drop()


def converters_for(kind: type) -> list[Converter]:
    """The registered functions for a type, in the order in which they are asked."""
    return [function for _, kinds, function in _converters if issubclass(kind, kinds)]


def is_array(value: object) -> bool:
    """Whether `value` stands for one whole tensor, though it may be iterable or have keys."""
    kind = type(value)
    return hasattr(kind, "__array__") or hasattr(kind, "__dlpack__") or bool(converters_for(kind))

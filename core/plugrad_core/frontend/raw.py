"""`raw_ops`: every registered op as a function."""

import copyreg
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from plugrad_core.engine.dispatch import apply, binary, unary
from plugrad_core.frontend import foreign
from plugrad_core.host import registry
from plugrad_core.types import caches
from plugrad_core.types.errors import ArgumentTypeError, NotFoundError
from plugrad_core.types.ops import Op
from plugrad_core.types.values import Value


def call(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Run an op with Python arguments. Inputs may be named, and attributes positional."""
    op = registry.current().op(name)
    inputs, attrs = list(args), dict(kwargs)
    attrs.pop("name", None)
    if op.variadic and len(inputs) == len(op.inputs) and isinstance(inputs[-1], list | tuple):
        if any(foreign.is_array(item) and not np.isscalar(item) for item in inputs[-1]):
            inputs[-1:] = inputs[-1]
    elif not op.variadic and len(op.inputs) < len(inputs) <= len(op.inputs) + len(op.attrs):
        for key, value in zip(op.attrs, inputs[len(op.inputs) :], strict=False):
            if attrs.setdefault(key, value) is not value:
                raise ArgumentTypeError(f"{name} got two values for {key!r}.")
        del inputs[len(op.inputs) :]
    for key in op.inputs[len(inputs) :]:
        if key.removeprefix("*") not in attrs:
            break
        value = attrs.pop(key.removeprefix("*"))
        inputs += value if key.startswith("*") else [value]
    return apply(name, inputs, attrs)


@cache  # Pickle finds a function by its name, and wants the very same one.
def _function(
    name: str, count: int, shares_dtype: bool, attrs: frozenset[str]
) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        if len(args) != count or "name" in kwargs:
            # Several tensors for a variadic op need no sorting out either.
            if count < 0 and args and isinstance(args[-1], Value) and kwargs.keys() <= attrs:
                return apply(name, args, kwargs)
            return call(name, args, kwargs)
        if shares_dtype:
            if count == 2:
                return binary(name, args[0], args[1], kwargs)
            if count == 1 and isinstance(args[0], Value):
                return unary(name, args[0], kwargs)
        return apply(name, args, kwargs)

    function.__name__, function.__qualname__ = name, f"raw_ops.{name}"
    return function


def _registered(name: str) -> Op:
    return registry.current().op(name)


def _reduce(op: Op) -> Any:
    """A registered op is pickled by its name, as a function is."""
    is_registered = op.name in registry.current().op_names() and _registered(op.name) is op
    return (_registered, (op.name,)) if is_registered else op.__reduce_ex__(2)


class _NoSuchOp(NotFoundError, AttributeError):
    """Also an `AttributeError`, so that `hasattr` works."""


class RawOps:
    """Each registered op by name: `raw_ops.Mul(x=a, y=b)`, or with positional inputs."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)
        try:
            op = registry.current().op(name)
        except NotFoundError as error:
            missing = _NoSuchOp(*error.args)
            missing.name = name  # Else Python adds a guess of its own.
            raise missing from None
        count = -1 if op.variadic else len(op.inputs)
        function = _function(name, count, not op.own_dtype, frozenset(op.attrs))
        function.__doc__ = f"{name}({', '.join([*op.inputs, *op.attrs])})\n\n{op.doc}"
        vars(self)[name] = function
        return function

    def __reduce__(self) -> str:
        return "raw_ops"

    def __dir__(self) -> list[str]:
        return registry.current().op_names()


raw_ops = RawOps()
caches.on_drop(vars(raw_ops).clear)
copyreg.pickle(Op, _reduce)

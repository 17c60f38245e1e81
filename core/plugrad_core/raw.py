"""`raw_ops`: every registered op as a function."""

from collections.abc import Callable
from typing import Any

from plugrad_core import caches, registry
from plugrad_core.dispatch import apply, binary, call, unary
from plugrad_core.errors import NotFoundError
from plugrad_core.tensor import Tensor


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
            raise _NoSuchOp(*error.args) from None
        count, shares_dtype = -1 if op.variadic else len(op.inputs), not op.own_dtype

        def function(*args: Any, **kwargs: Any) -> Any:
            if len(args) != count or "name" in kwargs:
                return call(name, args, kwargs)
            if not kwargs and shares_dtype:
                if count == 2:
                    return binary(name, args[0], args[1])
                if count == 1 and type(args[0]) is Tensor:
                    return unary(name, args[0])
            return apply(name, args, kwargs)

        function.__name__ = function.__qualname__ = name
        function.__doc__ = f"{name}({', '.join([*op.inputs, *op.attrs])})\n\n{op.doc}"
        vars(self)[name] = function
        return function

    def __dir__(self) -> list[str]:
        return registry.current().op_names()


raw_ops = RawOps()
caches.on_drop(vars(raw_ops).clear)

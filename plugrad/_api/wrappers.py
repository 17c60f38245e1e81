"""Makes the public function of an op, with TensorFlow's arguments and the op's docstring."""

# mypy: disable-error-code="no-any-return"
from typing import Any, Protocol

from plugrad_core.engine import dispatch
from plugrad_core.frontend.tensor import Tensor, binary, unary
from plugrad_ops import plugin as _built_in


class _Unary(Protocol):
    def __call__(self, x: Any, name: str | None = None) -> Tensor: ...


class _Binary(Protocol):
    def __call__(self, x: Any, y: Any, name: str | None = None) -> Tensor: ...


class _Reduction(Protocol):
    def __call__(
        self, input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
    ) -> Tensor: ...


_DOCS = {op.name: op.doc for op in _built_in.plugrad_ops()}


def _named(function: Any, public: str, op: str, module: str = "math") -> Any:
    function.__name__ = function.__qualname__ = public
    function.__module__ = f"plugrad.{module}"
    function.__doc__ = _DOCS[op]
    return function


def unary_function(public: str, op: str, module: str = "math") -> _Unary:
    def function(x: Any, name: str | None = None) -> Tensor:
        return unary(op, x)

    return _named(function, public, op, module)


def binary_function(public: str, op: str, module: str = "math") -> _Binary:
    def function(x: Any, y: Any, name: str | None = None) -> Tensor:
        return binary(op, x, y)

    return _named(function, public, op, module)


def reduction_function(public: str, op: str) -> _Reduction:
    def function(
        input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
    ) -> Tensor:
        if axis is None and not keepdims:
            return unary(op, input_tensor)
        return dispatch.apply(op, (input_tensor,), {"axis": axis, "keep_dims": bool(keepdims)})

    return _named(function, public, op)

"""Activations by their Keras names."""

from collections.abc import Callable
from typing import Any

from plugrad._api import elementwise, math, nn, op_functions
from plugrad_core.types.errors import InvalidArgumentError

_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    name: getattr(module, name)
    for module, names in [
        (nn, "elu gelu leaky_relu relu relu6 selu silu swish"),
        (elementwise, "softsign"),
        (math, "log_softmax softmax softplus"),
        (op_functions, "sigmoid tanh"),
    ]
    for name in names.split()
}


def activation_for(activation: Any) -> Callable[..., Any] | None:
    if activation is None or callable(activation):
        return activation  # type: ignore[no-any-return]
    if activation not in ("linear", *_ACTIVATIONS):
        raise InvalidArgumentError(
            f"An activation is a function or one of linear, {', '.join(sorted(_ACTIVATIONS))}; "
            f"got {activation!r}."
        )
    return _ACTIVATIONS.get(activation)

"""Where an op runs outside `keras.device`: with its operands, and so do the constants it makes."""

import functools
import inspect
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from keras.src.backend.common import KerasVariable

import plugrad as pg


def _first_off_cpu(values: Iterable[Any]) -> Any:
    for value in values:
        if isinstance(value, KerasVariable):
            value = value._value
        if isinstance(value, pg.Tensor | pg.Variable):
            if value.device != "cpu":
                return value
        elif isinstance(value, list | tuple) and (found := _first_off_cpu(value)) is not None:
            return found
    return None


def _placed(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def placed(*args: Any, **kwargs: Any) -> Any:
        operand = _first_off_cpu((*args, *kwargs.values()))
        if operand is None:
            return function(*args, **kwargs)
        # An op's result is on the device of the open block if there is one, and else its input's.
        with pg.device(pg.stop_gradient(operand).device):
            return function(*args, **kwargs)

    return placed


def follow_operands(*modules: ModuleType) -> None:
    """Makes each of the modules' own functions run on the device of its operands."""
    for module in modules:
        for name, value in list(vars(module).items()):
            if inspect.isfunction(value) and value.__module__.startswith(__package__):
                setattr(module, name, _placed(value))

"""`keras.device`, and where a model's steps run."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import plugrad as pg

_is_chosen = ContextVar("keras_plugrad_is_chosen", default=False)


@contextmanager
def device_scope(device_name: str) -> Iterator[None]:
    if not isinstance(device_name, str):
        raise pg.errors.InvalidArgumentError(
            f"A device is named by a string such as 'cpu:0' or 'opencl:0', not {device_name!r}."
        )
    token = _is_chosen.set(True)
    try:
        with pg.device(device_name):
            yield
    finally:
        _is_chosen.reset(token)


def device_of(model: Any) -> AbstractContextManager[None]:
    """Outside `keras.device`, a model that was built on an accelerator runs there."""
    if _is_chosen.get():
        return nullcontext()
    first = next((v for layer in model._flatten_layers() for v in layer._trainable_variables), None)
    if first is None or first._value is None or first._value.device == "cpu":
        return nullcontext()
    return device_scope(first._value.device)

"""A layer is built once and whole, whatever threads call it and wherever its `build` stops."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from plugrad_core.types.locks import Lock

locks: dict[int, Lock] = {}
"""By a layer's id, from before its build until all that follows on it is done.

They are kept here, since a layer must stay something that can be copied and pickled.
"""


def once(layer: Any, build: Callable[[], None]) -> None:
    """Run `build` unless the layer is built, and else wait for the thread that is building it."""
    with locks.setdefault(id(layer), Lock()):
        if not layer.built:
            build()
            layer.built = True
        locks.pop(id(layer), None)


@contextmanager
def undone_on_failure(layer: object) -> Iterator[None]:
    """If the block raises, the layer's attributes, and its lists and dicts, are as before."""
    attributes = dict(vars(layer))
    filled = [(each, copy.copy(each)) for each in attributes.values() if type(each) in (list, dict)]
    try:
        yield
    except BaseException:
        vars(layer).update(attributes)
        for name in vars(layer).keys() - attributes.keys():
            del vars(layer)[name]
        for container, items in filled:
            container.clear()
            (container.extend if type(container) is list else container.update)(items)
        raise

"""Importers and exporters that scripts and installed packages register.

A package names a module in the entry-point group `plugrad_onnx`. The module is imported when a
model is first loaded or exported, and uses the same decorators as a script.
"""

import threading
import warnings
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from importlib.metadata import entry_points
from typing import Any, TypeVar

import plugrad as pg

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

_loading: ContextVar[str | None] = ContextVar("the plugin that is being imported", default=None)
_lock = threading.RLock()
_loaded: dict[str, bool] = {}  # Whether each plugin's import succeeded.
_has_searched = False


def _load_plugins() -> None:
    global _has_searched
    with _lock:
        if _has_searched:
            return
        _has_searched = True
        for entry in entry_points(group="plugrad_onnx"):
            name = f"{entry.name} ({entry.value})"
            token = _loading.set(name)
            try:
                entry.load()
                _loaded[name] = True
            except (Exception, SystemExit) as error:
                message = f"The ONNX plugin {name} is left out: {error!r}"
                warnings.warn(message, pg.errors.PluginWarning, stacklevel=2)
            finally:
                _loading.reset(token)


class Registry:
    """Functions by key. A script's beats a plugin's, and two plugins clash.

    Built-in functions are not kept here: they serve where `find` gives None.
    """

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._entries: dict[Hashable, dict[str | None, Function]] = {}

    def register(self, key: Hashable) -> Callable[[F], F]:
        def add(function: F) -> F:
            if not callable(function):
                raise pg.errors.ArgumentTypeError(
                    f"An {self._kind} must be a function, not {function!r}"
                )
            self._entries.setdefault(key, {})[_loading.get()] = function
            return function

        return add

    def __contains__(self, key: Hashable) -> bool:
        _load_plugins()
        return any(name is None or name in _loaded for name in self._entries.get(key, ()))

    def find(self, key: Hashable) -> Function | None:
        _load_plugins()
        entries = self._entries.get(key, {})
        if None in entries:
            return entries[None]
        plugins = sorted(name for name in entries if name in _loaded and name is not None)
        if len(plugins) > 1:
            raise pg.errors.PluginError(
                f"The plugins {' and '.join(plugins)} each have an {self._kind} for {key}. "
                "Uninstall one, or register the one that you want in your script."
            )
        return entries[plugins[0]] if plugins else None


IMPORTERS = Registry("importer")


def qualified(op_type: str, domain: str) -> str:
    """An ONNX op's name, with its domain unless that is the standard one."""
    return op_type if domain in ("", "ai.onnx") else f"{domain}.{op_type}"


def importer(op_type: str, domain: str = "") -> Callable[[F], F]:
    """Registers a function that runs the nodes of an ONNX op in models loaded from now on.

        @plugrad_onnx.importer("Scale", domain="com.example")
        def scale(x, *, factor=1.0):
            return x * factor

    It gets a node's inputs by position, as tensors or as None where one is left out, and its
    attributes by name. It returns a tensor, or a tuple with one for each output.
    """
    if not isinstance(op_type, str) or not isinstance(domain, str):
        raise pg.errors.ArgumentTypeError(
            'importer takes the name of an op, as in @importer("Scale", "my.domain")'
        )
    return IMPORTERS.register(qualified(op_type, domain))

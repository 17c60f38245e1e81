"""Tells a library's code from the user's."""

import os
import sys
from collections.abc import Mapping, Set
from functools import lru_cache, partial
from types import FunctionType, ModuleType
from typing import Any

from plugrad_core.types import locations
from plugrad_core.types.errors import InvalidArgumentError

_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def _package(module: Any) -> str:
    return str(module).partition(".")[0]


def package_of(function: Any) -> str:
    """The top-level package of a callable."""
    while isinstance(function, partial):
        function = function.func
    return _package(getattr(function, "__module__", None))


@lru_cache(maxsize=4096)
def is_never_the_users(module: str | None) -> bool:
    """Whether the module of this name is plugrad's, one that it is built on, or Python's."""
    package = _package(module)
    if package not in sys.stdlib_module_names:
        return package in locations.PACKAGES
    file = getattr(sys.modules.get(package), "__file__", None)  # The user's may have such a name.
    return not file or file.startswith(_STANDARD_LIBRARY) or not file.endswith(".py")


def register_library(package: str) -> None:
    """Say that the code of a top-level package is never the user's, as plugrad's own is not.

    Errors and graphs then name the line that called into it, and `function` does not check the
    Python values that only it reads. So those must not change once a call has been traced.
    """
    if not (isinstance(package, str) and package.isidentifier()):
        raise InvalidArgumentError(f"{package!r} is not the name of a top-level package.")
    locations.PACKAGES.add(package)
    locations._is_internal.clear()
    is_never_the_users.cache_clear()


def is_library_module(namespace: Mapping[str, Any], homes: Set[str]) -> bool:
    """Whether these are a library's globals. The packages in `homes` are the user's anywhere."""
    name = namespace.get("__name__")
    is_installed = "-packages" in str(namespace.get("__file__"))
    return is_never_the_users(name) or (is_installed and _package(name) not in homes)


def is_library(value: FunctionType | ModuleType | type, homes: Set[str]) -> bool:
    if isinstance(value, FunctionType):
        return is_library_module(value.__globals__, homes)
    if not isinstance(value, type):
        return is_library_module(object.__getattribute__(value, "__dict__"), homes)
    module = sys.modules.get(name := str(value.__module__))
    if value.__flags__ & (1 << 8):  # It is immutable, and so written in C.
        return True
    return is_library_module(vars(module) if module else {"__name__": name}, homes)

"""What the tools on `plugrad_execute` share: being registered only while they are in use."""

from collections.abc import Iterator
from contextlib import contextmanager

from plugrad_core.extend import plugin_manager
from plugrad_core.types.locks import Lock


class Tool:
    """A plugin that is registered while any thread uses it, so it costs nothing otherwise.

    Hooks are process-wide. A subclass's hook must ask a context variable whether it is wanted.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._users = 0
        self._lock = Lock()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                plugin_manager().register(self, self._name)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    plugin_manager().unregister(self)

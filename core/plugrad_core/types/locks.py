"""A lock that Ctrl-C does not leave held."""

import _thread
from contextlib import suppress


class Lock(_thread.RLock):  # type: ignore[misc]
    """Python 3.14 can raise `KeyboardInterrupt` between a plain lock's `__enter__` and its block.

    `__exit__` stays the one in C, at whose start nothing can be raised.
    """

    def __enter__(self) -> bool:  # type: ignore[override]
        try:
            return self.acquire()
        except BaseException:
            with suppress(RuntimeError):  # It was still waiting.
                self.release()
            raise

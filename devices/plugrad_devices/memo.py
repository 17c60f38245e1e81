"""`Memo`: what a kernel works out once for each way in which its inputs lie in memory."""

from collections.abc import Callable
from typing import TypeVar

Key = TypeVar("Key")
Made = TypeVar("Made")

_MOST_LAYOUTS = 512


class Memo(dict[Key, Made]):
    """Makes what is missing. It starts over when full, as each new slice brings a new layout."""

    def __init__(self, make: Callable[[Key], Made]) -> None:
        self._make = make

    def __missing__(self, key: Key) -> Made:
        if len(self) >= _MOST_LAYOUTS:
            self.clear()
        made = self[key] = self._make(key)
        return made

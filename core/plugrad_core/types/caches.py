"""One switch that drops everything derived from the set of plugins."""

from collections.abc import Callable

generation = 0
"""Rises with each `drop`. Whoever holds derived state elsewhere compares it."""

_clearers: list[Callable[[], object]] = []


def on_drop(clear: Callable[[], object]) -> None:
    """Have `drop` call `clear`."""
    _clearers.append(clear)


def drop() -> None:
    """A plugin, or an entry of one, came or went."""
    global generation
    generation += 1
    for clear in _clearers:
        clear()

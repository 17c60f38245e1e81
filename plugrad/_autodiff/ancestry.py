"""The search that finds what a tensor was computed from."""

from collections.abc import Callable, Iterable


def ancestors_of(ids: Iterable[int], parents: Callable[[int], Iterable[int]]) -> set[int]:
    """`ids`, and all that `parents` leads to from there."""
    found = set(ids)
    waiting = list(found)
    while waiting:
        waiting += (new := set(parents(waiting.pop())) - found)
        found |= new
    return found

"""`Arena`: places in one block of memory, for values whose lifetimes are known."""


class Arena:
    """Gives out the first gap that fits, at a multiple of `alignment` bytes."""

    def __init__(self, alignment: int) -> None:
        self.size, self._alignment = 0, alignment
        self._used: dict[int, int] = {}

    def take(self, size: int) -> int:
        size, start = (size // self._alignment + 1) * self._alignment, 0
        for first, end in sorted(self._used.items()):
            if first - start >= size:
                break
            start = end
        self._used[start] = start + size
        self.size = max(self.size, start + size)
        return start

    def free(self, start: int) -> None:
        del self._used[start]

"""A pool that hands out blocks of memory again, since fresh pages cost more than most ops."""

import threading
from collections import Counter, deque
from collections.abc import Callable
from typing import Generic, TypeVar

Block = TypeVar("Block")

_ALWAYS_KEPT = 2  # Blocks of each size: enough for a chain of ops to take turns.
_HEADROOM, _LEAST_HEADROOM = 0.25, 32 << 20


class Pool(Generic[Block]):
    """Keeps idle blocks, but only as many as the program has shown that it comes back for.

    A block of some size is kept beyond the first two only after one was let go and then needed
    again. So one pass over a tape frees its memory, and a loop soon allocates none. Blocks in use
    and idle together stay within a quarter above the most that was ever in use, or 32 MiB above it
    if that is more: a small model's blocks have many sizes, and few of those are in use at once.
    """

    def __init__(self, allocate: Callable[[int], Block]) -> None:
        self._allocate = allocate
        self._lock = threading.Lock()
        self._idle: dict[int, list[Block]] = {}  # By size, least recently asked for first.
        self._returned: deque[tuple[int, Block]] = deque()
        self._extra: Counter[int] = Counter()
        self._let_go: Counter[int] = Counter()
        self._in_use = self._idle_bytes = self._peak = 0

    @staticmethod
    def rounded(size: int) -> int:
        """`size` rounded up by at most a sixteenth, so that near sizes share blocks."""
        step = 1 << max(size.bit_length() - 5, 6)
        return -(-size // step) * step

    @property
    def held(self) -> int:
        """The bytes in use and idle together."""
        return self._in_use + self._idle_bytes

    def take(self, size: int) -> Block:
        """A block of `size` bytes, which is a result of `rounded`."""
        with self._lock:
            self._settle()
            idle = self._idle[size] = self._idle.pop(size, [])
            if idle:
                block = idle.pop()
                self._idle_bytes -= size
            else:
                peak = max(self._peak, self._in_use + size)
                self._shrink_to(peak + max(_HEADROOM * peak, _LEAST_HEADROOM) - self._in_use - size)
                try:
                    block = self._allocate(size)
                except MemoryError:
                    self._shrink_to(0)
                    block = self._allocate(size)
                if self._let_go[size]:
                    self._let_go[size] -= 1
                    self._extra[size] += 1
            self._in_use += size
            self._peak = max(self._peak, self._in_use)
            return block

    def give_back(self, size: int, block: Block) -> None:
        """Return a block that nothing uses. This may run in a finalizer, so it never waits."""
        self._returned.append((size, block))
        if self._lock.acquire(blocking=False):
            try:
                self._settle()
            finally:
                self._lock.release()

    def release_idle(self) -> None:
        with self._lock:
            self._settle()
            self._shrink_to(0)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def _settle(self) -> None:
        while self._returned:
            size, block = self._returned.popleft()
            self._in_use -= size
            idle = self._idle.setdefault(size, [])
            if len(idle) < _ALWAYS_KEPT + self._extra[size]:
                idle.append(block)
                self._idle_bytes += size
            else:
                self._let_go[size] += 1

    def _shrink_to(self, limit: float) -> None:
        for size, idle in self._idle.items():
            while idle and self._idle_bytes > limit:
                idle.pop()
                self._idle_bytes -= size

"""Makes one GPU and plugrad's stream on it current in CuPy, for the length of a call."""

import threading
from collections.abc import Callable
from typing import Any


class Context:
    """Nothing touches the GPU before the first `run`.

    Attributes:
        stream: None until then. It is a blocking stream, which CUDA orders with the default one.
            So a plugin's kernel that calls CuPy outside `run` still takes its turn.
        peak: The most bytes that CuPy's pool was seen to have in use. CuPy keeps no such figure.
    """

    def __init__(self, cupy: Any, index: int) -> None:
        self._cuda, self._index, self._opening = cupy.cuda, index, threading.Lock()
        self._used_bytes = cupy.get_default_memory_pool().used_bytes
        self.stream: Any = None
        self.peak = 0

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`. The caller's GPU and stream are then current again.

        But making a GPU current makes a context on it, of hundreds of megabytes. So a thread that
        had none, and was on GPU 0 only by default, stays on this one.
        """
        runtime = self._cuda.runtime
        previous = runtime.getDevice()
        if previous == self._index:
            return self._on_stream(function, args)
        had_context = self._cuda.driver.ctxGetCurrent()
        try:
            runtime.setDevice(self._index)
            return self._on_stream(function, args)
        finally:
            if had_context:
                runtime.setDevice(previous)

    def _on_stream(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        if self.stream is None:
            with self._opening:
                self.stream = self.stream or self._cuda.Stream()
        # CuPy's routines have `with` blocks of their own, which would undo a bare `use`. In the
        # same way this block undoes the caller's, so that is made again.
        previous = self._cuda.get_current_stream()
        try:
            with self.stream:
                result = function(*args)
        finally:
            previous.use()
        self.in_use()
        return result

    def in_use(self) -> int:
        """The bytes in use now, which count towards the peak. The GPU must be current."""
        used: int = self._used_bytes()
        self.peak = max(self.peak, used)
        return used

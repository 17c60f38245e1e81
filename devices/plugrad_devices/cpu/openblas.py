"""Keeps SciPy's OpenBLAS on the calling thread.

Its own threads spin long after their work is done, on the cores that our pool then needs.
"""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

_lock = threading.Lock()  # The count is the whole process's, and rounding depends on it.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@cache
def _accessors() -> tuple[Any, Any]:
    """The functions that get and set the number of threads. Another BLAS is left as it is."""
    from scipy.linalg import cython_lapack

    for prefix in ("scipy_openblas", "openblas"):
        with suppress(AttributeError, OSError):  # A module's symbols include its libraries'.
            library = ctypes.CDLL(cython_lapack.__file__)
            return library[f"{prefix}_get_num_threads"], library[f"{prefix}_set_num_threads"]
    return lambda: 1, lambda count: None


@contextmanager
def threads(are_wanted: bool) -> Iterator[None]:
    """Within the block SciPy has its usual threads if they are wanted, and else only this one."""
    get_count, set_count = _accessors()
    with _lock:
        usual = get_count()
        try:
            set_count(usual if are_wanted else 1)
            yield
        finally:
            set_count(usual)

"""Fourier transforms, through SciPy."""

from typing import Any

KERNELS: dict[str, Any] = {}

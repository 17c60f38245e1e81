"""Kernels written once for NumPy and for libraries that copy it. Each takes the library as `xp`."""

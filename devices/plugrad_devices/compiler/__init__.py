"""The compiler that the built-in devices share. A region becomes kernels in these steps:

1. `lowering` writes its ops as `values`, with `windows`, `contraction`, `totals`, `draws`.
2. `fusion` decides which values are stored, and which are computed in one loop nest.
3. `nests` writes each group as loops, loads and stores, and `render` spells those in a `dialect`.
4. `schedule` puts the resulting `tasks` in order, and joins those that work on the same rows.

The CPU runs those from C. Other devices subclass `KernelCompiler`, for which `queues` does it.
"""

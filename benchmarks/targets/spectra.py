"""eigh, svd and rfft2d with their gradients, on the CPU, over PyTorch's. They need PyTorch.

python benchmarks/targets/spectra.py [--rounds N] [case ...]
"""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from against_torch import compare_with_torch
from peer_steps import Pullback

import plugrad as pg
from plugrad._bench.suite.workloads import noise

MOST = 1.5
SQUARE, IMAGES = (512, 512), (32, 256, 256)


def eigh(library: Any, x: Any) -> Any:
    """Each case uses all results, and none depends on the signs of the vectors."""
    values, vectors = library.linalg.eigh(x + x.mT)  # The libraries' gradients then agree.
    return (vectors * library.tanh(values / 16)) @ vectors.mT


def svd(library: Any, x: Any) -> Any:
    if library is pg:
        s, u, v = pg.linalg.svd(x)
        return (u * pg.tanh(s / 16)) @ v.mT
    u, s, v_transposed = library.linalg.svd(x, full_matrices=False)
    return (u * library.tanh(s / 16)) @ v_transposed


def rfft2d(library: Any, x: Any) -> Any:
    return pg.signal.rfft2d(x) if library is pg else library.fft.rfft2(x)


CASES = {"eigh": eigh, "svd": svd, "rfft2d": rfft2d}


def workload(name: str) -> Pullback:
    def result(ops: Any, parameters: Sequence[Any], data: Sequence[Any]) -> Any:
        library = pg if isinstance(data[0], pg.Tensor) else sys.modules["torch"]
        return CASES[name](library, *parameters)

    if name != "rfft2d":
        return Pullback(result, [noise(0, *SQUARE)], [noise(1, *SQUARE)])
    spectrum = noise(1, *IMAGES[:-1], IMAGES[-1] + 2).view(np.complex64)
    return Pullback(result, [noise(0, *IMAGES)], [spectrum])


if __name__ == "__main__":
    builds = {name: partial(workload, name) for name in CASES}
    sys.exit(compare_with_torch(__doc__, builds, MOST))

"""Time the fused RMSNorm against its decomposition, forward and backward, at 4096 by 1024.

python benchmark.py [--device NAME]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from plugrad_rmsnorm import rms_norm

import plugrad as pg

SHAPE = (4096, 1024)
ROUNDS = 30
TARGET = 2.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="opencl")
    device = parser.parse_args().device
    rng = np.random.default_rng(0)
    with pg.device(device):
        x, upstream = (pg.Variable(rng.standard_normal(SHAPE, np.float32)) for _ in range(2))
        scale = pg.Variable(rng.standard_normal(SHAPE[-1], np.float32))

    def step(function: Callable[..., Any]) -> list[Any]:
        with pg.GradientTape() as tape:
            y = function(x, scale)
        results = [y, *tape.gradient(y, [x, scale], upstream)]
        pg.synchronize(device)
        return results

    assert rms_norm.decomposition is not None
    functions: list[Callable[..., Any]] = [rms_norm, rms_norm.decomposition]
    for ours, theirs in zip(*map(step, functions), strict=True):  # This also builds the kernels.
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-4, atol=1e-3)
    times: list[list[float]] = [[], []]
    for _ in range(ROUNDS):  # In turns, so that a change in the machine's load meets both.
        for function, taken in zip(functions, times, strict=True):
            start = time.perf_counter()
            step(function)
            taken.append(time.perf_counter() - start)
    fused, decomposed = map(statistics.median, times)
    print(
        f"{x.device}: fused {fused * 1e3:.1f} ms, decomposed {decomposed * 1e3:.1f} ms, "
        f"{decomposed / fused:.1f} times as fast (the target on opencl is {TARGET:g})"
    )


if __name__ == "__main__":
    main()

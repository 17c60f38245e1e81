"""The targets for Jacobians and recomputation, each as a ratio within this run.

python benchmarks/targets/transforms.py [measure ...]
"""

import sys
import time
import tracemalloc
from collections.abc import Callable

import numpy as np
from figures import in_new_process, report_each

import plugrad as pg


def jacobian_speed_up() -> float:
    """A loop of `gradient` calls over one `jacobian` call, for 256 x 256: the best of 10 each."""
    layers = [pg.layers.Dense(64, "tanh"), pg.layers.Dense(64, "tanh"), pg.layers.Dense(256)]
    model, x = pg.Sequential(layers), pg.random.normal([1, 256])
    with pg.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = model(x)
    seeds = [pg.constant(row[None]) for row in np.eye(256, dtype=np.float32)]
    ways: list[Callable[[], pg.Tensor]] = [
        lambda: pg.stack([tape.gradient(y, x, s) for s in seeds]),
        lambda: tape.jacobian(y, x),
    ]
    best, results = [np.inf, np.inf], np.empty((2, 256, 256))
    for _ in range(10):
        for index, way in enumerate(ways):
            start = time.perf_counter()
            results[index] = way().numpy().reshape(256, 256)
            best[index] = min(best[index], time.perf_counter() - start)
    np.testing.assert_allclose(results[0], results[1], atol=1e-5)
    return best[0] / best[1]


def _step(recompute: bool, count: int) -> None:
    """A gradient step of `count` blocks, each of `count` layers."""
    blocks = [
        pg.Sequential([pg.layers.Dense(128, "tanh") for _ in range(count)]) for _ in range(count)
    ]
    x = pg.random.normal([2048, 128])
    with pg.GradientTape() as tape:
        for block in blocks:
            x = pg.recompute_grad(block)(x) if recompute else block(x)
        loss = pg.reduce_mean(x * x)
    gradients = tape.gradient(loss, [block.trainable_variables for block in blocks])
    assert all(gradient is not None for gradient in pg.nest.flatten(gradients))


def _peak(recompute: bool) -> int:
    """The most bytes that one step of 64 layers, in 8 blocks, adds, with their weights."""
    # Else `tracemalloc` would count imports, and all 16 MiB of a scratch block that is hardly used.
    _step(recompute, 1)
    tracemalloc.start()
    _step(recompute, 8)
    return tracemalloc.get_traced_memory()[1]


def recompute_saving() -> float:
    """Peak memory without `recompute_grad`, over that with it. Each has a fresh memory pool."""
    return float(in_new_process(_peak, False) / in_new_process(_peak, True))


TARGETS = {jacobian_speed_up: 10.0, recompute_saving: 2.0}

if __name__ == "__main__":
    sys.exit(report_each(__doc__, TARGETS, at_least=True))

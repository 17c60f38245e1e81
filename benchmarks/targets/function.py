"""The costs of `function` itself, each as a ratio within this run. The first needs JAX.

python benchmarks/targets/function.py [measure ...]
"""

import os
import sys
import tempfile
import time
from types import SimpleNamespace
from typing import Any

from figures import in_new_process, report_each

import plugrad as pg
from plugrad._bench.suite.workloads import WORKLOADS, Workload


def plugrad_step(workload: Workload) -> Any:
    ops = SimpleNamespace(exp=pg.exp, tanh=pg.tanh, sum=pg.reduce_sum, mean=pg.reduce_mean)
    parameters, data = [*map(pg.Variable, workload.parameters)], [*map(pg.constant, workload.data)]

    @pg.function
    def step(*data: Any) -> Any:
        with pg.GradientTape() as tape:
            loss = workload.loss(ops, parameters, data)
        return tape.gradient(loss, parameters)

    return lambda: step(*data)


def jax_step(workload: Workload) -> Any:
    import jax

    parameters, data = jax.device_put((workload.parameters, workload.data))
    step = jax.jit(jax.grad(lambda parameters, data: workload.loss(jax.numpy, parameters, data)))
    return lambda: jax.block_until_ready(step(parameters, data))


def time_first_calls(library: str) -> float:
    """Two calls of each workload, so that nothing can be put off until after the first."""
    steps = [
        {"plugrad": plugrad_step, "jax": jax_step}[library](make()) for make in WORKLOADS.values()
    ]
    start = time.perf_counter()
    for step in steps * 2:
        step()
    return time.perf_counter() - start


def first_calls() -> float:
    """The four workloads in a new process with a cold cache, over `jax.jit`: the best of 3 each."""

    def measure(library: str) -> float:
        with tempfile.TemporaryDirectory() as cache:
            return float(in_new_process(time_first_calls, library, PLUGRAD_CACHE_DIR=cache))

    rounds = [(measure("plugrad"), measure("jax")) for _ in range(3)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    return float(ours / theirs)


def ten_times_the_ops() -> float:
    """A first call of 9,000 ops, gradient included, over one of 900, with a cold cache."""

    def measure(steps: int, rate: float) -> float:
        @pg.function
        def gradient(x: Any) -> Any:
            with pg.GradientTape() as tape:
                tape.watch(x)
                y = x
                for _ in range(steps):
                    y = pg.sin(y) * rate + y
            return tape.gradient(y, x)

        start = time.perf_counter()
        gradient(pg.ones([8]))
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as os.environ["PLUGRAD_CACHE_DIR"]:
        measure(2, 0.5)
        short, long = (
            min(measure(steps, rate / steps) for rate in (1, 2)) for steps in (130, 1300)
        )
    return long / short


if __name__ == "__main__":
    sys.exit(report_each(__doc__, {first_calls: 2, ten_times_the_ops: 15}))

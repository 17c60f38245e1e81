"""The eager targets for start-up, long tapes and memory, each as a ratio within this run.

python benchmarks/targets/eager.py [measure ...]
"""

import gc
import subprocess
import sys
import time
import tracemalloc

import numpy as np
from figures import report_each

import plugrad as pg


def start_up() -> float:
    """Importing plugrad and running one op, over importing NumPy: the best of 10 each."""
    times: dict[str, list[float]] = {"import plugrad as pg; pg.sin(1.0)": [], "import numpy": []}
    for _ in range(10):
        for code, taken in times.items():
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", code], check=True)
            taken.append(time.perf_counter() - start)
    ours, numpy = map(min, times.values())
    return ours / numpy


def long_tape() -> float:
    """The cost of an op on a tape of 1,000,000, over that on one of 100,000."""

    def per_op(count: int) -> float:
        variable = pg.Variable(0.5)
        start = time.perf_counter()
        with pg.GradientTape() as tape:
            x = variable * 1.0
            for _ in range(count // 2):
                x = pg.sin(x) + variable
        tape.gradient(x, variable)
        return (time.perf_counter() - start) / count

    short = min(per_op(100_000) for _ in range(3))
    return min(per_op(1_000_000) for _ in range(2)) / short


def kept_by_tape() -> float:
    """Memory held after 50 ReLUs and additions, over the 50 outputs that ReLU's rule reads."""
    variable = pg.Variable(np.ones(1 << 20, np.float32))
    tracemalloc.start()
    with pg.GradientTape():
        x = variable.read_value()
        for _ in range(50):
            x = pg.nn.relu(x) + variable
        held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return held / (50 * 4 * (1 << 20))


def growth_in_training() -> float:
    """Memory after 10,000 steps with the garbage collector off, over that after 500."""
    gc.disable()
    tracemalloc.start()
    model = pg.Sequential([pg.layers.Dense(64, "relu"), pg.layers.Dense(1)])
    optimizer, x, held = pg.optimizers.Adam(), pg.random.normal([32, 64]), []
    for step in range(10_000):
        with pg.GradientTape() as tape:
            loss = pg.reduce_mean(model(x) ** 2)
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        if step in (499, 9_999):
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    gc.enable()
    return held[1] / held[0]


TARGETS = {start_up: 3.0, long_tape: 1.5, kept_by_tape: 1.1, growth_in_training: 1.05}

if __name__ == "__main__":
    sys.exit(report_each(__doc__, TARGETS))

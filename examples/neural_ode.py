"""Learn a spiral's vector field with a neural ODE, through a solver that chooses its own steps.

python examples/neural_ode.py [--device NAME]

The whole training step is one trace: a scan over the observed times, in it a loop that runs as
often as the error estimate asks, in that a branch that rejects a step, and their gradients.
"""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np

import plugrad as pg

TOLERANCE = 1e-3
GAPS = np.full(10, 0.3, np.float32)  # Between the observations.
Field = Callable[[Any], Any]


def advance(field: Field, y: Any, size: Any, span: Any) -> tuple[Any, Any]:
    """`y` after the time `span`, and the next step's size, by Bogacki and Shampine's method."""

    def attempt(left: Any, y: Any, size: Any) -> tuple[Any, Any, Any]:
        h = pg.minimum(size, left)
        first = field(y)
        second = field(y + h / 2 * first)
        third = field(y + 3 / 4 * h * second)
        new = y + h * (2 * first + 3 * second + 4 * third) / 9
        error = h * (-5 * first + 6 * second + 8 * third - 9 * field(new)) / 72
        ratio = pg.stop_gradient(pg.reduce_max(pg.abs(error))) / TOLERANCE
        left, y = pg.cond(ratio <= 1, lambda: (left - h, new), lambda: (left, y))
        return left, y, h * pg.clip_by_value(0.9 * ratio ** (-1 / 3), 0.2, 5.0)

    _, y, size = pg.while_loop(lambda left, y, size: left > 0, attempt, (span, y, size))
    return y, size


def solve(field: Field, start: Any) -> Any:
    """The states at the observed times."""
    states, _ = pg.scan(lambda old, gap: advance(field, old[0], old[1], gap), GAPS, (start, 0.1))
    return states


def train(device: str = "cpu", steps: int = 200) -> float:
    """The last loss, as a share of the first."""
    pg.random.set_seed(0)
    with pg.device(device):
        starts = pg.random.normal([16, 2])
        observed = solve(lambda y: y @ pg.constant([[-0.2, 1.0], [-1.0, -0.2]]), starts)
        model = pg.Sequential([pg.layers.Dense(32, activation="tanh"), pg.layers.Dense(2)])
        optimizer = pg.optimizers.Adam(0.02)

        @pg.function(strict=True)
        def step(starts: Any, observed: Any) -> Any:
            with pg.GradientTape() as tape:
                loss = pg.reduce_mean((solve(model, starts) - observed) ** 2)
            variables = model.trainable_variables
            optimizer.apply(tape.gradient(loss, variables), variables)
            return loss

        losses = [float(step(starts, observed)) for _ in range(steps)]
    for index in range(0, steps, max(steps // 5, 1)):
        print(f"step {index}: loss {losses[index]:.5f}")
    return losses[-1] / losses[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    print(f"The loss fell to {train(parser.parse_args().device):.2%} of the first.")

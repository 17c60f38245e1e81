"""Fit a damped oscillation with SciPy's Newton method, from exact gradients and Hessian products.

python examples/fit_with_scipy.py [--device NAME]
"""

import argparse
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

import plugrad as pg

Array = NDArray[np.float64]

NAMES = ("amplitude", "decay", "frequency", "phase")
TRUTH = np.array([2.0, 0.4, 3.0, 0.5])
START = np.array([1.0, 0.2, 2.8, 0.0])
NOISE = 0.05


def curve(parameters: Any, times: Any) -> Any:
    amplitude, decay, frequency, phase = pg.unstack(parameters)
    return amplitude * pg.exp(-decay * times) * pg.cos(frequency * times + phase)


def loss(parameters: pg.Tensor, times: pg.Tensor, observed: pg.Tensor) -> Any:
    """The negative log-likelihood, but for a constant."""
    return 0.5 * pg.reduce_sum(((curve(parameters, times) - observed) / NOISE) ** 2)


def hessian_times(parameters: Array, vector: Array, *data: pg.Tensor) -> Any:
    """Forward mode over the gradient, which never forms the Hessian."""
    point = pg.constant(parameters)
    with pg.autodiff.ForwardAccumulator(point, vector) as forward:
        gradient = pg.grad(loss)(point, *data)
    return forward.jvp(gradient).numpy()


def standard_errors(parameters: Array, *data: pg.Tensor) -> Any:
    point = pg.constant(parameters)
    with pg.GradientTape() as tape:
        tape.watch(point)
        gradient = pg.grad(loss)(point, *data)
    return np.sqrt(np.diag(np.linalg.inv(tape.jacobian(gradient, point))))


def fit(device: str) -> tuple[Any, Array]:
    """SciPy's result, and the standard error of each parameter."""
    with pg.device(device):
        times = pg.constant(np.linspace(0, 6, 200))
        data = times, curve(TRUTH, times) + np.random.default_rng(0).normal(0, NOISE, len(times))
        result = minimize(
            pg.value_and_grad(loss), START, data, "trust-ncg", jac=True, hessp=hessian_times
        )
        return result, standard_errors(result.x, *data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="cpu")
    try:
        result, errors = fit(parser.parse_args().device)
    except pg.errors.PlugradError as error:
        raise SystemExit(str(error)) from error
    print(f"{result.message} {result.nit} steps, {result.nhev} Hessian-vector products.")
    for name, value, spread, truth in zip(NAMES, result.x, errors, TRUTH, strict=True):
        print(f"{name:10}{value:7.3f} +- {spread:.3f}  (true: {truth})")


if __name__ == "__main__":
    main()

"""Whole models, written for any library: `ops` has its `exp`, `tanh`, `sum` and `mean`."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Workload(NamedTuple):
    """`loss(ops, parameters, data)` is a scalar."""

    loss: Callable[[Any, Sequence[Any], Sequence[Any]], Any]
    parameters: list[NDArray[np.float32]]
    data: list[NDArray[np.float32]]


def noise(seed: int, *shape: int, scale: float = 1.0) -> NDArray[np.float32]:
    return np.random.default_rng(seed).standard_normal(shape, np.float32) * np.float32(scale)


def chain(steps: int = 75) -> Workload:
    """Four ops on 8 numbers for each Euler step of x' = rate * exp(decay * x)."""

    def loss(ops: Any, parameters: Sequence[Any], data: Sequence[Any]) -> Any:
        x, rate, decay = parameters
        for _ in range(steps):
            x = x + rate * ops.exp(decay * x)
        return ops.sum(x)

    return Workload(loss, [noise(0, 8), abs(noise(1, 8, scale=0.02)), -abs(noise(2, 8))], [])


def mlp(batch: int, widths: Sequence[int]) -> Workload:
    """Dense layers with tanh between them, and a mean squared error."""

    def loss(ops: Any, parameters: Sequence[Any], data: Sequence[Any]) -> Any:
        hidden, wanted = data
        for at in range(0, len(parameters), 2):
            hidden = (ops.tanh(hidden) if at else hidden) @ parameters[at] + parameters[at + 1]
        miss = hidden - wanted
        return ops.mean(miss * miss)

    parameters = []
    for layer, (rows, columns) in enumerate(pairwise(widths)):
        parameters.append(noise(layer, rows, columns, scale=rows**-0.5))
        parameters.append(noise(10 + layer, columns, scale=0.1))
    return Workload(loss, parameters, [noise(20, batch, widths[0]), noise(21, batch, widths[-1])])


def gelu() -> Workload:
    """The tanh form of GELU, op by op, over 4 million numbers."""

    def loss(ops: Any, parameters: Sequence[Any], data: Sequence[Any]) -> Any:
        (x,) = parameters
        gate = ops.tanh((x * x * x * 0.044715 + x) * 0.7978846)
        return ops.sum((gate + 1.0) * x * 0.5)

    return Workload(loss, [noise(0, 4 << 20)], [])


WORKLOADS: dict[tuple[str, str], Callable[[], Workload]] = {
    ("chain", "small"): chain,
    ("mlp", "small"): partial(mlp, 32, (64, 64, 64, 10)),
    ("mlp", "large"): partial(mlp, 256, (784, 1024, 1024, 10)),
    ("gelu", "large"): gelu,
}

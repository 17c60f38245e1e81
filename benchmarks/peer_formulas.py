"""Workloads beyond the four with targets, to show that speed does not depend on those shapes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from plugrad._bench.suite.workloads import Workload, chain, noise


def softmax(rows: int, columns: int) -> Workload:
    def loss(ops: Any, parameters: Sequence[Any], data: Sequence[Any]) -> Any:
        weights = ops.exp(parameters[0])
        return ops.sum(weights / ops.sum(weights, axis=1, keepdims=True) * data[0])

    return Workload(loss, [noise(0, rows, columns)], [abs(noise(1, rows, columns))])


def normalization(axis: int) -> Workload:
    def loss(ops: Any, parameters: Sequence[Any], data: Sequence[Any]) -> Any:
        x, gain, bias = parameters
        centered = x - ops.mean(x, axis=axis, keepdims=True)
        deviation = (ops.mean(centered * centered, axis=axis, keepdims=True) + 1e-5) ** 0.5
        return ops.sum(ops.tanh(centered / deviation * gain + bias) * data[0])

    parameters = [noise(0, 2048, 768), noise(1, 768), noise(2, 768)]
    return Workload(loss, parameters, [abs(noise(3, 2048, 768))])


def recurrence() -> Workload:
    def loss(ops: Any, parameters: Sequence[Any], data: Sequence[Any]) -> Any:
        (kernel, bias), state = parameters, data[0]
        for _ in range(20):
            state = ops.tanh(state @ kernel + data[0] + bias)
        return ops.mean(state * state)

    return Workload(loss, [noise(0, 32, 32, scale=0.15), noise(1, 32)], [noise(2, 16, 32)])


def swish() -> Workload:
    def loss(ops: Any, parameters: Sequence[Any], data: Sequence[Any]) -> Any:
        return ops.mean(parameters[0] / (1.0 + ops.exp(-parameters[0])))

    return Workload(loss, [noise(0, 300, 1001)], [])


FORMULAS: dict[tuple[str, str], Callable[[], Workload]] = {
    ("chain", "1,200 ops"): partial(chain, 300),
    ("swish", "300x1001"): swish,
    ("recurrence", "20 steps"): recurrence,
    ("softmax", "4096x100"): partial(softmax, 4096, 100),
    ("softmax", "512x4096"): partial(softmax, 512, 4096),
    ("layer norm", "2048x768"): partial(normalization, 1),
    ("batch norm", "2048x768"): partial(normalization, 0),
}

"""Each library's way to compute a workload's loss and gradients. A worker process loads one."""

import importlib
from collections.abc import Callable
from functools import cache, partial
from time import perf_counter, sleep
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from peer_formulas import FORMULAS

from plugrad._bench.suite.workloads import WORKLOADS, Workload

Arrays = list[NDArray[Any]]
Key = tuple[str, str]
Step = Callable[[], list[Any]]
"""Returns the loss and then the gradients, once they are computed."""
Makers = dict[str, Callable[[Workload], Step]]


def _with_tape(library: Any, wrap: Callable[[Any], Any], workload: Workload) -> Step:
    """plugrad and TensorFlow share an API. On the CPU, both compute before they return."""
    ops = SimpleNamespace(
        exp=library.exp, tanh=library.tanh, sum=library.reduce_sum, mean=library.reduce_mean
    )
    variables = [library.Variable(array) for array in workload.parameters]

    def step(*data: Any) -> list[Any]:
        with library.GradientTape() as tape:
            loss = workload.loss(ops, variables, data)
        return [loss, *tape.gradient(loss, variables)]

    return partial(wrap(step), *map(library.constant, workload.data))


def _plain(step: Any) -> Any:
    return step


def _plugrad(pg: Any) -> Makers:
    return {
        "plugrad": partial(_with_tape, pg, _plain),
        "plugrad.function": partial(_with_tape, pg, pg.function),
    }


def _tensorflow(tf: Any) -> Makers:
    return {
        "TensorFlow": partial(_with_tape, tf, _plain),
        "tf.function": partial(_with_tape, tf, partial(tf.function, autograph=False)),
    }


def _torch(torch: Any) -> Makers:
    def make(workload: Workload) -> Step:
        parameters = [torch.tensor(array, requires_grad=True) for array in workload.parameters]
        data = [torch.tensor(array) for array in workload.data]

        def step() -> list[Any]:
            loss = workload.loss(torch, parameters, data)
            return [loss.detach(), *torch.autograd.grad(loss, parameters)]

        return step

    return {"PyTorch": make}


def _jax(jax: Any) -> Makers:
    def make(wrap: Callable[[Any], Any], workload: Workload) -> Step:
        differentiated = wrap(jax.value_and_grad(partial(workload.loss, jax.numpy)))
        parameters, data = ([*map(jax.numpy.asarray, group)] for group in workload[1:])

        def step() -> list[Any]:
            loss, gradients = differentiated(parameters, data)
            return [each.block_until_ready() for each in (loss, *gradients)]

        return step

    return {"JAX": partial(make, _plain), "jax.jit": partial(make, jax.jit)}


def _autograd(autograd: Any) -> Makers:
    numpy = importlib.import_module("autograd.numpy")

    # The gradient of its own mean is float64, which would double the work of the backward pass.
    def mean(x: Any, **along: Any) -> Any:
        total = numpy.sum(x, **along)
        return total / (x.size // total.size)

    ops = SimpleNamespace(exp=numpy.exp, tanh=numpy.tanh, sum=numpy.sum, mean=mean)

    def make(workload: Workload) -> Step:
        differentiated = autograd.value_and_grad(partial(workload.loss, ops))

        def step() -> list[Any]:
            loss, gradients = differentiated(workload.parameters, workload.data)
            return [loss, *gradients]

        return step

    return {"autograd": make}


LIBRARIES: dict[str, Callable[[Any], Makers]] = {
    "plugrad": _plugrad,
    "torch": _torch,
    "jax": _jax,
    "tensorflow": _tensorflow,
    "autograd": _autograd,
}
_makers: Makers = {}


def load(library: str) -> tuple[str, list[str]]:
    """The library's version, and the names of its contenders."""
    from importlib import metadata

    module = importlib.import_module(library)
    _makers.update(LIBRARIES[library](module))
    return str(getattr(module, "__version__", None) or metadata.version(library)), [*_makers]


@cache
def _step(name: str, key: Key) -> Step:
    return _makers[name]((WORKLOADS | FORMULAS)[key]())


def evaluate(name: str, key: Key) -> Arrays:
    return [np.array(np.asarray(each)) for each in _step(name, key)()]


def best_time(name: str, key: Key) -> float:
    """The best of at least three calls, and of as many as fit in 0.15 s."""
    step = _step(name, key)
    sleep(0.1)  # The last contender's threads spin for a while after their work is done.
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.15:
        start = perf_counter()
        step()
        times.append(perf_counter() - start)
    return min(times)

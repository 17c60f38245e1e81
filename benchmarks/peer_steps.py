"""Each contestant's way to compute a loss and its gradients, and the timing of several in turn."""

import multiprocessing
import os
import statistics
import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from time import perf_counter, sleep
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

import plugrad as pg
from plugrad._bench.suite.work import functions, python_fold
from plugrad._bench.suite.workloads import WORKLOADS, Workload

Arrays = list[NDArray[Any]]
Step = Callable[[], Sequence[Any]]
"""Returns the loss and then the gradients, once they are computed."""

SMALL: dict[str, Callable[[], Workload]] = {
    f"{kind}_{size}" if kind == "mlp" else kind: build for (kind, size), build in WORKLOADS.items()
}


class Pullback(Workload):
    """Its `loss` is a tensor, whose gradient is the last of `data`. So no reduction is timed."""


def _ops(*modules: Any, **others: Any) -> SimpleNamespace:
    """`others`, and the functions that every library names alike, each from the first module."""
    for name in ("exp", "log", "sin", "tanh", "sigmoid", "relu", "reshape"):
        others[name] = next(getattr(each, name) for each in modules if hasattr(each, name))
    return SimpleNamespace(**others)


def _normalize(mean: Any, rsqrt: Any, axes: Any, x: Any, scale: Any, offset: Any) -> Any:
    deviation = x - mean(x, axes, keepdims=True)
    variance = mean(deviation * deviation, axes, keepdims=True)
    return deviation * rsqrt(variance + 1e-5) * scale + offset


def _plugrad(workload: Workload, compiled: bool = False) -> Step:
    ops = functions(compiled)
    variables, data = [*map(pg.Variable, workload.parameters)], [*map(pg.constant, workload.data)]
    upstream = data[-1] if isinstance(workload, Pullback) else None

    def differentiate(*data: Any) -> list[Any]:
        with pg.GradientTape() as tape:
            loss = workload.loss(ops, variables, data)
        return [loss, *tape.gradient(loss, variables, upstream)]

    call = pg.function(differentiate) if compiled else differentiate

    def step() -> Any:
        results = call(*data)
        pg.synchronize()
        return results

    return step


def _torch(workload: Workload, compiled: bool = False) -> Step:
    import torch
    from torch.nn import functional

    # Permuted NHWC images are PyTorch's channels-last format, so nothing is copied.
    def conv(x: Any, filters: Any, stride: int) -> Any:
        margin, groups = filters.shape[0] // 2, x.shape[3] // filters.shape[2]
        operands = x.permute(0, 3, 1, 2), filters.permute(3, 2, 0, 1)
        return functional.conv2d(*operands, None, stride, margin, 1, groups).permute(0, 2, 3, 1)

    def batch_norm(x: Any, scale: Any, offset: Any) -> Any:
        normalized = functional.batch_norm(x.permute(0, 3, 1, 2), None, None, scale, offset, True)
        return normalized.permute(0, 2, 3, 1)

    ops = _ops(torch, sum=torch.sum, mean=torch.mean, conv=conv, batch_norm=batch_norm)
    ops.transpose, ops.concat, ops.fold = torch.permute, torch.cat, python_fold
    ops.softmax, ops.gelu = partial(torch.softmax, dim=-1), functional.gelu
    ops.layer_norm = lambda x, *affine: functional.layer_norm(x, x.shape[-1:], *affine)
    device = torch.device(os.environ.get("PEER_DEVICE", "cpu"))
    if device.type == "cuda":
        torch.backends.cudnn.allow_tf32 = False  # plugrad's convolutions are in full float32.
    parameters = [torch.tensor(x, device=device, requires_grad=True) for x in workload.parameters]
    data = [torch.tensor(x, device=device) for x in workload.data]
    upstream = data[-1] if isinstance(workload, Pullback) else None
    # Else the second workload that shares a function would get slower kernels, for any shape.
    forward = torch.compile(workload.loss, dynamic=False) if compiled else workload.loss

    def step() -> list[Any]:
        loss = forward(ops, parameters, data)
        results = [loss.detach(), *torch.autograd.grad(loss, parameters, upstream)]
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return results

    return step


def _jax(workload: Workload) -> Step:
    import jax
    from jax import lax
    from jax import numpy as jnp

    def conv(x: Any, filters: Any, stride: int) -> Any:
        return lax.conv_general_dilated(
            *(x, filters, [stride] * 2, [[filters.shape[0] // 2] * 2] * 2),
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=x.shape[3] // filters.shape[2],
        )

    def fold(advance: Any, items: Any, state: Any) -> Any:
        return lax.scan(lambda state, item: (advance(state, item), None), state, items)[0]

    ops = _ops(jnp, jax.nn, sum=jnp.sum, mean=jnp.mean, conv=conv, fold=fold)
    ops.transpose, ops.concat = jnp.transpose, jnp.concatenate
    ops.softmax, ops.gelu = jax.nn.softmax, partial(jax.nn.gelu, approximate=False)
    ops.layer_norm = partial(_normalize, jnp.mean, lax.rsqrt, -1)
    ops.batch_norm = partial(_normalize, jnp.mean, lax.rsqrt, (0, 1, 2))
    differentiate = jax.jit(jax.value_and_grad(partial(workload.loss, ops)))
    parameters, data = jax.device_put((workload.parameters, workload.data))

    def step() -> list[Any]:
        loss, gradients = differentiate(parameters, data)
        return [each.block_until_ready() for each in (loss, *gradients)]

    return step


STEPS: dict[str, Callable[[Workload], Step]] = {
    "plugrad": _plugrad,
    "torch": _torch,
    "plugrad.function": partial(_plugrad, compiled=True),
    "torch.compile": partial(_torch, compiled=True),
    "jax.jit": _jax,
}


class Contestant(ProcessPoolExecutor):
    """A process for one of `STEPS`, since libraries' threads and allocators disturb each other.

    `name` may end in `@DEVICE`. `variables` are added to the process's environment.
    """

    def __init__(self, name: str, **variables: str) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))
        self.name = name
        self.kind, _, device = name.partition("@")
        variables |= dict.fromkeys(("PLUGRAD_DEVICE", "PEER_DEVICE"), device or "cpu")
        variables |= {"JAX_PLATFORMS": "cpu"}
        with mock.patch.dict(os.environ, variables):
            # These would hold NumPy's matmul, and no peer's, to older instructions.
            for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
                os.environ.pop(variable, None)
            # A failed build or a fallback to the host only warns, and would be timed unnoticed.
            self.submit(warnings.simplefilter, "error", pg.errors.PlugradWarning).result()

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls `function(kind, *arguments)` in the process."""
        return self.submit(function, self.kind, *arguments).result()


_prepared: dict[str, Step] = {}


def prepare(kind: str, build: Callable[[], Workload]) -> Arrays:
    """Makes the step that `median_time` times, and gives the results of its second call."""
    step = _prepared[kind] = STEPS[kind](build())
    step()
    results = [np.asarray(x.cpu() if kind.startswith("torch") else x) for x in step()]
    return [x.astype(np.complex64 if x.dtype.kind == "c" else np.float32) for x in results]


def median_time(kind: str) -> float:
    """Of at least three calls, and of as many as fit in 0.3 s."""
    sleep(0.15)  # The last contestant's threads spin for a while after their work is done.
    step, times, end = _prepared[kind], list[float](), perf_counter() + 0.3
    while (start := perf_counter()) < end or len(times) < 3:
        step()
        times.append(perf_counter() - start)
    return statistics.median(times)


def disagreement(found: Arrays, wanted: Arrays) -> float:
    """The largest relative error of any array.

    It is by norm, since one ReLU that rounding flips moves a few elements far.
    """
    if [x.shape for x in found] != [x.shape for x in wanted]:
        return float("inf")
    pairs = zip(found, wanted, strict=True)
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))


def time_in_turns(
    what: str,
    entries: dict[Contestant, Callable[[], Workload]],
    rounds: int,
    tolerance: float = 5e-3,
) -> list[float]:
    """The seconds of each one's step in its best round. Exits unless their results agree."""
    # All compile at once, and none is timed until the last has finished.
    futures = {each: each.submit(prepare, each.kind, build) for each, build in entries.items()}
    results = {each: future.result() for each, future in futures.items()}
    first, *others = entries
    for each in others:
        if not (error := disagreement(results[each], results[first])) < tolerance:
            sys.exit(f"{each.name} and {first.name} disagree on {what}, by {error:.1e}.")
    times = [[each.run(median_time) for each in entries] for _ in range(rounds)]
    return [*map(min, zip(*times, strict=True))]

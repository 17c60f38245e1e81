"""Convolution and pooling with their gradients, on the CPU, over PyTorch's. They need PyTorch.

python benchmarks/targets/windows.py [--rounds N] [case ...]
"""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from against_torch import compare_with_torch
from peer_steps import Pullback

import plugrad as pg
from plugrad._bench.suite.workloads import noise

MOST = 1.5


class Case(NamedTuple):
    """`window` is a filter's shape, or a pool's size. Both libraries pad by `margin` all round."""

    kind: str
    images: tuple[int, ...]
    window: tuple[int, ...]
    output: tuple[int, ...]
    stride: int = 1
    margin: int = 0


CASES = {
    "conv1d": Case("conv", (16, 1024, 64), (5, 64, 64), (16, 1024, 64), margin=2),
    "conv2d": Case("conv", (16, 32, 32, 32), (3, 3, 32, 32), (16, 32, 32, 32), margin=1),
    "conv3d": Case("conv", (4, 16, 16, 16, 32), (3, 3, 3, 32, 32), (4, 16, 16, 16, 32), margin=1),
    "conv2d_transpose": Case("transpose", (16, 16, 16, 64), (4, 4, 32, 64), (16, 32, 32, 32), 2, 1),
    "conv3d_transpose": Case(
        "transpose", (4, 8, 8, 8, 64), (4, 4, 4, 32, 64), (4, 16, 16, 16, 32), 2, 1
    ),
    "depthwise": Case("depthwise", (16, 28, 28, 96), (3, 3, 96, 1), (16, 28, 28, 96), margin=1),
    "max_pool3d": Case("max_pool", (4, 32, 32, 32, 32), (2, 2, 2), (4, 16, 16, 16, 32), 2),
    "avg_pool3d": Case("avg_pool", (4, 32, 32, 32, 32), (2, 2, 2), (4, 16, 16, 16, 32), 2),
}


def in_plugrad(case: Case, x: Any, w: Any = None) -> Any:
    padding = [[case.margin] * 2] * (x.ndim - 2)
    if case.kind == "conv":
        return pg.nn.convolution(x, w, case.stride, padding)
    if case.kind == "transpose":
        return pg.nn.conv_transpose(x, w, case.output, case.stride, padding)
    if case.kind == "depthwise":
        return pg.nn.depthwise_conv2d(x, w, case.stride, padding)
    return getattr(pg.nn, case.kind)(x, case.window, case.stride, padding)


def in_torch(case: Case, x: Any, w: Any = None) -> Any:
    """Permuted images are in PyTorch's channels-last format. It has none for sequences."""
    from torch.nn import functional

    name = {"transpose": "conv_transpose", "depthwise": "conv"}.get(case.kind, case.kind)
    function = partial(getattr(functional, f"{name}{x.ndim - 2}d"), x.movedim(-1, 1))
    if w is None:
        y = function(case.window, case.stride, case.margin)
    elif case.kind == "depthwise":
        y = function(w.permute(2, 3, 0, 1), None, case.stride, case.margin, groups=x.shape[-1])
    else:
        y = function(w.movedim((-1, -2), (0, 1)), None, case.stride, case.margin)
    return y.movedim(1, -1)


def workload(case: Case) -> Pullback:
    def result(ops: Any, parameters: Sequence[Any], data: Sequence[Any]) -> Any:
        return (in_plugrad if isinstance(data[0], pg.Tensor) else in_torch)(case, *parameters)

    filters = [] if case.kind.endswith("pool") else [noise(1, *case.window)]
    return Pullback(result, [noise(0, *case.images), *filters], [noise(2, *case.output)])


if __name__ == "__main__":
    builds = {name: partial(workload, case) for name, case in CASES.items()}
    sys.exit(compare_with_torch(__doc__, builds, MOST))

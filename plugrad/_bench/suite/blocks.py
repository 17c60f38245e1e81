"""Blocks of real models, written for any library: `ops` has its functions.

Images are NHWC, and filters HWIO.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .workloads import Workload, noise


def _affine(seed: int, width: int) -> list[Any]:
    """A normalization's scale and offset."""
    return [1 + noise(seed, width, scale=0.1), noise(seed + 1, width, scale=0.1)]


def _weights(seed: int, *shape: int) -> Any:
    """Scaled to keep its input's variance. The last axis is the output's."""
    return noise(seed, *shape, scale=float(np.prod(shape[:-1])) ** -0.5)


def transformer(batch: int = 8, length: int = 128, width: int = 256, heads: int = 8) -> Workload:
    """Causal self-attention and then a GELU MLP, each a residual branch after a layer norm."""
    depth = width // heads

    def attend(ops: Any, projected: Any, mask: Any) -> Any:
        def by_head(start: int) -> Any:
            part = ops.reshape(projected[..., start : start + width], (batch, length, heads, depth))
            return ops.transpose(part, (0, 2, 1, 3))

        query, key, value = map(by_head, (0, width, 2 * width))
        scores = query @ ops.transpose(key, (0, 1, 3, 2)) * depth**-0.5
        mixed = ops.softmax(scores + mask) @ value
        return ops.reshape(ops.transpose(mixed, (0, 2, 1, 3)), (batch, length, width))

    def loss(ops: Any, parameters: Sequence[Any], data: Sequence[Any]) -> Any:
        (x, mask), (project, merge, widen, bias, narrow, *norms) = data, parameters
        x = x + attend(ops, ops.layer_norm(x, *norms[:2]) @ project, mask) @ merge
        x = x + ops.gelu(ops.layer_norm(x, *norms[2:]) @ widen + bias) @ narrow
        return ops.mean(x * x)

    parameters = [
        *(_weights(0, width, 3 * width), _weights(1, width, width)),
        *(_weights(2, width, 4 * width), noise(3, 4 * width, scale=0.1)),
        *(_weights(4, 4 * width, width), *_affine(5, width), *_affine(7, width)),
    ]
    future = np.float32(-1e9) * (1 - np.tri(length, dtype=np.float32))
    return Workload(loss, parameters, [noise(9, batch, length, width), future])


class Conv(NamedTuple):
    size: int
    channels: int
    stride: int = 1
    groups: int = 1


def convolutions(images: tuple[int, ...], *layers: Conv) -> Workload:
    """Each layer has batch normalization and ReLU, and a shortcut if it keeps the shape."""

    def loss(ops: Any, parameters: Sequence[Any], data: Sequence[Any]) -> Any:
        (x,) = data
        for at, layer in enumerate(layers):
            filters, scale, offset = parameters[3 * at : 3 * at + 3]
            branch = ops.batch_norm(ops.conv(x, filters, layer.stride), scale, offset)
            x = ops.relu(branch + x if branch.shape == x.shape else branch)
        return ops.mean(ops.sin(x))

    parameters, channels = [], images[-1]
    for at, layer in enumerate(layers):
        shape = layer.size, layer.size, channels // layer.groups, layer.channels
        parameters += [_weights(1 + 3 * at, *shape), *_affine(2 + 3 * at, layer.channels)]
        channels = layer.channels
    return Workload(loss, parameters, [noise(0, *images)])


def lstm(steps: int = 50, batch: int = 16, width: int = 64) -> Workload:
    """The cell is written out, as one of a user's own design would be."""

    def loss(ops: Any, parameters: Sequence[Any], data: Sequence[Any]) -> Any:
        (kernel, recurrent, bias), (sequence, initial) = parameters, data

        def advance(state: Any, x: Any) -> Any:
            hidden, cell = state
            gates = x @ kernel + hidden @ recurrent + bias
            admit, keep, new, emit = (gates[:, at : at + width] for at in starts)
            cell = ops.sigmoid(keep) * cell + ops.sigmoid(admit) * ops.tanh(new)
            return ops.sigmoid(emit) * ops.tanh(cell), cell

        hidden, _ = ops.fold(advance, sequence, (initial, initial))
        return ops.mean(hidden * hidden)

    starts = range(0, 4 * width, width)
    kernels = [_weights(seed, width, 4 * width) for seed in (0, 1)]
    data = [noise(3, steps, batch, width), noise(4, batch, width)]
    return Workload(loss, [*kernels, noise(2, 4 * width, scale=0.1)], data)


def layer_norm(rows: int = 2048, width: int = 768) -> Workload:
    def loss(ops: Any, parameters: Sequence[Any], data: Sequence[Any]) -> Any:
        return ops.sum(ops.layer_norm(*parameters) * data[0])

    return Workload(loss, [noise(0, rows, width), *_affine(1, width)], [noise(3, rows, width)])


def wave(side: int = 64, steps: int = 100) -> Workload:
    """Leapfrog steps of a forced wave on a periodic grid, differentiated by its squared speed."""

    def loss(ops: Any, parameters: Sequence[Any], data: Sequence[Any]) -> Any:
        (squared_speed,), (initial, forces) = parameters, data

        def advance(state: Any, force: Any) -> Any:
            previous, u = state
            north, south = (ops.concat([u[at:], u[:at]], 0) for at in (1, -1))
            west, east = (ops.concat([u[:, at:], u[:, :at]], 1) for at in (1, -1))
            laplacian = north + south + west + east - 4 * u
            return u, 2 * u - previous + squared_speed * laplacian + force

        _, final = ops.fold(advance, forces, (initial, initial))
        return ops.mean(final**2)

    data = [noise(1, side, side), noise(2, steps, scale=0.01)]
    return Workload(loss, [0.2 + noise(0, side, side, scale=0.01)], data)


BLOCKS: dict[str, Callable[[], Workload]] = {
    "transformer": transformer,
    "resnet": partial(
        convolutions, (16, 32, 32, 32), Conv(3, 32), Conv(3, 64, stride=2), Conv(3, 64)
    ),
    "mobilenet": partial(
        convolutions, (16, 28, 28, 24), Conv(1, 96), Conv(3, 96, groups=96), Conv(1, 24)
    ),
    "lstm": lstm,
    "layer_norm": layer_norm,
    "wave": wave,
}

"""Kernels for convolution and pooling."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from plugrad_core.extend import Call
from plugrad_devices.arrays.elementwise import Function, widened
from plugrad_devices.cpu import blocks, memory

_PATCH_ELEMENTS = 1 << 19  # So many stay in the cache between the copy and the product.
_BRIEF = 1 << 25  # So many multiplications take one thread under a millisecond.
_UNTHREADED = 500_000  # Up to so many, the OpenBLAS in NumPy stays on the calling thread.


@lru_cache(maxsize=256)
def _piece(rows: int, cost: int) -> int:
    """The most rows of this cost that divide `rows` and stay on one thread; all if that is few."""
    most = min(_UNTHREADED // cost, rows)
    return next((each for each in range(most, 7, -1) if not rows % each), rows)


class _Window:
    """A window of `size` that visits `places` on images of `shape`."""

    def __init__(
        self, call: Call, shape: Sequence[int], size: Sequence[int], places: Sequence[int]
    ) -> None:
        self.size, self.places = tuple(size[:2]), tuple(places[1:3])
        self.strides, self.dilations = call.attrs["strides"], call.attrs.get("dilations", (1, 1))
        (top, bottom), (left, right) = call.attrs["padding"]
        self.padded = (top + shape[1] + bottom, left + shape[2] + right, shape[3])
        self.inside = np.s_[:, top : top + shape[1], left : left + shape[2]]
        self.taps = [
            (slice(None), *map(self._along, (0, 1), tap)) for tap in product(*map(range, self.size))
        ]
        self.patch = math.prod((*self.places, *self.size, shape[3]))
        self.is_brief = math.prod((*places[:3], *size)) < _BRIEF

    def _along(self, axis: int, tap: int) -> slice:
        start, stride = tap * self.dilations[axis], self.strides[axis]
        return slice(start, start + self.places[axis] * stride, stride)

    def canvas(self, count: int, dtype: Any, fill: float = 0) -> Any:
        """`count` padded images, full of `fill`."""
        out = memory.empty((count, *self.padded), dtype)
        out.fill(fill)
        return out

    def pad(self, x: Any, fill: float = 0) -> Any:
        if x.shape[1:] == self.padded:
            return x
        out = self.canvas(len(x), x.dtype, fill)
        out[self.inside] = x
        return out

    def crop(self, canvas: Any) -> Any:
        """Without the padding. A copy costs less than a strided view costs the next op."""
        view = canvas[self.inside]
        if view.shape == canvas.shape:
            return canvas
        out = memory.empty(view.shape, view.dtype)
        out[...] = view
        return out

    def chunks(self, count: int) -> Iterator[slice]:
        step = max(_PATCH_ELEMENTS // self.patch, 1)
        step = -(-count // -(-count // step))
        return (slice(start, start + step) for start in range(0, count, step))

    def patches(self, x: Any, groups: int) -> Any:
        """For each group of channels, a matrix with a row for each window."""
        x = self.pad(x)
        image, row, column, channel = x.strides
        width = x.shape[3] // groups
        (down, across), (lower, wider) = self.strides, self.dilations
        places = [(len(x), image), (self.places[0], row * down), (self.places[1], column * across)]
        taps = [(self.size[0], row * lower), (self.size[1], column * wider), (width, channel)]
        # A copy is as fast as its innermost axis is long. With few channels that is the row.
        by_rows = self.size[1] * width < self.places[1]
        axes = [(groups, width * channel), *(taps + places if by_rows else places + taps)]
        shape, strides = zip(*axes, strict=True)
        out = memory.empty(shape, x.dtype)
        out[...] = as_strided(x, shape, strides, writeable=False)
        depth = math.prod(self.size) * width
        if by_rows:
            return out.reshape(groups, depth, -1).swapaxes(1, 2)
        return out.reshape(groups, -1, depth)

    def pieces(self, x: Any, columns: int) -> Any:
        """(groups, pieces, rows, depth), for (groups, rows, depth) that meets so many `columns`.

        BLAS waits for all its threads, which on a busy machine takes a hundred times as long as a
        brief product. So that is cut into pieces that are too small for it to share out.
        """
        groups, rows, depth = x.shape
        size = _piece(rows, depth * columns) if self.is_brief else rows
        return x.reshape(groups, -1, size, depth)

    def multiply(self, rows: Any, weights: Any, out: Any) -> None:
        pieces = self.pieces(rows, weights.shape[-1])
        np.matmul(pieces, weights[:, None], out=out.reshape(*pieces.shape[:3], -1))


def _grouped(x: Any, groups: int) -> Any:
    """(groups, rows, channels of one group). It is a view if `x` is contiguous."""
    return np.ascontiguousarray(x).reshape(-1, groups, x.shape[-1] // groups).swapaxes(0, 1)


def _kernel(function: Function, call: Call) -> Any:
    if not all(math.prod(spec.shape) for spec in (*call.inputs, *call.outputs)):
        return NotImplemented  # The decomposition knows what empty tensors give.
    return blocks.whole(widened(function, call), call)


def _convolve(call: Call) -> Any:
    (images, _), (size, _) = call.inputs
    shape, groups = call.outputs[0].shape, images[3] // size[2]
    window = _Window(call, images, size, shape)

    def run(x: Any, filter: Any) -> Any:
        out, weights = memory.empty(shape, x.dtype), _grouped(filter, groups)
        for part in window.chunks(len(x)):
            window.multiply(window.patches(x[part], groups), weights, _grouped(out[part], groups))
        return out

    return _kernel(run, call)


def _for_filter(call: Call) -> Any:
    (images, _), (places, _) = call.inputs
    size = call.outputs[0].shape
    window, groups = _Window(call, images, size, places), images[3] // size[2]

    def run(x: Any, g: Any) -> Any:
        out = np.zeros(size, x.dtype)
        total = _grouped(out, groups)
        for part in window.chunks(len(x)):
            pieces = window.pieces(window.patches(x[part], groups), size[3] // groups)
            shares = memory.empty((*pieces.shape[:2], *total.shape[1:]), x.dtype)
            np.matmul(pieces.mT, _grouped(g[part], groups).reshape(*pieces.shape[:3], -1), shares)
            total += shares.sum(1)
        return out

    return _kernel(run, call)


def _for_input(call: Call) -> Any:
    (size, _), (places, _) = call.inputs
    images = call.outputs[0].shape
    window, groups = _Window(call, images, size, places), images[3] // size[2]
    taps = len(window.taps)

    def run(filter: Any, g: Any) -> Any:
        out = window.canvas(len(g), g.dtype)
        weights = _grouped(filter, groups).reshape(groups, taps, size[2], -1).transpose(1, 0, 3, 2)
        weights = np.ascontiguousarray(weights)
        for part in window.chunks(len(g)):
            rows, canvas = _grouped(g[part], groups), out[part]
            share = memory.empty((len(canvas), *window.places, images[3]), g.dtype)
            for tap, matrix in zip(window.taps, weights, strict=True):
                window.multiply(rows, matrix, _grouped(share, groups))
                canvas[tap] += share
        return window.crop(out)

    return _kernel(run, call)


def _maxima(padded: Any, window: _Window) -> Any:
    first, *others = (padded[tap] for tap in window.taps)
    out = memory.empty(first.shape, first.dtype)
    np.maximum(first, others[0] if others else first, out=out)
    for view in others[1:]:
        np.maximum(out, view, out=out)
    return out


def _max_pool(call: Call) -> Any:
    shape, dtype = call.inputs[0]
    window = _Window(call, shape, call.attrs["ksize"], call.outputs[0].shape)
    lowest = -math.inf if dtype.is_floating else dtype.min
    return _kernel(lambda x: _maxima(window.pad(x, lowest), window), call)


def _to_maxima(call: Call) -> Any:
    (shape, _), (places, _) = call.inputs
    window = _Window(call, shape, call.attrs["ksize"], places)
    overlaps = any(np.less(window.strides, window.size))
    inside = np.zeros((1, *window.padded[:2], 1), bool)
    inside[window.inside] = True

    def run(x: Any, g: Any) -> Any:
        padded, out = window.pad(x, -math.inf), window.canvas(len(x), x.dtype)
        bits = f"u{x.itemsize}"  # Multiplying these by 0 gives 0 even for an infinity.
        for part in window.chunks(len(x)):
            images, canvas = padded[part], out[part]
            maxima = _maxima(images, window)
            has_nan, waiting = np.isnan(maxima.max()), np.ones(maxima.shape, bool)
            may_tie_with_padding = padded is not x and not maxima.min() > -math.inf
            for tap in window.taps:
                hit = images[tap] == maxima
                if may_tie_with_padding:
                    hit &= inside[tap]
                if has_nan:
                    hit |= np.isnan(images[tap])
                hit &= waiting
                waiting ^= hit
                share = (g[part].view(bits) * hit).view(x.dtype)
                if overlaps:
                    canvas[tap] += share
                else:
                    canvas[tap] = share
        return window.crop(out)

    return _kernel(run, call)


KERNELS = {
    "Conv2D": _convolve,
    "Conv2DBackpropFilter": _for_filter,
    "Conv2DBackpropInput": _for_input,
    "MaxPool": _max_pool,
    "MaxPoolBackprop": _to_maxima,
}

"""The geometry of a window that slides over images of shape (batch, places..., channels).

The rank of a window, or of an image, is the number of its spatial axes.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from plugrad_core.extend import Tensor, as_ints
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import require
from plugrad_ops.shapes import with_size
from plugrad_ops.tensors import filled, narrow

Sizes = tuple[int, ...]
Padding = tuple[Sizes, ...]

AXES = {1: "width", 2: "height, width", 3: "depth, height, width"}


def as_sizes(value: Any, rank: int, what: str) -> Sizes:
    """A number for each spatial axis, from those, one for them all, or one for every axis."""
    sizes = as_ints(value, what)
    counts = f"1, {rank}" if rank > 1 else "1"
    require(
        len(sizes) in (1, rank, rank + 2),
        f"{what} must have {counts} or {rank + 2} entries, not {len(sizes)}.",
    )
    require(min(sizes) > 0, f"{what} must be positive, not {sizes}.")
    if len(sizes) == rank + 2:
        require(sizes[0] == sizes[-1] == 1, f"{what} must be 1 for the batch and the channels.")
        return sizes[1:-1]
    return sizes * (rank // len(sizes))


def require_images(shape: Sequence[int], rank: int) -> None:
    require(len(shape) == rank + 2, f"the input needs the axes (batch, {AXES[rank]}, channels).")


def as_padding(
    padding: Any, image: Sizes, window: Sizes, strides: Sizes, dilations: Sizes
) -> Padding:
    """(before, after) for each spatial axis, from "SAME", "VALID" or explicit pairs."""
    if isinstance(padding, str) and padding.upper() == "VALID":
        return ((0, 0),) * len(image)
    if isinstance(padding, str) and padding.upper() == "SAME":
        totals = [
            max((-(-size // stride) - 1) * stride + (taps - 1) * dilation + 1 - size, 0)
            for size, taps, stride, dilation in zip(image, window, strides, dilations, strict=True)
        ]
        return tuple((total // 2, total - total // 2) for total in totals)
    return as_pairs(padding, len(image))


def as_pairs(padding: Any, rank: int) -> Padding:
    """Explicit padding, as (before, after) for each spatial axis."""
    problem = (
        f'padding must be "SAME", "VALID" or a (before, after) pair for each axis: {padding!r}.'
    )
    require(isinstance(padding, Iterable) and not isinstance(padding, str), problem)
    pairs = tuple(as_ints(pair, "padding") for pair in padding)
    require(len(pairs) in (rank, rank + 2) and all(len(pair) == 2 for pair in pairs), problem)
    require(min(map(min, pairs)) >= 0, f"padding cannot be negative: {pairs}.")
    if len(pairs) > rank:
        require(pairs[0] == pairs[-1] == (0, 0), "the batch and the channels cannot be padded.")
        return pairs[1:-1]
    return pairs


class Slide(NamedTuple):
    """How the window moves along one axis. A tap is one position inside the window."""

    axis: int
    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def steps(self) -> int:
        """How many places the window takes."""
        room, span = self.before + self.size + self.after, (self.taps - 1) * self.dilation + 1
        require(
            span - room <= self.stride,  # As in TensorFlow, a near miss gives an empty result.
            f"a window that spans {span} does not fit in the {room} of axis {self.axis}.",
        )
        return (room - span) // self.stride + 1

    def _key(self, tap: int, rank: int) -> dict[str, Any]:
        start = tap * self.dilation
        own = (start, start + self.steps * self.stride, self.stride)
        parts = [own if axis == self.axis else (0, None, 1) for axis in range(rank)]
        return dict(zip(("begin", "end", "strides"), zip(*parts, strict=True), strict=True))

    def views(self, x: Tensor, fill: float = 0) -> list[Tensor]:
        """For each tap, the elements that it meets. The padding holds `fill`."""
        if self.before or self.after:
            before, after = (
                filled(fill, with_size(x.shape, self.axis, size), x.dtype)
                for size in (self.before, self.after)
            )
            x = raw.ConcatV2(before, x, after, axis=self.axis)
        return [raw.StridedSlice(x, **self._key(tap, x.ndim)) for tap in range(self.taps)]

    def spread(self, parts: Sequence[Tensor]) -> Tensor:
        """The transpose of `views`: each part added in where its tap read."""
        shape = with_size(parts[0].shape, self.axis, self.before + self.size + self.after)
        placed = (
            raw.StridedSliceGrad(part, shape=shape, **self._key(tap, len(shape)))
            for tap, part in enumerate(parts)
        )
        return narrow(reduce(raw.AddV2, placed), self.axis, self.before, self.before + self.size)


def slides(
    images: Sequence[int], ksize: Sizes, strides: Sizes, padding: Padding, dilations: Sizes = ()
) -> list[Slide]:
    """How a window of `ksize` moves along each spatial axis."""
    dilations = dilations or (1,) * len(ksize)
    return [
        Slide(i + 1, images[i + 1], taps, strides[i], dilations[i], *padding[i])
        for i, taps in enumerate(ksize)
    ]


def patches(x: Tensor, slides: Sequence[Slide], fill: float = 0) -> Tensor:
    """Every window, with the axes (batch, places..., taps..., channels)."""
    for slide in slides:
        x = raw.Pack(*slide.views(x, fill), axis=x.ndim - 1)
    return x


def overlap_add(windows: Tensor, slides: Sequence[Slide]) -> Tensor:
    """The transpose of `patches`."""
    for slide in reversed(slides):
        windows = slide.spread(raw.Unpack(windows, axis=windows.ndim - 2))
    return windows

"""The geometry of a window that slides over images of shape (batch, height, width, channels)."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from plugrad_core.extend import Tensor, as_ints
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import filled, narrow, require

Pair = tuple[int, ...]
Padding = tuple[Pair, ...]


def as_pair(value: Any, what: str) -> Pair:
    """(height, width), from one number, two, or one for each of the four axes."""
    sizes = as_ints(value, what)
    require(len(sizes) in (1, 2, 4), f"{what} must have 1, 2 or 4 entries, not {len(sizes)}.")
    require(min(sizes) > 0, f"{what} must be positive, not {sizes}.")
    if len(sizes) == 4:
        require(sizes[0] == sizes[3] == 1, f"{what} must be 1 for the batch and the channels.")
        return sizes[1:3]
    return (sizes[0], sizes[-1])


def require_images(shape: Sequence[int], what: str) -> None:
    require(len(shape) == 4, f"{what} needs the axes (batch, height, width, channels).")


def as_padding(padding: Any, image: Pair, window: Pair, strides: Pair, dilations: Pair) -> Padding:
    """((top, bottom), (left, right)), from that, "SAME", "VALID", or a pair for each axis."""
    if isinstance(padding, str) and padding.upper() == "VALID":
        return ((0, 0), (0, 0))
    if isinstance(padding, str) and padding.upper() == "SAME":
        totals = [
            max((-(-size // stride) - 1) * stride + (taps - 1) * dilation + 1 - size, 0)
            for size, taps, stride, dilation in zip(image, window, strides, dilations, strict=True)
        ]
        return tuple((total // 2, total - total // 2) for total in totals)
    problem = (
        f'padding must be "SAME", "VALID" or a (before, after) pair for each axis: {padding!r}.'
    )
    require(isinstance(padding, Iterable) and not isinstance(padding, str), problem)
    pairs = tuple(as_ints(pair, "padding") for pair in padding)
    require(len(pairs) in (2, 4) and all(len(pair) == 2 for pair in pairs), problem)
    require(min(map(min, pairs)) >= 0, f"padding cannot be negative: {pairs}.")
    if len(pairs) == 4:
        require(pairs[0] == pairs[3] == (0, 0), "the batch and the channels cannot be padded.")
        return pairs[1:3]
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

    def _resized(self, shape: Sequence[int], size: int) -> tuple[int, ...]:
        return (*shape[: self.axis], size, *shape[self.axis + 1 :])

    def views(self, x: Tensor, fill: float = 0) -> list[Tensor]:
        """For each tap, the elements that it meets. The padding holds `fill`."""
        if self.before or self.after:
            before, after = (
                filled(fill, self._resized(x.shape, size), x.dtype)
                for size in (self.before, self.after)
            )
            x = raw.ConcatV2(before, x, after, axis=self.axis)
        return [raw.StridedSlice(x, **self._key(tap, x.ndim)) for tap in range(self.taps)]

    def spread(self, parts: Sequence[Tensor]) -> Tensor:
        """The transpose of `views`: each part added in where its tap read."""
        shape = self._resized(parts[0].shape, self.before + self.size + self.after)
        placed = (
            raw.StridedSliceGrad(part, shape=shape, **self._key(tap, len(shape)))
            for tap, part in enumerate(parts)
        )
        return narrow(reduce(raw.AddV2, placed), self.axis, self.before, self.before + self.size)


def slides(
    images: Sequence[int], window: Pair, strides: Pair, padding: Padding, dilations: Pair = (1, 1)
) -> tuple[Slide, Slide]:
    """The window's way down, and its way across."""
    down, across = (
        Slide(i + 1, images[i + 1], window[i], strides[i], dilations[i], *padding[i])
        for i in range(2)
    )
    return down, across


def patches(x: Tensor, down: Slide, across: Slide, fill: float = 0) -> Any:
    """Every window, with the axes (batch, down, across, window's rows, its columns, channels)."""
    return raw.Pack(*across.views(raw.Pack(*down.views(x, fill), axis=3), fill), axis=4)


def overlap_add(windows: Tensor, down: Slide, across: Slide) -> Tensor:
    """The transpose of `patches`."""
    return down.spread(raw.Unpack(across.spread(raw.Unpack(windows, axis=4)), axis=3))

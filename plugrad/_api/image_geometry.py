"""Cropping, padding, flipping and turning images, and cutting them into patches.

An offset may be a tensor, whose value is never read, so it may change between replays.
"""

# mypy: disable-error-code="no-any-return"
from typing import Any

from plugrad._api import random
from plugrad._api.arguments import on_device_of
from plugrad._api.arrays import gather, reverse, where
from plugrad._api.creation import cast
from plugrad_core.extend import Tensor, as_int, as_ints, dtypes
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.frontend.tensor import Operand
from plugrad_core.types.errors import ArgumentTypeError, InvalidArgumentError
from plugrad_ops.tensors import move_axis, narrow, reshape
from plugrad_ops.windows import as_padding, patches, slides

_AXES = {
    (3, 4): "(height, width, channels), perhaps after a batch",
    (4,): "(batch, height, width, channels)",
    (): "(..., height, width, channels)",
}


def as_images(caller: str, images: Any, ranks: tuple[int, ...] = (3, 4)) -> Tensor:
    """`images` as a tensor of one of `ranks`, or with none given of at least 3 axes."""
    x = conversion.convert(images)
    if x.ndim not in ranks if ranks else x.ndim < 3:
        raise InvalidArgumentError(f"{caller} takes the axes {_AXES[ranks]}, not {x.shape}.")
    return x


def _integer(value: Any, what: str) -> Any:
    """A Python int, or a scalar tensor that stays unread."""
    if not isinstance(value, Operand):
        return as_int(value, what)
    if value.shape or not value.dtype.is_integer:
        raise ArgumentTypeError(f"{what} must be one integer, not {value._type.spec}.")
    return cast(value, dtypes.int64)


def _offset(caller: str, side: str, offset: Any, inner: int, outer: int) -> Any:
    """The offset of an extent `inner` inside one of `outer`. A gather checks one in a tensor."""
    offset = _integer(offset, f"offset_{side}")
    known = 0 if isinstance(offset, Operand) else offset
    if inner < 1 or not 0 <= known <= outer - inner:
        raise InvalidArgumentError(
            f"{caller}: a {side} of {inner} at the offset {offset} must be positive, and lie "
            f"within the {side} of {outer}."
        )
    return offset


def _window(x: Tensor, axis: int, start: Any, size: int) -> Tensor:
    if not isinstance(start, Operand):
        return narrow(x, axis, start, start + size)
    with on_device_of(x):
        return gather(x, cast(raw.Iota(size=size), start.dtype) + start, axis=axis)


def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """The box of the target's size whose top left corner is at the offsets."""
    x = as_images("crop_to_bounding_box", image)
    for axis, side, offset, target in [
        (x.ndim - 3, "height", offset_height, target_height),
        (x.ndim - 2, "width", offset_width, target_width),
    ]:
        size = as_int(target, f"target_{side}")
        start = _offset("crop_to_bounding_box", side, offset, size, x.shape[axis])
        x = _window(x, axis, start, size)
    return x


def _padded(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    pairs = [(before, after) if each == axis else (0, 0) for each in range(x.ndim)]
    return raw.Pad(x, paddings=pairs) if before or after else x


def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Tensor:
    """Zeros of the target's size, with the image's top left corner at the offsets."""
    x = as_images("pad_to_bounding_box", image)
    for axis, side, offset, target in [
        (x.ndim - 3, "height", offset_height, target_height),
        (x.ndim - 2, "width", offset_width, target_width),
    ]:
        size = as_int(target, f"target_{side}")
        before = _offset("pad_to_bounding_box", side, offset, x.shape[axis], size)
        room = size - x.shape[axis]
        if isinstance(before, Operand):
            x = _window(_padded(x, axis, room, room), axis, room - cast(before, dtypes.int64), size)
        else:
            x = _padded(x, axis, before, room - before)
    return x


def central_crop(image: Any, central_fraction: Any) -> Tensor:
    """The middle of an image: about `central_fraction` of its height and of its width."""
    x, fraction = as_images("central_crop", image), float(central_fraction)
    if not 0 < fraction <= 1:
        raise InvalidArgumentError(
            f"central_fraction must be above 0 and at most 1, not {fraction}."
        )
    for axis in (x.ndim - 3, x.ndim - 2):
        margin = int((x.shape[axis] - x.shape[axis] * fraction) / 2)
        x = narrow(x, axis, margin, x.shape[axis] - margin)
    return x


def random_crop(value: Any, size: Any, seed: int | None = None, name: str | None = None) -> Tensor:
    """A block of shape `size` from a random place in `value`. `size` has an entry for each axis."""
    x, sizes = conversion.convert(value), as_ints(size, "size")
    if len(sizes) != x.ndim or not all(0 <= n <= m for n, m in zip(sizes, x.shape, strict=True)):
        raise InvalidArgumentError(f"random_crop: the size {sizes} does not fit in {x.shape}.")
    with on_device_of(x):
        draws = random.uniform([x.ndim], 0, dtypes.int32.max, dtypes.int32, seed)
    for axis, (length, whole) in enumerate(zip(sizes, x.shape, strict=True)):
        if length < whole:
            x = _window(x, axis, draws[axis] % (whole - length + 1), length)
    return x


def flip_left_right(image: Any) -> Tensor:
    """An image, or each of a batch, with its columns reversed."""
    return reverse(as_images("flip_left_right", image), [-2])


def flip_up_down(image: Any) -> Tensor:
    """An image, or each of a batch, with its rows reversed."""
    return reverse(as_images("flip_up_down", image), [-3])


def random_flip_left_right(image: Any, seed: int | None = None) -> Tensor:
    """Reverses the columns of an image half of the time. Each of a batch has its own draw."""
    x = as_images("random_flip_left_right", image)
    with on_device_of(x):
        flips = random.uniform([*x.shape[:-3], 1, 1, 1], seed=seed) < 0.5
    return where(flips, reverse(x, [-2]), x)


def _turned(x: Tensor, quarters: int) -> Tensor:
    if quarters % 2:
        return reverse(move_axis(x, x.ndim - 3, x.ndim - 2), [-3 if quarters == 1 else -2])
    return reverse(x, [-3, -2]) if quarters else x


def rot90(image: Any, k: Any = 1, name: str | None = None) -> Tensor:
    """An image, or each of a batch, turned counterclockwise by `k` quarter turns.

    Unless the image is square, `k` decides the shape, so a tensor's value is read.
    """
    x, k = as_images("rot90", image), _integer(k, "k")
    if not isinstance(k, Operand) or x.shape[-3] != x.shape[-2]:
        return _turned(x, as_int(k, "k") % 4)
    with on_device_of(x):
        x = where(k % 2 == 1, _turned(x, 1), x)
        return where(k % 4 >= 2, _turned(x, 2), x)


def extract_patches(
    images: Any, sizes: Any, strides: Any, rates: Any, padding: str, name: str | None = None
) -> Tensor:
    """Each place of a sliding window, with its rows, columns and channels flattened into one axis.

    `sizes`, `strides` and `rates` are each `[1, down, across, 1]`. A rate is the distance between
    the pixels of a patch. `padding` is "VALID", or "SAME" to pad with zeros.
    """
    x = as_images("extract_patches", images, (4,))
    given = [as_ints(each, "sizes, strides and rates") for each in (sizes, strides, rates)]
    if not all(len(each) == 4 and min(each) == each[0] == each[3] == 1 for each in given):
        raise InvalidArgumentError(
            "extract_patches: sizes, strides and rates must be positive, and each "
            f"[1, down, across, 1]; got {', '.join(map(str, given))}."
        )
    if padding not in ("SAME", "VALID"):
        raise InvalidArgumentError(f'extract_patches: padding is "SAME" or "VALID": {padding!r}.')
    window, steps, gaps = (each[1:3] for each in given)
    pairs = as_padding(padding, x.shape[1:3], window, steps, gaps)
    with on_device_of(x):
        y = patches(x, slides(x.shape, window, steps, pairs, gaps))
    return reshape(y, *y.shape[:3], y.shape[3:].num_elements())

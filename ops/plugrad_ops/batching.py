"""What the ops' `batch` functions share. A batched input has the batch as an extra first axis."""

from collections.abc import Sequence
from typing import Any

from plugrad_core.extend import Tensor
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import Function
from plugrad_ops.tensors import reshape


def batch_along_axis(name: str) -> Function:
    """The `batch` function of an op of one input that works along its attribute `axis`."""
    return lambda inputs, batched, axis, **attrs: getattr(raw, name)(
        *inputs, axis=axis + 1, **attrs
    )


def all_batched(inputs: Sequence[Tensor], batched: Sequence[bool]) -> list[Tensor]:
    """The inputs of a `batch` function, with the batch axis broadcast onto those that lack it."""
    size = inputs[list(batched).index(True)].shape[0]
    return [
        x if has else raw.BroadcastTo(x, shape=(size, *x.shape))
        for x, has in zip(inputs, batched, strict=True)
    ]


def batch_broadcasting(name: str) -> Function:
    """The `batch` function of an op whose inputs broadcast along their leading axes."""

    def batch(inputs: Sequence[Tensor], batched: Sequence[bool], **attrs: Any) -> Any:
        rank = max(x.ndim - has for x, has in zip(inputs, batched, strict=True))
        aligned = [
            reshape(x, len(x), *[1] * (rank + 1 - x.ndim), *x.shape[1:]) if has else x
            for x, has in zip(inputs, batched, strict=True)
        ]
        return getattr(raw, name)(*aligned, **attrs)

    return batch

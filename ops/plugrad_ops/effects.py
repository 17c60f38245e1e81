"""Ops that print or check values, and have no outputs.

Their text is the attribute `pieces`: the strings before, between and after their tensors.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plugrad_core.extend import (
    Call,
    PreparedKernel,
    Spec,
    Tensor,
    as_int,
    broadcast_shapes,
    dtypes,
    errors,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import EVERY_DTYPE, define, plugin, require

_TEXT_DOCS = {
    "pieces": "tuple of strs: one more than the tensors shown, to stand around them.",
    "summarize": "int: how many elements to show, or -1 for all.",
}

_FILE = "file://"


def _effect(heading: str, **fields: Any) -> None:
    define(
        heading,
        infer=lambda *inputs, **attrs: [],
        stateful=True,
        on_host=True,
        differentiable=False,
        **fields,
    )


def _text_attrs(count: int, pieces: Any, summarize: Any) -> dict[str, Any]:
    if pieces is None:
        pieces = ("", *[" "] * (count - 1), "") if count else ("",)
    require(
        type(pieces) is tuple and [*map(type, pieces)] == [str] * (count + 1),
        f"pieces must be {count + 1} strings, to stand around the tensors.",
    )
    summarize = 3 if summarize is None else as_int(summarize, "summarize")
    require(summarize >= -1, f"summarize must be a count, or -1 for all, not {summarize}.")
    return {"pieces": pieces, "summarize": summarize}


def _element(value: Any) -> str:
    """A float has the fewest digits that identify it in its dtype."""
    if isinstance(value, bytes):
        return f'"{value.decode(errors="backslashreplace")}"'
    return str(value).removesuffix(".0")


def _nested(values: Any, summarize: int, depth: int = 1) -> str:
    if not isinstance(values, np.ndarray):
        return _element(values)
    cut = 0 <= 2 * summarize < len(values)
    ends = [values[:summarize], values[len(values) - summarize :]] if cut else [values]
    first, *last = ([_nested(row, summarize, depth + 1) for row in end] for end in ends)
    gap = "\n" * (values.ndim - 1) + " " * (depth if values.ndim > 1 else 1)
    return f"[{gap.join([*first, '...', *last[0]] if cut else first)}]"


def _formatted(array: NDArray[Any], summarize: int) -> str:
    """The first and last `summarize` along each axis. A single string has no quotes."""
    text = _nested(array[()], summarize)
    return text[1:-1] if isinstance(array[()], bytes) else text


def _joined(pieces: Sequence[str], texts: Sequence[str]) -> str:
    return "".join(piece + text for piece, text in zip(pieces, [*texts, ""], strict=True))


def _print_attrs(*inputs: Spec, pieces: Any, summarize: Any, output_stream: Any) -> dict[str, Any]:
    require(
        str(output_stream) in ("stdout", "stderr") or str(output_stream).startswith(_FILE),
        f"output_stream must be sys.stdout, sys.stderr or '{_FILE}' and a path, not "
        f"{output_stream!r:.60}.",
    )
    return _text_attrs(len(inputs), pieces, summarize)


def _print_batch(inputs: list[Tensor], batched: list[bool], **attrs: Any) -> list[Tensor]:
    """Each example in turn."""
    size = len(inputs[batched.index(True)])
    columns = [raw.Unpack(x) if has else [x] * size for x, has in zip(inputs, batched, strict=True)]
    for example in zip(*columns, strict=True):
        raw.Print(*example, **attrs)
    return []


_effect(
    "Print(*inputs): Writes the tensors, between `pieces`, to 'stdout', 'stderr' or 'file://path'.",
    attrs={"pieces": None, "summarize": 3, "output_stream": "stderr"},
    attr_docs={**_TEXT_DOCS, "output_stream": "str: 'stdout', 'stderr', or 'file://' and a path."},
    dtypes=EVERY_DTYPE,
    own_dtype=["inputs"],
    normalize=_print_attrs,
    batch=_print_batch,
)


@plugin.kernel("Print")
def _print(*arrays: Any, pieces: Sequence[str], summarize: int, output_stream: str) -> list[Any]:
    text = _joined(pieces, [_formatted(array, summarize) for array in arrays])
    if output_stream.startswith(_FILE):
        with open(output_stream.removeprefix(_FILE), "a", encoding="utf-8") as file:
            file.write(text)
    elif (stream := getattr(sys, output_stream)) is not None:
        stream.write(text)
        stream.flush()
    return []


def _assert_attrs(
    condition: Spec, *data: Spec, pieces: Any, summarize: Any, mask: Any
) -> dict[str, Any]:
    require(
        not condition.shape,
        "the condition must be one bool. For all the elements of a tensor, use reduce_all.",
    )
    if mask is not None:
        mask = as_int(mask, "mask")
        require(
            0 <= mask < len(data) and data[mask].dtype.is_bool,
            "mask must be the index of a tensor of bools in data.",
        )
        require(
            broadcast_shapes(*(x.shape for x in data[mask:])) == data[mask].shape,
            "the data after the mask must broadcast to its shape.",
        )
    return {**_text_attrs(len(data), pieces, summarize), "mask": mask}


def _assert_batch(inputs: list[Tensor], batched: list[bool], **attrs: Any) -> list[Tensor]:
    """Only the first example that fails, or else the first of all."""
    if len(inputs[batched.index(True)]):
        first = raw.ArgMin(inputs[0], axis=0) if batched[0] else 0
        example = [
            raw.Gather(x, first) if has else x for x, has in zip(inputs, batched, strict=True)
        ]
        raw.Assert(*example, **attrs)
    return []


def _offenders(mask: NDArray[Any], *arrays: NDArray[Any], summarize: int) -> list[str]:
    """Where `mask` is false, and then what each array holds there."""
    if not mask.ndim:
        return ["", *(_element(array[()]) for array in arrays)]
    failed = np.flatnonzero(~mask)
    places = np.unravel_index(failed[: None if summarize < 0 else summarize], mask.shape)
    more = ["..."] * (len(places[0]) < len(failed))
    indices = ", ".join([*map(str, np.transpose(places).tolist()), *more])
    values = [[*map(_element, np.broadcast_to(x, mask.shape)[places]), *more] for x in arrays]
    return [
        f" in {len(failed)} of {mask.size} elements, at {indices}",
        *(f"[{' '.join(each)}]" for each in values),
    ]


def _prepare_assert(call: Call) -> Callable[..., list[Any]]:
    """It serves every device, and downloads the data only if the condition is false."""
    download, summarize, mask = call.device.download, call.attrs["summarize"], call.attrs["mask"]

    def check(condition: Any, *data: Any) -> list[Any]:
        if download(condition):
            return []
        arrays = [download(buffer) for buffer in data]
        texts = [_formatted(array, summarize) for array in arrays[:mask]]
        if mask is not None:
            texts += _offenders(*arrays[mask:], summarize=summarize)
        raise errors.InvalidArgumentError(
            _joined(call.attrs["pieces"], texts) or "An assertion failed."
        )

    return check


_effect(
    "Assert(condition, *data): Raises `data`, between `pieces`, unless `condition` holds. It shows "
    "where `data[mask]` is false, and of the tensors after that only the elements there.",
    attrs={"pieces": None, "summarize": 3, "mask": None},
    attr_docs={**_TEXT_DOCS, "mask": "int or None: the index in `data` of a tensor of bools."},
    dtypes=[dtypes.bool],
    own_dtype=["data"],
    normalize=_assert_attrs,
    batch=_assert_batch,
)
plugin.kernel("Assert", backend=None)(PreparedKernel(_prepare_assert, direct=True))

"""Adjoints, cross products, unit vectors, and matrices with new diagonals."""

# mypy: disable-error-code="no-any-return"
from typing import Any

from plugrad._api.arguments import floats, on_device_of
from plugrad._api.creation import cast
from plugrad._api.linalg import matrix_transpose, norm
from plugrad_core.extend import Tensor, as_ints
from plugrad_core.frontend import conversion
from plugrad_core.frontend.raw import raw_ops as raw
from plugrad_core.types.errors import InvalidArgumentError
from plugrad_ops.precision import at_least_float32

_ALIGNMENTS = ("RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT")


def adjoint(matrix: Any, name: str | None = None) -> Tensor:
    """The conjugate transpose of each matrix."""
    return matrix_transpose(matrix, conjugate=True)


def cross(a: Any, b: Any, name: str | None = None) -> Tensor:
    """The cross products of vectors in the last axis. Both have one shape, which ends in 3."""
    a, b = conversion.operand_pair("cross", a, b)
    if a.shape != b.shape or a.shape[-1:] != (3,):
        raise InvalidArgumentError(f"cross needs one shape (..., 3), not {a.shape} and {b.shape}.")
    wide = [at_least_float32(x) if a.dtype is b.dtype else x for x in (a, b)]
    u, v = ([x[..., i] for i in range(3)] for x in wide)
    parts = [u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)]
    return cast(raw.Pack(*parts, axis=-1), a.dtype)


def normalize(
    tensor: Any, ord: Any = "euclidean", axis: Any = None, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """`tensor` divided by its `norm`, and that norm, which keeps its axes. Zeros give NaN."""
    x = floats("normalize", tensor, or_complex=True)
    wide = at_least_float32(x)
    length = cast(norm(wide, ord, axis, keepdims=True), wide.dtype)
    return cast(wide / length, x.dtype), cast(length, x.dtype)


def set_diag(
    input: Any, diagonal: Any, name: str | None = "set_diag", k: Any = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    """Matrices with `diagonal` in place of their diagonal `k`, counted upwards from the main one.

    `k` may be a band `(lowest, highest)`. Then `diagonal` has a row for each, the highest first.
    `align` says at which end of its row a shorter one lies, above the main diagonal and below it.
    """
    x, new = conversion.operand_pair("set_diag", input, diagonal)
    if x.ndim < 2:
        raise InvalidArgumentError(f"set_diag needs matrices, not {x.shape}.")
    if align not in _ALIGNMENTS:
        raise InvalidArgumentError(f"set_diag: align is one of {_ALIGNMENTS}, not {align!r}.")
    (*batch, rows, columns), band = x.shape, as_ints(k, "k")
    inside = all(-rows < each < columns or not each for each in band)
    if len(band) not in (1, 2) or band[0] > band[-1] or not inside:
        raise InvalidArgumentError(
            f"set_diag: k = {k} is no diagonal or band (lowest, highest) of {rows} by {columns}."
        )
    offsets = range(band[-1], band[0] - 1, -1)
    lengths = [min(rows + min(each, 0), columns - max(each, 0)) for each in offsets]
    shape = (*batch, *[len(offsets)] * (len(offsets) > 1), max(lengths))
    if new.shape != shape:
        raise InvalidArgumentError(f"set_diag: diagonal needs the shape {shape}, not {new.shape}.")
    with on_device_of(x):
        places = raw.Iota(size=columns) - raw.Iota(size=rows)[:, None]
    for row, (offset, length) in enumerate(zip(offsets, lengths, strict=True)):
        values = new[..., row, :] if len(offsets) > 1 else new
        start = (shape[-1] - length) * (align.split("_")[offset < 0] == "RIGHT")
        values, left = values[..., start : start + length], max(offset, 0)
        # Each element moves to its column. What fills the other columns is never selected.
        around = x[..., :1, :left], values[..., None, :], x[..., :1, left + length :]
        x = raw.SelectV2(places == offset, raw.ConcatV2(*around, axis=-1) if rows else x, x)
    return x

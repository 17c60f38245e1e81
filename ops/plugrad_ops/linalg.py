"""Matrix products and the parts of matrices."""

import math
from collections.abc import Sequence
from typing import Any

from plugrad_core.extend import (
    REQUIRED,
    Record,
    Sample,
    Spec,
    Tensor,
    broadcast_shapes,
    dtypes,
    unbroadcast,
)
from plugrad_core.extend import raw_ops as raw
from plugrad_ops import einsum
from plugrad_ops.batching import batch_broadcasting
from plugrad_ops.define import NUMERIC, as_flags, as_integers, define, require
from plugrad_ops.measures import (
    BATCH,
    BY_HEAD,
    HEADS,
    LENGTH,
    TOKENS,
    WIDTH,
    elements,
    no_flops,
    picked_bytes,
)
from plugrad_ops.precision import in_float32
from plugrad_ops.tensors import reshape

# Released devices claim uint8, and their MatMul was promised never to meet it.
MULTIPLIABLE = tuple(dtype for dtype in NUMERIC if dtype is not dtypes.uint8)


def _matmul_infer(a: Spec, b: Spec, transpose_a: bool, transpose_b: bool) -> Spec:
    require(
        min(len(a.shape), len(b.shape)) >= 2,
        "both need two or more axes. For a vector use linalg.matvec.",
    )
    rows, inner = a.shape[-2:][:: -1 if transpose_a else 1]
    other, columns = b.shape[-2:][:: -1 if transpose_b else 1]
    require(inner == other, f"the inner sizes {inner} and {other} differ.")
    return Spec((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), rows, columns), a.dtype)


def _product(a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Any:
    return raw.MatMul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


def _summed_product(like: Tensor, a: Tensor, b: Tensor, flip_a: bool, flip_b: bool) -> Any:
    """The products, summed over the axes along which `like` was broadcast, and rounded once."""
    if a.ndim == b.ndim == 2 or broadcast_shapes(a.shape[:-2], b.shape[:-2]) == like.shape[:-2]:
        return _product(a, b, flip_a, flip_b)
    return in_float32(lambda a, b: unbroadcast(_product(a, b, flip_a, flip_b), like.shape))(a, b)


def _matmul_gradient(op: Record, g: Tensor) -> tuple[Tensor | None, Tensor | None]:
    a, b = op.inputs
    flip_a, flip_b = op.get_attr("transpose_a"), op.get_attr("transpose_b")
    for_a = for_b = None
    if op.needs[0]:
        operands = (b, g, flip_b, True) if flip_a else (g, b, False, not flip_b)
        for_a = _summed_product(a, *operands)
    if op.needs[1]:
        if g.ndim > 2 == b.ndim and not flip_a:  # One product, not one for each matrix and a sum.
            rows = math.prod(a.shape[:-1])
            a, g = reshape(a, rows, a.shape[-1]), reshape(g, rows, g.shape[-1])
        operands = (g, a, True, flip_a) if flip_b else (a, g, not flip_a, False)
        for_b = _summed_product(b, *operands)
    return for_a, for_b


def _matmul_batch(inputs: list[Tensor], batched: list[bool], **attrs: Any) -> Any:
    a, b = inputs
    if (a.ndim, b.ndim) == (2, 3) and b.shape[1 if attrs["transpose_b"] else 2] == 1:
        # One matrix times many columns is a single product, once the columns are rows.
        rows = reshape(b, len(b), math.prod(b.shape[1:]))
        product = _product(rows, a, False, not attrs["transpose_a"])
        return reshape(product, *product.shape, 1)
    return batch_broadcasting("MatMul")(inputs, batched, **attrs)


define(
    "MatMul(a, b): The matrix product over the last two axes; the others broadcast. Half "
    "precision is summed in float32.",
    attrs={"transpose_a": False, "transpose_b": False},
    attr_docs={
        "transpose_a": "bool: the last two axes of `a` are swapped first.",
        "transpose_b": "bool: likewise for `b`.",
    },
    family="bilinear",
    dtypes=MULTIPLIABLE,
    normalize=as_flags,
    infer=_matmul_infer,
    gradient=_matmul_gradient,
    reads={"a": ["b"], "b": ["a"]},
    holomorphic=True,
    batch=_matmul_batch,
    samples=lambda s: [
        Sample(s.values(s.m, s.n), s.values(s.n, s.m)),
        Sample(s.values(s.n, s.m), s.values(s.n, 2 * s.tile), transpose_a=True),
        Sample(s.values(2, s.m, s.n), s.values(3 * s.tile, s.n), transpose_b=True),
        Sample(
            s.values(2, 1, s.n, s.m),
            s.values(3, max(2, s.tile), s.n),
            transpose_a=True,
            transpose_b=True,
        ),
        Sample(s.values(s.n, s.m), s.values(8, s.n), transpose_a=True, transpose_b=True),
        *([Sample(s.values(2, s.m, s.n), s.values(2, s.n, s.m))] if s.tile > 1 else []),
    ],
    primitive=True,
    flops=lambda call: (
        2 * elements(call.outputs[0]) * call.inputs[0].shape[-1 - call.attrs["transpose_a"]]
    ),
    sizes={
        "bert": lambda s: Sample(s.values(TOKENS, WIDTH), s.values(WIDTH, WIDTH)),
        "scores": lambda s: Sample(
            *s.values(2, BATCH, HEADS, LENGTH, WIDTH // HEADS), transpose_b=True
        ),
        "decoding": lambda s: Sample(s.values(1, WIDTH), s.values(WIDTH, 4 * WIDTH)),
    },
)
define(
    "Einsum(*inputs): A sum of products in Einstein's notation.",
    attrs={"equation": REQUIRED},
    attr_docs={"equation": "str: as the caller wrote it, perhaps with `...` and no `->`."},
    dtypes=MULTIPLIABLE,
    infer=einsum.infer,
    decomposition=einsum.evaluate,
    samples=lambda s: [
        Sample(s.values(2, s.m, s.n), s.values(2, s.n, 3 * s.tile), equation="bij,bjk->bki"),
        Sample(s.values(s.m, s.n), s.values(s.n), s.values(s.m), equation="...j,j,...->..."),
        Sample(s.values(s.n, s.n), equation="ii"),
    ],
    sizes={"bert": lambda s: Sample(*s.values(2, *BY_HEAD), equation="bqhd,bkhd->bhqk")},
)


def _distance_above_diagonal(rows: int, columns: int) -> Any:
    return raw.Iota(size=columns) - reshape(raw.Iota(size=rows), rows, 1)


def _with_axes(x: Spec, count: int) -> Sequence[int]:
    require(len(x.shape) >= count, f"it needs {count} or more axes.")
    return x.shape


def _diagonal(x: Tensor) -> Tensor:
    *batch, rows, columns = x.shape
    return reshape(x, *batch, rows * columns)[
        ..., : min(rows, columns) * (columns + 1) : columns + 1
    ]


def _band_infer(x: Spec, num_lower: Any, num_upper: Any) -> Spec:
    return Spec(tuple(_with_axes(x, 2)), x.dtype)


def _band(x: Tensor, num_lower: int, num_upper: int) -> Any:
    rows, columns = x.shape[-2:]
    above = _distance_above_diagonal(rows, columns)
    lower, upper = rows if num_lower < 0 else num_lower, columns if num_upper < 0 else num_upper
    return raw.SelectV2((above >= -lower) & (above <= upper), x, 0)


def matrix_part(heading: str, **fields: Any) -> None:
    define(heading, family="linear", dtypes=[dtypes.bool, *NUMERIC], **fields)


matrix_part(
    "MatrixDiag(diagonal): Matrices with the given diagonals, and zeros elsewhere.",
    infer=lambda x: Spec((*x.shape, _with_axes(x, 1)[-1]), x.dtype),
    decomposition=lambda x: raw.SelectV2(
        _distance_above_diagonal(x.shape[-1], x.shape[-1]) == 0, x[..., None], 0
    ),
    gradient=lambda op, g: raw.MatrixDiagPart(g),
    samples=lambda s: [Sample(s.values(2, s.n))],
)
matrix_part(
    "MatrixDiagPart(input): The diagonals of matrices.",
    infer=lambda x: Spec((*x.shape[:-2], min(_with_axes(x, 2)[-2:])), x.dtype),
    decomposition=_diagonal,
    samples=lambda s: [Sample(s.values(s.m, s.n)), Sample(s.values(2, s.n, s.m))],
    flops=no_flops,
    bytes_moved=picked_bytes,
)
matrix_part(
    "MatrixBandPart(input): Matrices with zeros outside a band. A negative count keeps that whole "
    "triangle.",
    attrs={"num_lower": REQUIRED, "num_upper": REQUIRED},
    attr_docs={
        "num_lower": "int: the diagonals kept below the main one, or negative for all.",
        "num_upper": "int: likewise above it.",
    },
    normalize=as_integers,
    infer=_band_infer,
    decomposition=_band,
    gradient=lambda op, g: raw.MatrixBandPart(g, **op.attrs),
    samples=lambda s: [
        Sample(s.values(s.m, s.n), num_lower=-1, num_upper=0),
        Sample(s.values(2, s.n, s.m), num_lower=1, num_upper=1),
    ],
)

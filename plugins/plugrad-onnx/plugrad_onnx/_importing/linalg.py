"""Matrix products."""

from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad_onnx._importing.table import op, ops, require

ops(
    Det=pg.linalg.det,
    Einsum=lambda *xs, equation: pg.einsum(equation.replace(" ", ""), *xs),
)


@op("MatMul")
def matmul(a: Tensor, b: Tensor) -> Any:
    if b.ndim == 1:
        return matmul(a, b[:, None])[..., 0]
    return pg.matmul(a[None], b)[..., 0, :] if a.ndim == 1 else pg.matmul(a, b)


@op("Gemm")
def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Any:
    def scaled(x: Tensor, factor: float) -> Any:
        if x.dtype.is_integer and factor % 1:
            raise pg.errors.UnimplementedError(f"Gemm cannot scale integers by {factor}.")
        return x if factor == 1 else x * (int(factor) if x.dtype.is_integer else factor)

    require(a.ndim and b.ndim == 2, f"Gemm cannot multiply {a.shape} by {b.shape}.")
    y = pg.matmul(a if a.ndim > 1 else a[None], b, bool(transA) and a.ndim > 1, bool(transB))
    y = scaled(y if a.ndim > 1 else y[0], alpha)
    return y if c is None or not beta else y + pg.broadcast_to(scaled(c, beta), y.shape)

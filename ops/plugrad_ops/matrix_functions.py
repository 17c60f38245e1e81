"""The pseudo-inverse and the exponential. Their gradients need no gaps between eigenvalues."""

from typing import Any

import numpy as np

from plugrad_core.extend import FLOATS, Record, Sample, Sampler, Spec, Tensor, broadcast_shapes
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.batching import all_batched
from plugrad_ops.define import require, require_dtype
from plugrad_ops.factorizations import (
    derivative_vjp,
    factorization,
    matrix_sizes,
    near_identity,
    small_batch,
    well_separated,
    with_directions,
)
from plugrad_ops.matrices import (
    adjoint,
    adjoint_times,
    identity,
    promoted,
    times_adjoint,
    transposed,
)
from plugrad_ops.tensors import cast


def _pseudo_inverse_infer(a: Spec, rcond: Spec) -> Spec:
    batch, rows, columns = matrix_sizes(a)
    require_dtype(rcond, FLOATS, "rcond")
    each = (*batch, 1, 1)
    require(
        len(rcond.shape) >= 2 and broadcast_shapes(each, rcond.shape) == each,
        f"rcond must have two or more axes, and broadcast to {each}.",
    )
    return Spec((*batch, columns, rows), a.dtype)


def _pseudo_inverse_vjp(a: Tensor, rcond: Tensor, inverse: Tensor, g: Tensor) -> Any:
    """For matrices that are not wide, so that no product has rows by rows elements."""
    s, u, v = raw.Svd(a)
    row, column = s[..., None, :], s[..., None]
    kept = row > cast(rcond, s.dtype) * row[..., :1]

    # Golub and Pereyra's formula, for a matrix that keeps its rank.
    is_deficient = ~raw.All(kept, axis=-1, keep_dims=True)
    outside = adjoint_times(g, times_adjoint(inverse, inverse))
    if a.shape[-2] == a.shape[-1]:  # A term that vanishes would leave its rounding, magnified.
        outside = raw.SelectV2(is_deficient, outside, 0)
    onto_null_space = raw.SelectV2(is_deficient, identity(a.shape[-1], a.dtype) - inverse @ a, 0)
    inside = times_adjoint(inverse, g) @ onto_null_space - times_adjoint(g, inverse)
    result = adjoint_times(inverse, inside) + (outside - a @ (inverse @ outside))

    # A dropped singular value that is not zero turns the vectors of those that are kept.
    crosses = kept != transposed(kept)
    larger = raw.SelectV2(crosses, raw.SelectV2(kept, row, column), 1)
    ratio = raw.SelectV2(crosses, raw.SelectV2(kept, column, row), 0) / larger
    inner = adjoint_times(u, result @ v)
    inner = (promoted(ratio, a) * inner + adjoint(inner)) * promoted(ratio / (1 - ratio * ratio), a)
    return result + times_adjoint(u @ inner, v)


def _pseudo_inverse_gradient(op: Record, g: Tensor) -> tuple[Tensor | None, Tensor | None]:
    (a, rcond), (inverse,) = op.inputs, op.outputs
    for_a = None
    if op.needs[0] and a.shape[-2] >= a.shape[-1]:
        for_a = _pseudo_inverse_vjp(a, rcond, inverse, g)
    elif op.needs[0]:
        for_a = adjoint(_pseudo_inverse_vjp(adjoint(a), rcond, adjoint(inverse), adjoint(g)))
    return for_a, None


def _pseudo_inverse_batch(inputs: list[Tensor], batched: list[bool]) -> Any:
    a, rcond = all_batched(inputs, batched)
    return raw.MatrixPseudoInverse(a, rcond[(slice(None), *[None] * (a.ndim - rcond.ndim))])


def _pseudo_inverse_samples(s: Sampler) -> list[Sample]:
    dtype = s.dtype.real_dtype.dtype
    return [
        Sample(well_separated(s, 1, s.m, s.n), np.full((1, 1), 1e-3, dtype)),
        Sample(well_separated(s, s.m, 4, 3), np.full((1, 1, 1), 0.5, dtype)),
    ]


factorization(
    "MatrixPseudoInverse(a, rcond): The Moore-Penrose inverse. Singular values up to `rcond` times "
    "the largest count as zero.",
    own_dtype=["rcond"],
    infer=_pseudo_inverse_infer,
    gradient=_pseudo_inverse_gradient,
    reads=["inputs", "outputs"],
    batch=_pseudo_inverse_batch,
    samples=_pseudo_inverse_samples,
)
factorization(
    "MatrixExponential(matrix, *directions): The exponential, differentiated along each direction.",
    infer=with_directions,
    gradient=lambda op, g: derivative_vjp(
        raw.MatrixExponential, [*map(transposed, op.inputs)], g, op.needs
    ),
    reads=["inputs"],
    holomorphic=True,
    batch=lambda inputs, batched: raw.MatrixExponential(*all_batched(inputs, batched)),
    samples=lambda s: [
        Sample(near_identity(s, size=min(s.n, 64))),
        Sample(small_batch(s), small_batch(s)),
    ],
)

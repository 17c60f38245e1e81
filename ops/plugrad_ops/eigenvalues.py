"""Eigenvalues and singular values, with their vectors.

A vector is fixed only up to a factor of size 1. Every device chooses the one that makes its
leading element real and positive: the first that is at least 0.9 times as large as the largest.

Values that differ only by rounding count as equal, and their vectors are taken not to rotate within
the space that they span. A loss that depends on that space alone then has its true gradient.
"""

from typing import Any

from plugrad_core.extend import Record, Sample, Sampler, Spec, Tensor, dtypes
from plugrad_core.extend import raw_ops as raw
from plugrad_ops.define import complex_dtype
from plugrad_ops.factorizations import (
    factorization,
    matrix_sizes,
    rectangular_samples,
    square,
    well_separated,
)
from plugrad_ops.matrices import (
    adjoint_times,
    lower_half,
    promoted,
    real,
    relative_noise,
    skew,
    times_adjoint,
    total,
    transposed,
)

_SMALL = 32  # Devices factorize matrices below this size in double precision.


def _rounding_error(values: Tensor, left: Tensor, right: Tensor) -> Any:
    """How far rounding may have moved each value, as a row."""
    sizes, count = abs(values)[..., None, :], values.shape[-1]
    scale = raw.Max(sizes, axis=-1, keep_dims=True)
    if count < _SMALL and values.dtype.real_dtype is not dtypes.float64:
        # Only the input was rounded, so a large value disturbs just those that share its elements.
        first, second = (adjoint_times(abs(x), abs(x)) for x in (left, right))
        scale = raw.Minimum(sizes @ (first * second) + 1e-8 * scale, scale)
    return scale * relative_noise(count, values.dtype)


def _reciprocals(x: Tensor, noise: Tensor) -> Any:
    """1 / x, and 0 where `x` is within `noise` of zero."""
    is_noise = abs(x) <= noise
    return raw.SelectV2(is_noise, 0, raw.Reciprocal(raw.SelectV2(is_noise, 1, x)))


def _inverse_gaps(values: Tensor, others: Tensor, noise: Tensor) -> Any:
    """1 / (values[j] - others[i]) in row i and column j, or 0 if they are equal."""
    gaps = values[..., None, :] - others[..., None]
    return _reciprocals(gaps, raw.Maximum(noise, transposed(noise)))


def _phase_gradient(vectors: Tensor, g: Tensor | None) -> Any:
    """The gradient for the phase of each complex vector."""
    if g is None or not vectors.dtype.is_complex:
        return None
    return raw.Sum(raw.Imag(raw.Conj(vectors) * g), axis=-2, keep_dims=True)


def _with_fixed_phase(vectors: Tensor, g: Tensor | None, turning: Tensor | None) -> Any:
    """Adds to `g` that each vector turns so as to keep its leading element real."""
    if turning is None or not vectors.shape[-1]:
        return g
    sizes = abs(vectors)
    is_large = sizes >= 0.9 * raw.Max(sizes, axis=-2, keep_dims=True)
    rows = raw.Iota(size=vectors.shape[-2])[:, None]
    leads = rows == raw.Min(raw.SelectV2(is_large, rows, len(rows)), axis=-2, keep_dims=True)
    leading = raw.Sum(raw.SelectV2(leads, real(vectors), 0), axis=-2, keep_dims=True)
    return total(g, raw.Complex(0, raw.SelectV2(leads, -turning / leading, 0)))


def _in_basis(left: Tensor, diagonal: Tensor | None, rest: Tensor | None) -> Any:
    """`left @ (diag(diagonal) + rest)`, with no product if there is only the diagonal."""
    if diagonal is None:
        return left @ rest
    diagonal = promoted(diagonal, left)
    if rest is None:
        return left * diagonal[..., None, :]
    return left @ (rest + raw.MatrixDiag(diagonal))


def _square_samples(s: Sampler, **attrs: Any) -> list[Sample]:
    return [
        Sample(well_separated(s, 1, s.n, s.n)),
        Sample(well_separated(s, s.m, 3, 3), **attrs),
    ]


def _eigh_infer(x: Spec, compute_v: bool) -> list[Spec]:
    return [Spec(square(x).shape[:-1], x.dtype), *[x] * compute_v]


def _eigh_gradient(op: Record, for_e: Tensor | None, for_v: Tensor | None = None) -> Any:
    e, v = op.outputs if op.get_attr("compute_v") else raw.SelfAdjointEigV2(*op.inputs)
    rest = None
    if for_v is not None:
        for_v = _with_fixed_phase(v, for_v, _phase_gradient(v, for_v))
        inverse_gaps = _inverse_gaps(real(e), real(e), _rounding_error(e, v, v))
        rest = skew(adjoint_times(v, for_v)) * promoted(0.5 * inverse_gaps, v)
    whole = times_adjoint(_in_basis(v, None if for_e is None else real(for_e), rest), v)
    return 2 * lower_half(whole)  # An element below the diagonal stands for its mirror image too.


factorization(
    "SelfAdjointEigV2(input): The rising eigenvalues of the Hermitian matrix with the input's "
    "lower triangle, and with `compute_v` its eigenvectors, as columns.",
    attrs={"compute_v": True},
    attr_docs={"compute_v": "bool: the eigenvectors are a second output."},
    infer=_eigh_infer,
    gradient=_eigh_gradient,
    reads=["input", "outputs"],
    samples=lambda s: _square_samples(s, compute_v=False),
)


def _eig_infer(x: Spec) -> list[Spec]:
    dtype = complex_dtype(x.dtype)
    return [Spec(square(x).shape[:-1], dtype), Spec(x.shape, dtype)]


def _eig_gradient(op: Record, for_e: Tensor | None, for_v: Tensor | None) -> Any:
    e, v = op.outputs
    inner = None if for_e is None else raw.MatrixDiag(for_e)
    if for_v is not None:
        for_v = _with_fixed_phase(v, for_v, _phase_gradient(v, for_v))
        stretching = raw.Sum(real(raw.Conj(v) * for_v), axis=-2, keep_dims=True)
        mixing = adjoint_times(v, for_v - v * promoted(stretching, v))
        inner = total(inner, mixing * raw.Conj(_inverse_gaps(e, e, _rounding_error(e, v, v))))
    result = raw.MatrixSolve(v, times_adjoint(total(inner), v), adjoint=True)
    return result if op.inputs[0].dtype.is_complex else raw.Real(result)


factorization(
    "Eig(input): The complex eigenvalues, by rising absolute value, and the eigenvectors, as "
    "columns of length 1.",
    dtypes=[*dtypes.COMPLEX, dtypes.float32, dtypes.float64],
    infer=_eig_infer,
    gradient=_eig_gradient,
    reads=["outputs"],
    samples=_square_samples,
)


def _svd_infer(x: Spec, compute_uv: bool) -> list[Spec]:
    batch, rows, columns = matrix_sizes(x)
    count = min(rows, columns)
    vectors = [Spec((*batch, size, count), x.dtype) for size in (rows, columns)]
    return [Spec((*batch, count), x.dtype.real_dtype), *vectors * compute_uv]


def _svd_gradient(
    op: Record, for_s: Tensor | None, for_u: Tensor | None = None, for_v: Tensor | None = None
) -> Any:
    s, u, v = op.outputs if op.get_attr("compute_uv") else raw.Svd(*op.inputs)
    for_v = _with_fixed_phase(v, for_v, total(_phase_gradient(u, for_u), _phase_gradient(v, for_v)))
    in_u = None if for_u is None else adjoint_times(u, for_u)
    in_v = None if for_v is None else adjoint_times(v, for_v)
    rest, noise = None, _rounding_error(s, u, v)
    if in_u is not None or in_v is not None:
        # Turning u against v needs no gap, so u @ adjoint(v) has its gradient at equal values.
        together, against = total(in_u, in_v), total(in_u, None if in_v is None else -in_v)
        gaps, sums = (promoted(0.5 * _inverse_gaps(s, other, noise), u) for other in (s, -s))
        rest = skew(together) * gaps + skew(against) * sums

    def outside(vectors: Tensor, g: Tensor | None, inside: Tensor | None) -> Any:
        """For the moves of the vectors out of the space that they span."""
        if g is None or vectors.shape[-2] == vectors.shape[-1]:
            return None
        return (g - vectors @ inside) * promoted(_reciprocals(s[..., None, :], noise), u)

    result = times_adjoint(total(_in_basis(u, for_s, rest), outside(u, for_u, in_u)), v)
    out_of_v = outside(v, for_v, in_v)
    return result if out_of_v is None else result + times_adjoint(u, out_of_v)


factorization(
    "Svd(input): The falling singular values s, and with `compute_uv` as many orthonormal columns "
    "u and v, for which `u @ diag(s) @ adjoint(v)` is the input.",
    attrs={"compute_uv": True},
    attr_docs={"compute_uv": "bool: u and v are outputs too."},
    infer=_svd_infer,
    gradient=_svd_gradient,
    reads=["input", "outputs"],
    samples=lambda s: rectangular_samples(s, compute_uv=False),
)

"""Eigenvalues and singular values: against NumPy, finite differences and perturbation theory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad import linalg
from plugrad.testing import check_gradients
from support.matrices import adjoint, gradient, normal, orthonormal


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(2, 4, 3), (3, 4), (2, 33, 35)], ids=str)
def test_the_factors_are_orthonormal_and_multiply_to_the_matrix(shape, dtype):
    a, count = normal(*shape, dtype=dtype), min(shape[-2:])
    close = {"rtol": 0, "atol": 2000 * np.finfo(dtype).eps}
    s, u, v = map(np.asarray, linalg.svd(a, full_matrices=True))
    assert_allclose(s, np.linalg.svd(a, compute_uv=False), strict=True, **close)
    assert_allclose(linalg.svd(a, compute_uv=False), s, **close)
    assert_allclose(u[..., :count] * s[..., None, :] @ adjoint(v[..., :count]), a, **close)
    square = a[..., :count, :count]
    e, w = map(np.asarray, linalg.eigh(square + np.triu(square * np.nan, 1)))
    assert_allclose(e, np.linalg.eigvalsh(square).astype(dtype), strict=True, **close)
    assert_allclose(np.tril(w * e[..., None, :] @ adjoint(w), -1), np.tril(square, -1), **close)
    for x in (u, v, w):
        assert_allclose(x @ adjoint(x) - np.eye(x.shape[-1]), 0, **close)
    e, w = map(np.asarray, pg.eig(square))
    assert_allclose(square @ w, w * e[..., None, :], **close)
    assert (np.diff(abs(e)) > -close["atol"]).all()


@pytest.mark.parametrize(
    ("function", "shape", "dtype", "order"),
    [
        (lambda x: linalg.svd(x, True), (3, 2), "complex128", 2),
        (lambda x: linalg.svd(x, True), (2, 2, 4), "float64", 2),
        (linalg.svd, (2, 3), "float64", 3),
        (linalg.eigh, (2, 2), "complex128", 3),
        (linalg.eig, (3, 3), "float64", 2),
    ],
)
def test_vectors_have_gradients_of_any_order(function, shape, dtype, order):
    check_gradients(function, normal(*shape, dtype=dtype), order=order)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("size", [5, 40])
@pytest.mark.parametrize("by", ["eigh", "svd"])
def test_the_projector_on_a_repeated_value_has_its_true_gradient(by, size, dtype):
    q, weights = orthonormal(size, size, dtype), normal(size, size, dtype=dtype)
    projector = q[:, :2] @ adjoint(q[:, :2])

    def loss(x):
        x = (x + linalg.adjoint(x)) / 2
        top = linalg.eigh(x)[1][:, -2:] if by == "eigh" else linalg.svd(x)[1][:, :2]
        return pg.math.real(top @ linalg.adjoint(top) * weights.conj())

    across = projector @ (weights + adjoint(weights)) @ (np.eye(size) - projector)
    got = gradient(loss, 2 * projector + np.eye(size, dtype=dtype))
    assert_allclose(got, (across + adjoint(across)) / 4, atol=200 * np.finfo(dtype).eps)


def test_the_nuclear_norm_and_the_polar_factor_have_true_gradients_at_equal_values():
    q, weights = orthonormal(4, 3, "float64"), normal(4, 3)

    def polar(x):
        _, u, v = linalg.svd(x)
        return u @ v.mT * weights

    assert_allclose(gradient(lambda x: linalg.svd(x, compute_uv=False), q), q)
    assert_allclose(gradient(polar, q), weights - q @ (q.T @ weights + weights.T @ q) / 2)


@pytest.mark.parametrize("function", [linalg.eig, linalg.eigh, linalg.svd])
@pytest.mark.parametrize("matrix", [np.zeros((3, 3)), np.eye(3), np.ones((3, 3))])
def test_a_loss_of_all_results_has_a_finite_gradient_at_equal_values(function, matrix):
    def loss(x):
        return sum(pg.reduce_sum(abs(each) ** 2) for each in function(x))

    assert abs(gradient(loss, matrix.astype("float32"))).max() <= 4.001


@pytest.mark.parametrize("by", ["eigh", "svd"])
def test_small_values_beside_a_large_one_are_not_taken_as_equal(by):
    def turning(x):
        return (linalg.eigh(x)[1][:, 0] if by == "eigh" else linalg.svd(x + x.mT)[2][:, 2])[1]

    got = gradient(turning, np.diag([1, 2, 1e8]).astype("float32"))
    assert_allclose(got[1, 0], -1 if by == "eigh" else -0.5)

"""QR and LU factorizations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from plugrad import linalg
from plugrad.testing import check_gradients
from support.matrices import adjoint, gradient, normal


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("shape", [(2, 4, 3), (3, 4), (2, 35, 33), (2, 0)], ids=str)
def test_q_is_orthonormal_and_r_triangular(shape, full):
    a = normal(*shape, dtype="complex64")
    q, r = map(np.asarray, linalg.qr(a, full))
    assert q.shape[-1] == (shape[-2] if full else min(shape[-2:]))
    assert_allclose(q @ np.triu(r), a, atol=1e-5, strict=True)
    assert_allclose(adjoint(q) @ q - np.eye(q.shape[-1]), 0, atol=1e-5)


def test_the_triangles_multiply_to_the_rows_in_their_order():
    a = normal(2, 5, 5, dtype="complex128")
    packed, order = map(np.asarray, linalg.lu(a, "int64"))
    assert order.dtype == "int64"
    product = (np.tril(packed, -1) + np.eye(5)) @ np.triu(packed)
    assert_allclose(product, np.take_along_axis(a, order[..., None], -2))


@pytest.mark.parametrize(
    ("function", "shape", "dtype", "order"),
    [
        (lambda x: linalg.qr(x, True), (4, 2), "complex128", 2),
        (linalg.qr, (2, 2, 3), "float64", 3),
        (lambda x: linalg.lu(x).lu, (2, 2), "float64", 3),
    ],
)
def test_factors_have_gradients_of_any_order(function, shape, dtype, order):
    check_gradients(function, normal(*shape, dtype=dtype), order=order)


def test_a_dependent_column_does_not_spoil_the_gradient_of_those_before_it():
    got = gradient(lambda x: linalg.qr(x).q[0, 0] ** 2, np.array([[3.0, 0], [4, 0], [0, 0]]))
    assert_allclose(got, np.array([[96, 0], [-72, 0], [0, 0]]) / 625, atol=1e-15)

"""The pseudo-inverse and the exponential."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from plugrad import linalg
from plugrad.testing import check_gradients
from support.matrices import normal, orthonormal

EXPONENTS = {
    "large": 20 * normal(3, 3),
    "complex": normal(3, 3, dtype="complex128"),
    "close eigenvalues": np.array([[1, 1e4], [0, 1 + 1e-12]]),
    "nilpotent": np.array([[0, 1e30], [0, 0]]),
    "zero": np.zeros((2, 2)),
}


@pytest.mark.parametrize("name", EXPONENTS)
def test_the_exponential_is_right_beside_a_matrix_of_nan(name):
    x = EXPONENTS[name]
    with mpmath.workdps(60):
        wanted = np.array(mpmath.expm(mpmath.matrix(x.tolist())).tolist(), x.dtype)
    assert_allclose(linalg.expm(np.stack([x, x * np.nan])), [wanted, x * np.nan], 1e-11)


def test_the_pseudo_inverse_and_the_rank_drop_small_singular_values():
    a = normal(2, 5, 2, dtype="complex128") @ normal(2, 4)
    assert_allclose(linalg.pinv(a), np.linalg.pinv(a, 1e-10))
    assert_allclose(linalg.pinv(a, [1e-10, 0.99]), np.linalg.pinv(a, [1e-10, 0.99]))
    assert linalg.matrix_rank(a).numpy().tolist() == [2, 2]
    assert linalg.matrix_rank(a, [[1e-10], [1e3]]).numpy().tolist() == [2, 0]


@pytest.mark.parametrize(
    ("function", "matrix"),
    [
        (linalg.expm, np.eye(2)),
        (linalg.pinv, orthonormal(3, 2, "complex128")),
        (lambda x: linalg.pinv(x, 0.1), np.ones((2, 3))),
        (lambda x: linalg.pinv(x, 0.5), orthonormal(3, 3, "float64") * [3, 2, 1]),
    ],
)
def test_gradients_are_true_at_equal_values_and_at_any_rank(function, matrix):
    check_gradients(function, matrix, order=1 if np.linalg.matrix_rank(matrix) == 1 else 2)

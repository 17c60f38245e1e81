import numpy as np
import pytest

import plugrad as pg
from plugrad.testing import check_gradients

RNG = np.random.default_rng(0)
SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])


def gradient_of(function, array):
    x = pg.Variable(array)
    with pg.GradientTape() as tape:
        y = function(x)
    return tape.gradient(y, x).numpy()


@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("batch", [(), (2, 1), (5, 1)], ids=str)
def test_solutions_satisfy_their_equations_and_batches_broadcast(batch, adjoint):
    a, b = RNG.normal(size=(*batch, 7, 7)) + 4 * np.eye(7), RNG.normal(size=(3, 7, 2))
    for matrix, x in [
        (a, pg.linalg.solve(a, b, adjoint)),
        (np.tril(a), pg.linalg.triangular_solve(a, b, True, adjoint)),
        (np.triu(a), pg.linalg.triangular_solve(a, b, False, adjoint)),
        (a, pg.linalg.inv(a, adjoint) @ b),
    ]:
        np.testing.assert_allclose(
            (matrix.mT if adjoint else matrix) @ x.numpy() - b, 0, atol=1e-10
        )


def test_a_determinant_comes_whole_or_as_sign_and_logarithm():
    matrices = np.array([[[0.0, 2.0], [3.0, 1.0]], SINGULAR])
    np.testing.assert_allclose(pg.linalg.det(matrices), [-6, 0])
    parts = pg.linalg.slogdet(matrices)
    assert parts.sign.numpy().tolist() == [-1, 0]
    np.testing.assert_allclose(parts.log_abs_determinant, [np.log(6), -np.inf])
    assert pg.linalg.det(pg.zeros([2, 0, 0])).numpy().tolist() == [1, 1]


def test_the_gradient_of_a_singular_determinant_is_its_cofactors():
    wanted = [[[4, -2], [-2, 1]], np.zeros((2, 2)), np.eye(2)]
    got = gradient_of(pg.linalg.det, np.array([SINGULAR, np.zeros((2, 2)), np.eye(2)]))
    np.testing.assert_allclose(got, wanted, atol=1e-12)
    assert gradient_of(pg.linalg.det, [[0.0]]).tolist() == [[1]]


@pytest.mark.parametrize("rank", range(5))
def test_a_determinant_has_higher_gradients_at_any_rank(rank):
    matrix = RNG.normal(size=(4, rank)) @ RNG.normal(size=(rank, 4))
    check_gradients(pg.linalg.det, matrix, order=3)


def test_cholesky_reads_the_lower_triangle_and_has_a_symmetric_gradient():
    factor = pg.linalg.cholesky([[4.0, np.nan], [2.0, 10.0]])
    assert factor.numpy().tolist() == [[2, 0], [1, 3]]
    matrix = np.array([[4.0, 2.0], [2.0, 10.0]])
    half_logdet = gradient_of(
        lambda x: pg.math.log(pg.linalg.diag_part(pg.linalg.cholesky(x))), matrix
    )
    np.testing.assert_allclose(half_logdet, np.linalg.inv(matrix) / 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pg.linalg.inv(SINGULAR), "not invertible"),
        (lambda: pg.linalg.solve(np.stack([np.eye(2), SINGULAR]), SINGULAR), "one in the batch"),
        (lambda: pg.linalg.triangular_solve([[0.0]], [[1.0]]), "not invertible"),
        (lambda: pg.linalg.cholesky([[1.0, 2.0], [2.0, 1.0]]), "not positive definite"),
        (lambda: pg.linalg.cholesky(pg.ones([2, 3])), "square"),
        (lambda: pg.linalg.det([1.0]), "square"),
        (lambda: pg.linalg.solve(np.eye(2), np.ones(2)), "For a vector"),
        (lambda: pg.linalg.inv([[1]]), "not int32"),
    ],
)
def test_a_matrix_that_does_not_fit_is_refused_with_the_reason(call, message):
    with pytest.raises(pg.errors.PlugradError, match=message):
        call()


def test_a_singular_matrix_spoils_only_its_own_log_determinant_gradient():
    got = gradient_of(lambda x: pg.linalg.slogdet(x)[1], np.array([SINGULAR, 2 * np.eye(2)]))
    np.testing.assert_array_equal(got, [np.full((2, 2), np.nan), np.eye(2) / 2])

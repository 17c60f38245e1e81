import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad import linalg
from plugrad.testing import check_gradients
from support.matrices import adjoint, normal

A, B = normal(2, 1, 4, 4, dtype="complex128"), normal(3, 4, 2, dtype="complex128", seed=1)


def test_a_factorized_matrix_solves_as_the_matrix_does():
    assert_allclose(linalg.lu_solve(*linalg.lu(A), B), np.linalg.solve(A, B))
    definite = A @ adjoint(A)
    assert_allclose(
        linalg.cholesky_solve(linalg.cholesky(definite), B), np.linalg.solve(definite, B)
    )


@pytest.mark.parametrize("columns", [2, 4, 6])
def test_least_squares_gives_the_shortest_best_solution(columns):
    a = normal(2, 1, 4, columns, dtype="complex128")
    for fast in (True, False):
        assert_allclose(linalg.lstsq(a, B, fast=fast), np.linalg.pinv(a) @ B)
    ridge = np.linalg.solve(adjoint(a) @ a + 0.3 * np.eye(columns), adjoint(a) @ B)
    assert_allclose(linalg.lstsq(a, B, 0.3), ridge)


def test_least_squares_copes_with_uneven_columns_and_without_fast_with_any_rank():
    a = (normal(50, 2) * [1e5, 1e-3]).astype("float32")
    assert_allclose(linalg.lstsq(a, a @ np.float32([[1e-5], [1e3]])), [[1e-5], [1e3]], 1e-4)
    assert_allclose(linalg.lstsq(pg.ones([2, 2]), [[1.0], [3.0]], fast=False), [[1], [1]], 1e-6)
    check_gradients(linalg.lstsq, normal(2, 3), normal(2, 1), np.array(0.3), order=1)


@pytest.mark.parametrize("size", [1, 2, 4])
def test_each_format_of_three_diagonals_solves_as_the_matrix_does(size):
    full, b = A[:, 0, :size, :size], B[:2, :size]
    matrix = np.triu(np.tril(full, 1), -1)
    above, main, below = (matrix.diagonal(k, -2, -1) for k in (1, 0, -1))
    unread = np.full((2, 1), np.nan)
    rows = [np.hstack([above, unread]), main, np.hstack([unread, below])]
    wanted = np.linalg.solve(matrix, b)
    for form, diagonals in [
        ("matrix", full),
        ("sequence", (above, main, below)),
        ("sequence", rows),
        ("compact", np.stack(rows, -2)),
    ]:
        assert_allclose(linalg.tridiagonal_solve(diagonals, b, form), wanted)
        assert_allclose(linalg.tridiagonal_solve(diagonals, b[..., 0], form), wanted[..., 0])
        assert_allclose(linalg.tridiagonal_solve(diagonals, adjoint(b), form, True, True), wanted)


def test_nan_in_one_right_hand_side_stays_in_its_own_system():
    got = linalg.tridiagonal_solve(np.stack([np.eye(2)] * 2), [[np.nan, 1], [2, 3]], "matrix")
    assert got.numpy()[1].tolist() == [2, 3]


def test_a_singular_tridiagonal_matrix_may_be_perturbed():
    got = linalg.tridiagonal_solve(np.ones((2, 2)), [1, 1], "matrix", perturb_singular=True)
    assert_allclose(np.ones((2, 2)) @ got.numpy(), [1, 1])


EYE = np.eye(2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.lstsq(EYE, np.ones(2)), "For a vector"),
        (lambda: linalg.lstsq(EYE, EYE, -1), "0 or more"),
        (lambda: linalg.lstsq(0 * EYE, EYE), "not invertible"),
        (lambda: linalg.lstsq([[1]], [[1]]), "int32"),
        (lambda: linalg.cholesky_solve(np.ones((2, 3)), EYE), "square"),
        (lambda: linalg.lu_solve(EYE, [0], EYE), "perm needs"),
        (lambda: linalg.lu_solve(EYE, [0.0, 1.0], EYE), "perm must be"),
        (lambda: linalg.lu_solve(EYE, [0, 2], EYE), "range"),
        (lambda: linalg.tridiagonal_solve(EYE, EYE), "3, size"),
        (lambda: linalg.tridiagonal_solve(EYE, EYE, "banded"), "diagonals_format"),
        (lambda: linalg.tridiagonal_solve([[], [1.0, 1.0], [1.0]], EYE, "sequence"), "shorter"),
        (lambda: linalg.tridiagonal_solve(np.ones((2, 2)), EYE, "matrix"), "not invertible"),
        (lambda: linalg.tridiagonal_solve(EYE * np.nan, EYE, "matrix"), "NaN"),
    ],
)
def test_a_system_that_does_not_fit_is_refused_with_the_reason(call, message):
    with pytest.raises(pg.errors.PlugradError, match=message):
        call()

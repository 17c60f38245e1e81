import numpy as np
import pytest

import plugrad as pg
from plugrad.testing import check_gradients
from support.matrices import gradient
from support.requirements import need

RNG = np.random.default_rng(0)
SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])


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
    got = gradient(pg.linalg.det, np.array([SINGULAR, np.zeros((2, 2)), np.eye(2)]))
    np.testing.assert_allclose(got, wanted, atol=1e-12)
    assert gradient(pg.linalg.det, [[0.0]]).tolist() == [[1]]


@pytest.mark.parametrize("rank", range(5))
def test_a_determinant_has_higher_gradients_at_any_rank(rank):
    matrix = RNG.normal(size=(4, rank)) @ RNG.normal(size=(rank, 4))
    check_gradients(pg.linalg.det, matrix, order=3)


def test_cholesky_reads_the_lower_triangle_and_has_a_symmetric_gradient():
    factor = pg.linalg.cholesky([[4.0, np.nan], [2.0, 10.0]])
    assert factor.numpy().tolist() == [[2, 0], [1, 3]]
    matrix = np.array([[4.0, 2.0], [2.0, 10.0]])
    half_logdet = gradient(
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
    got = gradient(lambda x: pg.linalg.slogdet(x)[1], np.array([SINGULAR, 2 * np.eye(2)]))
    np.testing.assert_array_equal(got, [np.full((2, 2), np.nan), np.eye(2) / 2])


DEFINITE, INDEFINITE = np.array([[4.0, 2.0], [2.0, 10.0]]), np.array([[1.0, 2.0], [2.0, 1.0]])


def lenient(x):
    return pg.linalg.cholesky(x, raise_on_failure=False)


@pytest.mark.parametrize("dtype", [pg.float16, pg.float32, pg.float64], ids=str)
@pytest.mark.parametrize(
    "bad", [INDEFINITE, SINGULAR, [[1, 0], [0, np.nan]], [[np.inf, 0], [0, 1]]]
)
def test_a_failed_cholesky_may_give_nan_for_its_own_matrix_alone(bad, dtype):
    good, failed = [[2, 0], [1, 3]], np.full((2, 2), np.nan)
    np.testing.assert_array_equal(lenient(pg.constant(bad, dtype)).numpy(), failed)
    batch = pg.constant(np.array([[DEFINITE, bad], [DEFINITE, DEFINITE]]), dtype)
    np.testing.assert_array_equal(lenient(batch).numpy(), [[good, failed], [good, good]])


def test_a_failed_factor_passes_back_zero_if_unused_and_else_nan():
    def first_two(x):
        return pg.math.log(pg.linalg.diag_part(lenient(x)[:2]))

    got = gradient(first_two, np.array([DEFINITE, INDEFINITE, INDEFINITE]))
    wanted = [np.linalg.inv(DEFINITE) / 2, np.full((2, 2), np.nan), np.zeros((2, 2))]
    np.testing.assert_allclose(got, wanted)


def retry_by_cond(x):
    factor = lenient(x)
    finite = pg.reduce_all(pg.math.is_finite(factor))
    return pg.cond(finite, lambda: factor, lambda: lenient(x + 3 * np.eye(2)))


def retry_by_where(x):
    factor = lenient(x)
    return pg.where(pg.math.is_finite(factor), factor, lenient(x + 3 * np.eye(2)))


@pytest.mark.parametrize("device", ["cpu", "opencl:0"])
@pytest.mark.parametrize("retry", [retry_by_cond, retry_by_where])
@pytest.mark.parametrize(("shift", "jitter"), [(0.5, 3), (2.5, 0)])
def test_a_retry_with_jitter_has_first_and_second_derivatives(device, retry, shift, jitter):
    need(device in pg.devices(), "an OpenCL device")

    def log_determinant(t):
        return 2 * pg.reduce_sum(
            pg.math.log(pg.linalg.diag_part(retry(t * np.eye(2) + INDEFINITE)))
        )

    def forward(f):
        def derivative(t):
            with pg.autodiff.ForwardAccumulator(t, pg.ones_like(t)) as accumulator:
                return accumulator.jvp(f(t))

        return derivative

    eigenvalues = np.array([-1, 3]) + shift + jitter
    with pg.device(device):
        t = pg.constant(shift, pg.float64)
        for inner in (pg.grad, forward):
            np.testing.assert_allclose(inner(log_determinant)(t), sum(1 / eigenvalues))
            for outer in (pg.grad, forward):
                second = outer(inner(log_determinant))(t)
                np.testing.assert_allclose(second, -sum(eigenvalues**-2))


def test_a_retry_by_where_is_replayed_and_vectorised():
    gradient = pg.grad(lambda x: pg.reduce_sum(pg.math.log(pg.linalg.diag_part(retry_by_where(x)))))
    step = pg.function(lambda x: pg.vectorized_map(gradient, x, False), strict=True)
    wanted = np.linalg.inv([DEFINITE, INDEFINITE + 3 * np.eye(2)]) / 2
    np.testing.assert_allclose(step(np.array([DEFINITE, INDEFINITE])), wanted)
    np.testing.assert_allclose(step(np.array([INDEFINITE, DEFINITE])), wanted[::-1])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    "name", ["cholesky", "eig", "eigh", "eigvalsh", "lu", "matrix_rank", "pinv", "qr", "svd"]
)
def test_a_matrix_that_is_not_finite_is_not_factorized(name, bad):
    with pytest.raises(pg.errors.InvalidArgumentError, match="NaN or infinity"):
        getattr(pg.linalg, name)([[1.0, 0.0], [0.0, bad]])


def test_complex_matrices_have_numpys_inverses_determinants_and_factors():
    a = RNG.normal(size=(2, 3, 6)).view("complex128")
    definite = a @ a.conj().mT
    np.testing.assert_allclose(pg.linalg.inv(a, True), np.linalg.inv(a.conj().mT))
    np.testing.assert_allclose(pg.linalg.det(a), np.linalg.det(a))
    np.testing.assert_allclose(pg.linalg.logdet(definite), np.log(np.linalg.det(definite)))
    np.testing.assert_allclose(pg.linalg.cholesky(definite), np.linalg.cholesky(definite))

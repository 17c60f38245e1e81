import numpy as np
import pytest

import plugrad as pg


@pytest.mark.parametrize("ord", ["euclidean", 1, 3, np.inf])
def test_a_norm_of_zero_has_a_gradient_of_zero(ord):
    x = pg.Variable([[0.0, 0.0], [0.0, -2.0]])
    with pg.GradientTape() as tape:
        norms = pg.norm(x, ord, axis=1)
    np.testing.assert_allclose(norms, [0, 2], 1e-6)
    np.testing.assert_allclose(tape.gradient(norms, x), [[0, 0], [0, -1]], 1e-6)
    assert np.isnan(pg.norm([np.nan, 0.0], ord))


def test_einsum_says_when_the_equation_is_missing():
    with pytest.raises(pg.errors.ArgumentTypeError, match="equation is missing"):
        pg.einsum(pg.ones(2), pg.ones(2))


def test_the_spectral_norm_of_a_zero_or_an_empty_matrix_is_zero():
    assert not np.any(pg.grad(lambda x: pg.norm(x, 2, (0, 1)))(np.zeros((2, 3))))
    assert pg.norm(np.zeros((0, 2, 3)), 2, (0, 2), True).numpy().tolist() == [[[0], [0]]]


def test_a_euclidean_norm_of_integers_is_refused():
    with pytest.raises(pg.errors.ArgumentTypeError, match="takes floats, not int8"):
        pg.norm(np.array([3, 4], np.int8))


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16", "uint32", "uint64"])
def test_a_product_of_integer_matrices_wraps_around(dtype):
    a = np.iinfo(dtype).max - np.arange(6, dtype=dtype).reshape(2, 3)
    exact = (a.astype(object) @ a.T.astype(object)) % 2 ** (8 * a.itemsize)
    wanted = exact.astype(f"u{a.itemsize}").view(dtype)
    for product in (pg.matmul(a, a, transpose_b=True), pg.einsum("ij,kj", a, a)):
        np.testing.assert_array_equal(product.numpy(), wanted, strict=True)


@pytest.mark.parametrize("ord", ["euclidean", 1, 2, np.inf])
@pytest.mark.parametrize("axis", [None, (0, 1), (1, 0)])
@pytest.mark.parametrize("dtype", [pg.float32, pg.complex64])
def test_the_norm_of_no_elements_is_zero(ord, axis, dtype):
    assert pg.norm(pg.zeros([2, 0], dtype), ord, axis) == 0

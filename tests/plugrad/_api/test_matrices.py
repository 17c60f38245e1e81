import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad import linalg
from support.matrices import normal

WIDE = [[1, 2, 3], [4, 5, 7]]
BAND = [[9, 8], [7, 6], [5, 4]]


def test_adjoints_cross_products_and_unit_vectors_are_numpys():
    a, b = (normal(2, 4, 3, dtype="complex128", seed=seed) for seed in (0, 1))
    assert_allclose(linalg.adjoint(a), a.conj().mT)
    assert_allclose(linalg.cross(a, b), np.cross(a, b))
    for order in (1, 2, np.inf):
        length = np.linalg.norm(a, order, -2, keepdims=True)
        for got, wanted in zip(linalg.normalize(a, order, -2), (a / length, length), strict=True):
            assert_allclose(got, wanted)


@pytest.mark.parametrize(
    ("matrix", "diagonal", "options", "wanted"),
    [
        (WIDE, [9, 8], {"k": 1}, [[1, 9, 3], [4, 5, 8]]),
        ([WIDE], [[9]], {"k": -1}, [[[1, 2, 3], [9, 5, 7]]]),
        (WIDE, BAND, {"k": (-1, 1)}, [[7, 9, 3], [5, 6, 8]]),
        (WIDE, BAND, {"k": (-1, 1), "align": "LEFT_RIGHT"}, [[7, 9, 3], [4, 6, 8]]),
        (WIDE, BAND, {"k": (0, 2)}, [[5, 7, 8], [4, 4, 6]]),
        (WIDE, BAND, {"k": (0, 2), "align": "LEFT_RIGHT"}, [[5, 7, 9], [4, 4, 6]]),
        ([[np.nan], [2.0]], [np.inf], {}, [[np.inf], [2]]),
        ([[False, False]], [True], {}, [[True, False]]),
    ],
)
def test_a_diagonal_or_a_band_is_replaced(matrix, diagonal, options, wanted):
    assert linalg.set_diag(matrix, diagonal, **options).numpy().tolist() == wanted


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.cross([1, 2], [1, 2]), "one shape"),
        (lambda: linalg.cross(WIDE, WIDE[0]), "one shape"),
        (lambda: linalg.normalize(WIDE), "not int32"),
        (lambda: linalg.set_diag([1], [1]), "matrices"),
        (lambda: linalg.set_diag(WIDE, [1]), r"shape \(2,\)"),
        (lambda: linalg.set_diag(WIDE, [1], k=3), "no diagonal"),
        (lambda: linalg.set_diag(WIDE, BAND, k=(1, -1)), "no diagonal"),
        (lambda: linalg.set_diag(WIDE, [1, 2], align="LEFT"), "align"),
    ],
)
def test_arguments_that_do_not_fit_are_refused_with_the_reason(call, message):
    with pytest.raises(pg.errors.PlugradError, match=message):
        call()

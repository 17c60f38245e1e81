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

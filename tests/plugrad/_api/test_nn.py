import numpy as np
import pytest

import plugrad as pg


def test_a_bias_goes_along_the_channels_of_either_format():
    x, bias = np.zeros((1, 2, 2)), [1.0, 2.0]
    assert pg.nn.bias_add(x, bias).numpy().tolist() == [[[1, 2], [1, 2]]]
    assert pg.nn.bias_add(x, bias, "NCW").numpy().tolist() == [[[1, 1], [2, 2]]]
    with pytest.raises(pg.errors.InvalidArgumentError, match="channels"):
        pg.nn.bias_add(x, [1.0])


def test_batch_normalization_keeps_digits_near_a_large_mean():
    y = pg.nn.batch_normalization([1e7 + 1], 1e7, 9.0, None, None, 0.0)
    np.testing.assert_allclose(y, [1 / 3], 1e-6)
    half = pg.nn.batch_normalization(pg.ones([1], pg.float16), pg.zeros([1]), 4.0, 1.0, 3.0, 0.0)
    assert (half.dtype, half.numpy().tolist()) == (pg.float16, [2.5])

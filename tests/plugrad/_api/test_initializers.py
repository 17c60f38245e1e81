import pickle

import numpy as np
import pytest

import plugrad as pg


@pytest.mark.parametrize(
    ("initializer", "mean", "deviation"),
    [
        (pg.zeros_initializer(), 0, 0),
        (pg.ones_initializer(), 1, 0),
        (pg.constant_initializer(3), 3, 0),
        (pg.random_normal_initializer(2, 0.5, seed=1), 2, 0.5),
        (pg.random_uniform_initializer(1, 4), 2.5, 0.75**0.5),
    ],
)
def test_an_initializer_fills_a_layer_and_can_be_copied(initializer, mean, deviation):
    copy = pickle.loads(pickle.dumps(initializer.from_config(initializer.get_config())))
    layer = pg.layers.Dense(60, kernel_initializer=copy)
    layer(pg.ones([1, 50]))
    kernel = layer.kernel.numpy()
    np.testing.assert_allclose([kernel.mean(), kernel.std()], [mean, deviation], atol=0.05)
    assert initializer([2], pg.float64).dtype is pg.float64


def test_several_constants_must_fill_the_shape():
    initializer = pg.constant_initializer([1, 2, 3, 4])
    assert initializer([2, 2]).numpy().tolist() == [[1, 2], [3, 4]]
    with pytest.raises(pg.errors.InvalidArgumentError, match="4 values"):
        initializer([5])

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plugrad as pg
from plugrad.layers import BatchNormalization

BATCHES = np.random.default_rng(0).normal(3, 2, (3, 4, 2, 5)).astype(np.float32)
X = BATCHES[0]


def trained(**arguments):
    layer = BatchNormalization(momentum=0.5, **arguments)
    layer(X, training=True)
    return layer


@pytest.mark.parametrize("axis", [-1, 1, 0])
@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: pg.function(f, strict=True)])
def test_training_uses_the_batch_and_moves_the_statistics_that_inference_uses(axis, wrap):
    layer = BatchNormalization(axis, 0.75, gamma_initializer="random_normal")
    call, others = wrap(layer), tuple({0, 1, 2} - {axis % 3})
    moving_mean, moving_variance = 0, 1
    for x in BATCHES:
        y, served = (call(pg.constant(x), training=training) for training in (True, False))
        mean, variance = x.mean(others, keepdims=True), x.var(others, keepdims=True)
        moving_mean += (mean - moving_mean) / 4
        moving_variance += (variance - moving_variance) / 4
        gamma = layer.gamma.numpy().reshape(mean.shape)
        assert_allclose(y, (x - mean) / np.sqrt(variance + 1e-3) * gamma, atol=1e-6)
        wanted = (x - moving_mean) / np.sqrt(moving_variance + 1e-3) * gamma
        assert_allclose(served, wanted, atol=1e-6)


def test_variables_are_in_keras_s_order_and_only_two_are_trained():
    names = ["gamma:0", "beta:0", "moving_mean:0", "moving_variance:0"]
    assert [v.name for v in trained().variables] == names
    assert [v.name for v in trained().trainable_variables] == names[:2]
    assert [v.name for v in trained(center=False, scale=False).variables] == names[2:]


def test_a_frozen_layer_trains_as_it_serves_also_in_a_traced_function():
    layer = trained()
    step = pg.function(lambda x: layer(x, training=True))
    for _ in range(2):
        step(X)
    layer.trainable, before = False, layer.get_weights()
    assert_array_equal(step(X), layer(X))
    assert_array_equal(layer.get_weights(), before)


def test_an_empty_batch_leaves_the_statistics_alone():
    layer = trained()
    before = layer.get_weights()
    assert layer(X[:0], training=True).shape == (0, 2, 5)
    assert_array_equal(layer.get_weights(), before)


@pytest.mark.parametrize("dtype", [pg.float16, pg.bfloat16], ids=str)
def test_half_precision_keeps_its_statistics_in_float32(dtype):
    layer = BatchNormalization(momentum=0, dtype=dtype)
    x = [[-512.0], [512.0]]
    for training in (True, False):
        y = layer(x, training=training)
        assert (y.dtype, y.numpy().tolist()) == (dtype, [[-1], [1]])
    assert layer.moving_variance.numpy().tolist() == [512**2]


def test_gradients_pass_through_the_batch_s_statistics():
    layer = BatchNormalization(dtype=pg.float64)
    pg.testing.check_gradients(lambda x: layer(x, training=True), X[:2])


@pytest.mark.parametrize("wrap", [lambda f: f, pg.function])
def test_recomputing_moves_the_statistics_once(wrap):
    layer = BatchNormalization(momentum=0.5)
    layer.build(X.shape)
    block = pg.recompute_grad(lambda x: pg.sin(layer(x, training=True)))
    wanted = trained()
    found = wrap(pg.grad(lambda x: pg.reduce_sum(block(x))))(pg.constant(X))
    assert_allclose(layer.get_weights(), wanted.get_weights(), 1e-6)
    plain = pg.grad(lambda x: pg.reduce_sum(pg.sin(wanted(x, training=True))))
    assert_allclose(found, plain(pg.constant(X)), atol=1e-6)


def test_checkpoints_pickles_and_copies_hold_the_statistics(tmp_path):
    layer, restored = trained(), BatchNormalization(momentum=0.5)
    pg.train.Checkpoint(layer=layer).write(tmp_path / "state")
    pg.train.Checkpoint(layer=restored).read(tmp_path / "state")
    others = [restored, pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)]
    layer(BATCHES[1], training=True)
    for other in others:
        other(BATCHES[1], training=True)
        assert_array_equal(other(X), layer(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BatchNormalization(momentum=1.5), "momentum"),
        (lambda: BatchNormalization(epsilon="small"), "epsilon"),
        (lambda: BatchNormalization(axis=[1, 2]), "axis must be an integer"),
        (lambda: BatchNormalization(dtype=pg.int32), "floats"),
        (lambda: BatchNormalization(synchronized=True), "synchronized"),
        (lambda: BatchNormalization(gamma_regularizer="l2"), "regularizers"),
        (lambda: BatchNormalization().build((4, None)), "size of axis -1"),
        (lambda: trained()(X[..., :1]), "built for 5 channels"),
    ],
)
def test_wrong_arguments_are_refused(call, message):
    with pytest.raises(pg.errors.PlugradError, match=message):
        call()

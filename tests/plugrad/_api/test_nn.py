import numpy as np
import pytest
from scipy import special

import plugrad as pg
from support.toy_device import Toy
from support.transforms import assert_transforms_agree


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


COUNTS = np.array([0, 0.5, 1, 2, 30])
STIRLING = [0, 0, 0, *(n * np.log(n) - n + np.log(2 * np.pi * n) / 2 for n in COUNTS[3:])]
LABELS = np.array([0, 0.25, 1, 0.5, 1])
CASES = {
    "relu6": (pg.nn.relu6, lambda x: np.clip(x, 0, 6)),
    "selu": (
        pg.nn.selu,
        lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    ),
    "l2_loss": (pg.nn.l2_loss, lambda x: x @ x / 2),
    "log_poisson_loss": (
        lambda x: pg.nn.log_poisson_loss(COUNTS, x),
        lambda x: np.exp(x) - COUNTS * x,
    ),
    "log_poisson_loss full": (
        lambda x: pg.nn.log_poisson_loss(COUNTS, x, compute_full_loss=True),
        lambda x: np.exp(x) - COUNTS * x + STIRLING,
    ),
    "weighted_cross_entropy_with_logits": (
        lambda x: pg.nn.weighted_cross_entropy_with_logits(LABELS, x, 0.3),
        lambda x: -0.3 * LABELS * special.log_expit(x) - (1 - LABELS) * special.log_expit(-x),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_function_matches_numpy_under_each_transform(name, register):
    register(Toy())
    (function, reference), x = CASES[name], np.array([-3, -1e-9, 0.4, 7, 2.5])
    np.testing.assert_allclose(function(x), reference(x), 1e-13)
    assert function(x.astype(np.float16)).dtype is pg.float16
    assert_transforms_agree(function, x)


def slopes(function, values):
    return pg.grad(lambda x: pg.reduce_sum(function(x)))(pg.constant(values)).numpy().tolist()


def test_the_gradients_at_kinks_are_tensorflows():
    assert slopes(pg.nn.relu6, [0.0, 3.0, 6.0]) == [0, 1, 0]
    assert slopes(pg.nn.selu, [0.0, 1e30, -np.inf]) == pytest.approx([1.050701, 1.050701, 0])
    assert np.isnan(pg.nn.relu6(np.nan))


def test_the_weighted_cross_entropy_keeps_its_digits_at_large_logits():
    def loss(x):
        return pg.nn.weighted_cross_entropy_with_logits([1, 0, 1, 1, 0, 1], x, 3)

    logits, tiny = [50, -50, -1e30, np.inf, -np.inf, 0], np.exp(-50)
    np.testing.assert_allclose(loss(logits), [3 * tiny, tiny, 3e30, 0, 0, 3 * np.log(2)], 1e-6)
    np.testing.assert_allclose(slopes(loss, logits), [-3 * tiny, tiny, -3, 0, 0, -1.5], 1e-6)


def test_the_full_poisson_loss_does_not_cancel_at_large_counts_or_fail_at_none():
    loss = pg.nn.log_poisson_loss([1e6, 0], [float(np.log(1e6)), -np.inf], True)
    np.testing.assert_allclose(loss, [np.log(2e6 * np.pi) / 2, 0], 1e-5)
    assert slopes(lambda n: pg.nn.log_poisson_loss(n, [2.0], True), [0.0]) == [-2]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "uint32", "uint64"])
def test_sparse_labels_may_be_any_integers(dtype):
    logits = np.array([[1.0, 3.0]])
    loss = pg.nn.sparse_softmax_cross_entropy_with_logits(np.ones(1, dtype), logits)
    np.testing.assert_allclose(loss, -special.log_softmax(logits, 1)[:, 1])

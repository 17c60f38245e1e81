"""The places where CuPy's results differ from NumPy's, and the checks that do not wait."""

import numpy as np
import pytest

import plugrad as pg
from support.cupy_stand_in import calls, raw, state

pytestmark = pytest.mark.usefixtures("cupy")
NAN, INF = np.nan, np.inf


def on_gpu(value, dtype=None):
    with pg.device("cuda:1"):
        return pg.constant(value, dtype)


CALLS = {
    "floor division": (lambda x, y: x // y, [1.0, -1.0, 7.0, INF], [0.1, INF, 0.0, 2.0]),
    "remainder": (lambda x, y: x % y, [1e20, 1.0, -1.0, -0.0], [3.0, INF, 0.1, 2.0]),
    "integer division": (lambda x, y: x // y + x % y, [-7, 7, -(2**31)], [2, -2, -1]),
    "first of several NaNs": (lambda x: pg.argmax(x, 1), [[1, NAN, 9, NAN], [-INF] * 4]),
    "first of equals": (lambda x: pg.argmin(x, 0), [[True, False], [False, False]]),
    "negative zero": (lambda x: 1 / x, -0.0),
    "no axes": (lambda x: pg.reduce_max(x, []) + pg.reduce_sum(x, []), [1.0, NAN]),
    "mean of nothing": (lambda x: pg.reduce_mean(x, 0), np.zeros((0, 2), "float16")),
    "max of nothing": (lambda x: pg.reduce_max(x, 0), np.zeros((0, 2), pg.bfloat16.dtype)),
    "mask of nothing": (lambda x, mask: x[mask], np.zeros((2, 0)), [True, False]),
    "bytes wrap": (
        lambda x, i: pg.raw_ops.ScatterAddRows(x, i, rows=2),
        np.array([200, 100, 1], "uint8"),
        [0, 0, 1],
    ),
    "long scatter": (
        lambda x, i: pg.raw_ops.ScatterAddRows(x, i, rows=1),
        np.array([1] * 5000 + [2**24], "float32"),
        [0] * 5001,
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_results_are_the_cpus(name):
    function, *values = CALLS[name]
    expected, result = function(*map(pg.constant, values)), function(*map(on_gpu, values))
    assert result.device == "cuda:1"
    np.testing.assert_array_equal(np.asarray(result), np.asarray(expected), strict=True)


FAULTS = {
    "high index": (pg.gather, [1.0, 2.0], [0, 2, 7]),
    "negative index": (pg.gather, [1.0, 2.0], np.array([1, -(2**40), 0])),
    "index into nothing": (pg.raw_ops.Gather, np.zeros((0, 2)), [0]),
    "scatter": (lambda x, i: pg.math.unsorted_segment_sum(x, i, 2), [1.0, 2.0], [0, 2]),
    "division": (lambda x, y: x // y, [1, 2], [1, 0]),
    "remainder": (lambda x, y: x % y, np.ones(2, "uint8"), np.zeros((), "uint8")),
    "power": (lambda x, y: x**y, [2, 2], [1, -1]),
}
READS = {
    "numpy": lambda tensor: tensor.numpy(),
    "synchronize": lambda tensor: pg.synchronize(),
    "copy": lambda tensor: tensor.to("cuda:0"),
    "dlpack": lambda tensor: tensor.__dlpack__(),
    "interface": lambda tensor: tensor.__cuda_array_interface__,
}


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("name", FAULTS)
def test_a_bad_value_raises_the_cpus_error_once_at_the_next_read(name, read):
    function, *values = FAULTS[name]
    with pytest.raises(pg.errors.InvalidArgumentError) as expected:
        function(*map(pg.constant, values))
    waits = state.waits
    result = function(*map(on_gpu, values))
    assert state.waits == waits
    with pytest.raises(expected.type) as caught:
        READS[read](result)
    # Only an error that is raised at once can start with the function that was called.
    assert str(caught.value) == str(expected.value).removeprefix("unsorted_segment_sum, in ")
    assert pg.gather(on_gpu([1.0, 2.0]), [1]).numpy().tolist() == [2]


def test_the_first_fault_is_the_one_raised_and_other_gpus_go_on():
    pg.gather(on_gpu([1.0, 2.0]), [2])
    last = pg.gather(on_gpu([1.0, 2.0, 3.0]), [-9])
    assert pg.constant(1.0).to("cuda:0").numpy() == 1
    with pytest.raises(IndexError, match=r"index 2 is not in the range \[0, 2\)"):
        last.numpy()


def test_a_long_sum_down_columns_loses_no_small_terms():
    total = pg.reduce_sum(on_gpu([[2**24] * 2] + [[1, 1]] * 5000, "float32"), 0)
    np.testing.assert_allclose(total.numpy(), 2**24 + 5000, rtol=4 * 2**-23)


def test_training_steps_never_wait_and_match_the_cpu():
    def train(device):
        rng = np.random.default_rng(0)
        with pg.device(device):
            weights = [pg.Variable(rng.random(shape, "float32")) for shape in [(7, 4), (4, 3)]]
            optimizer, waits = pg.optimizers.Adam(0.1), state.waits
            for _ in range(3):
                tokens = rng.integers(0, 7, 16)
                with pg.GradientTape() as tape:
                    logits = pg.tanh(pg.gather(weights[0], tokens)) @ weights[1]
                    losses = pg.nn.sparse_softmax_cross_entropy_with_logits(tokens % 3, logits)
                    loss = pg.reduce_mean(losses)
                optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        assert state.waits == waits
        return weights[0].numpy()

    np.testing.assert_allclose(train("cuda:1"), train("cpu"), rtol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_bias_gradient_is_shared_among_many_blocks(cupy, monkeypatch, dtype):
    monkeypatch.setattr(cupy, "RawKernel", raw.CountedKernel)
    monkeypatch.delattr(cupy, "sum")
    x = on_gpu(np.ones((64, 16, 16, 32), dtype))
    with calls() as made:
        pg.reduce_sum(x, [0, 1, 2])
    assert max(grid[0] for kind, grid in made if kind == "launch" and grid) >= 32

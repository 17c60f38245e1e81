import operator

import keras
import numpy as np
import pytest
import scipy.sparse
from keras import layers, ops

import plugrad as pg

eager_and_traced = pytest.mark.parametrize(
    "wrap", [lambda f: f, pg.function(strict=True, jit_compile=False)], ids=["eager", "traced"]
)


@pytest.mark.parametrize(
    ("apply", "slope"),
    [(operator.mul, 3), (operator.sub, -1), (operator.truediv, -0.75), (operator.pow, 9.8875)],
)
@pytest.mark.parametrize(("dtype", "result"), [("int32", "float16"), ("float32", "float32")])
def test_a_tensor_and_a_variable_promote_and_keep_the_gradient(apply, slope, dtype, result):
    weight = keras.Variable(2.0, dtype="float16")
    with pg.GradientTape() as tape:
        y = apply(pg.constant(3, dtype), weight)
    assert y.dtype == result
    assert float(tape.gradient(y, weight)) == pytest.approx(slope, rel=2e-3)


def test_a_variable_that_is_unfrozen_gets_a_gradient():
    weight = keras.Variable(2.0, trainable=False)
    weight.trainable = True
    with pg.GradientTape() as tape:
        y = weight * weight
    assert tape.gradient(y, weight) == 4


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.ones(2), "float32"),
        (np.ones(2, np.int64), "int32"),
        ([1, 2.5], "float32"),
        ([2**40], "int64"),
        ([[pg.constant(1, "int8"), 2]], "int8"),
        (pg.ones([2], "float64"), "float64"),
    ],
)
def test_values_from_outside_are_narrowed_unless_that_changes_integers(value, dtype):
    tensor = ops.convert_to_tensor(value)
    assert tensor.dtype == dtype
    np.testing.assert_array_equal(tensor, np.array(value))


@pytest.mark.parametrize(
    ("kind", "use"),
    [
        ("sparse", lambda: ops.convert_to_tensor([1], sparse=True)),
        ("sparse", lambda: ops.abs(scipy.sparse.eye_array(2))),
        ("ragged", lambda: ops.convert_to_tensor([[1], []], ragged=True)),
        ("string", lambda: ops.convert_to_tensor(np.array(["a"], object))),
        ("string", lambda: ops.cast([1], "string")),
    ],
)
def test_what_plugrad_lacks_is_named(kind, use):
    with pytest.raises(NotImplementedError, match=f"no {kind} tensors"):
        use()


@eager_and_traced
def test_loops_and_branches_follow_the_data_and_differentiate(wrap):
    @wrap
    def run(x, n):
        def f(x):
            power = ops.fori_loop(0, n, lambda i, y: y * x, 1.0)
            total, sums = ops.scan(lambda c, row: (c + row * x, c), 0.0, ops.arange(3.0))
            chosen = ops.switch(n - 3, [ops.negative, ops.square], x)
            return power + total + sums[2] + ops.cond(n > 2, lambda: chosen, lambda: 2 * x)

        return f(x), ops.grad(f)(x)

    for n, wanted in {2: (4 + 8 + 4, 4 + 4 + 2), 3: (8 + 8 - 2, 12 + 4 - 1), 5: (44, 88)}.items():
        assert tuple(map(float, run(pg.constant(2.0), pg.constant(n)))) == wanted


@eager_and_traced
def test_a_block_moves_with_its_start(wrap):
    x = np.arange(24, dtype="float32").reshape(2, 4, 3)

    @wrap
    def run(i):
        return ops.slice_update(x, [0, i, 0], -ops.slice(x, [0, i, 0], [2, 2, 3]))

    for i in (0, 2):
        wanted = x.copy()
        wanted[:, i : i + 2] *= -1
        np.testing.assert_array_equal(run(pg.constant(i)), wanted)
    with pytest.raises(pg.errors.InvalidArgumentError):
        run(pg.constant(3))


@pytest.mark.parametrize("reduction", ["add", "max", "min", "mul"])
def test_a_scatter_combines_repeated_and_negative_indices(reduction):
    x, updates = np.arange(6, dtype="float32").reshape(3, 2), np.float32([[2, 9], [3, 1], [5, 4]])
    found = ops.scatter_update(x, [[2], [0], [-1]], updates, reduction)
    ufuncs = {"add": np.add, "max": np.maximum, "min": np.minimum, "mul": np.multiply}
    ufuncs[reduction].at(x, [2, 0, -1], updates)
    np.testing.assert_array_equal(found, x)


@pytest.mark.parametrize("length", [0, 1, 5])
def test_an_associative_scan_keeps_the_order_of_its_operands(length):
    x = np.random.default_rng(0).normal(size=(length, 2, 2)).astype("float32")
    wanted = [np.linalg.multi_dot([np.eye(2), *x[: i + 1]]) for i in range(length)]
    found = ops.associative_scan(ops.matmul, x)
    np.testing.assert_allclose(found, np.reshape(wanted, x.shape), atol=1e-5)


@eager_and_traced
def test_a_recomputed_block_has_the_same_dtypes_and_dropout(wrap):
    def gradients(mode):
        keras.utils.set_random_seed(0)
        policy = {"dtype": "mixed_bfloat16"}
        with keras.RematScope(mode):
            parts = [layers.Dense(8, "tanh", **policy), layers.Dropout(0.5, **policy)]
            block = keras.Sequential([keras.Input([3]), *parts])

        @wrap
        def run(x):
            with pg.GradientTape() as tape:
                y = block(x, training=True)
            return tape.gradient(y, block.trainable_weights[0])

        return [run(pg.ones([4, 3])) for _ in range(2)]

    np.testing.assert_array_equal(gradients("full"), gradients(None))


def test_a_custom_gradient_takes_variables_and_either_signature():
    weight = keras.Variable(3.0)
    for backward in (lambda g: 7 * g, lambda *args, upstream: (args[0] + 4) * upstream):
        with pg.GradientTape() as tape:
            y = ops.custom_gradient(lambda x, backward=backward: (x * x, backward))(weight)
        assert (y, tape.gradient(y, weight)) == (9, 7)


def test_a_custom_gradient_follows_the_parameters_of_a_method():
    class Scaler:
        @ops.custom_gradient
        def scale(self, x, y, label=None):
            return x + y, lambda g: (2 * g, 3 * g, None)

    x, y = keras.Variable(1.0), keras.Variable(1.0)
    with pg.GradientTape(persistent=True) as tape:
        results = Scaler().scale(x, y, "text"), Scaler().scale(y=y, x=x, label="text")
    assert [tape.gradient(each, [x, y]) for each in results] == [[2, 3]] * 2


@eager_and_traced
def test_a_seed_generator_draws_afresh_and_repeats_from_its_seed(wrap):
    def draws():
        seed, random = keras.random.SeedGenerator(1), keras.random

        @wrap
        def run():
            return ops.stack(
                [
                    random.dropout(ops.ones([4000]), 0.25, seed=seed),
                    random.beta([4000], 1.0, 3.0, seed=seed),
                    random.binomial([4000], 10, 0.3, seed=seed),
                    random.randint([4000], 1, 4, seed=seed),
                    random.shuffle(ops.arange(4000), seed=seed),
                ]
            )

        return np.array([run(), run()])

    first, second = found = draws()
    np.testing.assert_allclose(second.mean(1), [1, 0.25, 3, 2, 1999.5], rtol=0.05)
    assert (first != second).any(1).all()
    np.testing.assert_array_equal(found, draws())


@pytest.mark.parametrize("reads", [False, True])
def test_a_layers_open_sizes_are_found_even_if_it_reads_values(reads):
    class Pairs(layers.Layer):
        def call(self, x):
            return (-x if reads and ops.sum(x) > 0 else x)[:, ::2, :3] > 0

    y = Pairs()(keras.Input([None, 64]))
    assert (y.shape, y.dtype) == ((None, None, 3), "bool")


def test_a_python_integer_never_wraps_to_fit_a_tensor():
    with pytest.raises(ValueError, match="-1 does not fit in uint8"):
        ops.maximum(ops.ones(2, "uint8"), -1)


def test_colors_keep_their_scale_through_hsv():
    pixels = np.float32([[[255, 51, 0]]])
    np.testing.assert_allclose(ops.image.hsv_to_rgb(ops.image.rgb_to_hsv(pixels)), pixels, 1e-5)

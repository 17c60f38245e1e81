"""Branches, loops, their gradients, and state."""

import numpy as np
import pytest

import plugrad as pg

COUNT = pg.TensorSpec([], pg.int32)
W = pg.Variable(np.random.default_rng(0).normal(0, 0.5, (3, 3)).astype("f4"), name="w")


def with_gradients(function):
    def step(x, *rest):
        with pg.GradientTape() as tape:
            tape.watch(x)
            y = function(x, *rest)
            loss = pg.reduce_mean(pg.sin(y))
        return y, tape.gradient(loss, [x, W], unconnected_gradients="zero")

    return step


def repeated(x, n):
    return pg.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, pg.tanh(y @ W + x)), [0, x])[1]


def written(x, n):
    def body(i, y, rows):
        return i + 1, pg.tanh(y @ W), rows.write(i, y)

    rows = pg.TensorArray(pg.float32, 4).write(3, x)
    return pg.while_loop(lambda i, *_: i < n, body, [0, x, rows], maximum_iterations=3)[2].stack()


def nested(x, n):
    return pg.map_fn(lambda row: pg.cond(n > 1, lambda: repeated(row[None], n)[0], lambda: row), x)


FLOWS = {
    "If": lambda x, n: pg.switch_case(n, [lambda: x @ W, lambda: pg.exp(x)], lambda: x * len(x)),
    "Loop": repeated,
    "Loop with an array": written,
    "Scan": lambda x, n: pg.scan(
        lambda h, row: pg.tanh(h @ W + row), x, pg.zeros([2, 3]), reverse=True
    ),
    "Scan around If and Loop": nested,
}


@pytest.mark.filterwarnings("ignore:.*a while_loop may never end")
@pytest.mark.parametrize("name", FLOWS)
def test_control_flow_and_its_gradient_run_in_onnxruntime(name, exported):
    is_dynamic = name in ("Loop", "Scan")
    model = exported(with_gradients(FLOWS[name]), [None if is_dynamic else 4, 3], COUNT)
    assert name.split()[0] in model.op_types
    for batch, count in [(1, 1), (5, 0), (19, 4), (2, -1)]:
        model.check((batch if is_dynamic else 4, 3), np.int32(count))


def test_a_loop_differentiates_twice(exported):
    exported(
        with_gradients(lambda x, n: with_gradients(repeated)(x, n)[1][0]), [2, 3], COUNT
    ).check((2, 3), np.int32(3))


def test_a_model_that_cannot_be_checked_at_some_size_says_so(exported):
    with pytest.warns(pg.errors.PlugradWarning, match=r"x\[1, 3\].*could not be checked"):
        exported(lambda x, n: repeated(x if len(x) > 1 else -x, n), [None, 3], COUNT)


def test_errors_in_plugrad_are_errors_in_the_model(exported):
    def function(x, n):
        pg.cond(n > 5, lambda: pg.debugging.assert_less(n, 9), lambda: None)
        return pg.gather(x, n), 12 // (n - 2)

    model = exported(function, [10], COUNT)
    model.check((10,), np.int32(7))
    for n, op in [(9, "Assert"), (-1, "Gather"), (2, "FloorDiv")]:
        with pytest.raises(Exception, match=f"Name:'{op}"):
            model(np.ones(10, "f4"), np.array(n, "i4"))


def test_a_training_step_gives_new_values_that_can_be_fed_back(exported):
    layer, optimizer = pg.layers.Dense(2), pg.optimizers.Adam(0.1)

    def step(x, labels):
        with pg.GradientTape() as tape:
            loss = pg.reduce_mean(pg.nn.sparse_softmax_cross_entropy_with_logits(labels, layer(x)))
        optimizer.apply_gradients(
            zip(tape.gradient(loss, layer.variables), layer.variables, strict=True)
        )
        return {"loss": loss}

    model, state = exported(step, [None, 3], pg.TensorSpec([None], pg.int32)), {}
    assert int(optimizer.iterations) == 0
    names, rng = (
        [y.name.removeprefix("new_") for y in model.session.get_outputs()],
        np.random.default_rng(0),
    )
    for batch in (1, 7, 20, 3):
        x, labels = (
            rng.normal(size=(batch, 3)).astype("f4"),
            rng.integers(2, size=batch, dtype="i4"),
        )
        state = dict(zip(names, model(x, labels, **state), strict=True))
        np.testing.assert_allclose(state.pop("loss"), step(x, labels)["loss"], 1e-4)


def test_dropout_draws_afresh_and_its_gradient_has_the_same_mask(exported):
    def function(x):
        with pg.GradientTape() as tape:
            tape.watch(x)
            y = pg.recompute_grad(lambda x: pg.nn.dropout(x, 0.5))(x)
        return y, tape.gradient(y, x), pg.nn.dropout(x, 0.5)

    model, ones = exported(function, [None]), np.ones(1000, "f4")
    y, gradient, other = model(ones)
    assert set(y) == {0, 2} and 0.8 < y.mean() < 1.2 and (y == gradient).all()
    assert (y != other).any() and (y != model(ones)[0]).any()
    with pytest.raises(pg.errors.UnimplementedError, match="a draw in a branch or loop"):
        exported(lambda x: pg.map_fn(lambda row: pg.nn.dropout(row, 0.5), x), [2, 3])

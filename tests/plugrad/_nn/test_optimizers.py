import numpy as np
import pytest

import plugrad as pg
from plugrad.optimizers import SGD, Adam

GRADIENTS = [np.array([1.0, -2.0]), np.array([0.5, 0.0]), np.array([-0.1, 4.0])]


def run(optimizer, dtype=pg.float64):
    v = pg.Variable([1.0, 1.0], dtype=dtype)
    for gradient in GRADIENTS:
        optimizer.apply_gradients([(gradient, v)])
    assert optimizer.iterations == 3
    return v.numpy()


@pytest.mark.parametrize(("momentum", "nesterov"), [(0, False), (0.9, False), (0.9, True)])
def test_sgd_follows_its_update_rule(momentum, nesterov):
    x, velocity = np.ones(2), 0
    for g in GRADIENTS:
        velocity = momentum * velocity - 0.25 * g
        x = x + (momentum * velocity - 0.25 * g if nesterov else velocity)
    np.testing.assert_allclose(run(SGD(0.25, momentum, nesterov)), x)


@pytest.mark.parametrize("amsgrad", [False, True])
def test_adam_follows_its_update_rule(amsgrad):
    x, m, v, top = np.ones(2), 0, 0, 0
    for t, g in enumerate(GRADIENTS, 1):
        m, v = 0.9 * m + 0.1 * g, 0.5 * v + 0.5 * g * g
        top = np.maximum(top, v) if amsgrad else v
        x = x * (1 - 0.025) - 0.25 * np.sqrt(1 - 0.5**t) / (1 - 0.9**t) * m / (np.sqrt(top) + 1e-7)
    for dtype, tolerance in ((pg.float64, 1e-12), (pg.float16, 1e-2)):
        optimizer = Adam(0.25, beta_2=0.5, amsgrad=amsgrad, weight_decay=0.1)
        np.testing.assert_allclose(run(optimizer, dtype), x, tolerance)


def test_clipping_and_schedules():
    np.testing.assert_allclose(run(SGD(1, clipvalue=0.5)), [0.1, 1])
    np.testing.assert_allclose(run(SGD(lambda step: pg.cast(step, pg.float32))), [0.7, -7])


@pytest.mark.parametrize("wrong", [pg.ones(3), pg.ones(2, pg.float64)])
def test_one_wrong_gradient_changes_nothing(wrong):
    a, b, optimizer = pg.Variable([1.0, 1.0]), pg.Variable([1.0, 1.0], name="b"), Adam()
    with pytest.raises(pg.errors.PlugradError, match="b:0"):
        optimizer.apply_gradients([(pg.ones(2), a), (wrong, b)])
    assert a.numpy().tolist() == [1, 1] and optimizer.iterations == 0


def test_missing_gradients_warn_and_point_to_explain():
    a, b = pg.Variable(1.0), pg.Variable(1.0, name="b")
    with pytest.warns(UserWarning, match=r"b:0.*explain"):
        SGD(1).apply_gradients([(1.0, a), (None, b)])
    assert (a, b) == (0, 1)
    with pytest.raises(ValueError, match="no gradient for any"):
        SGD().apply_gradients([(None, a)])


def test_adamw_decays_all_but_the_variables_that_are_spared():
    variables = [pg.Variable(1.0, name=name) for name in ("kernel", "dense_bias", "listed")]
    optimizer = pg.optimizers.AdamW(0.5, 0.5)
    optimizer.exclude_from_weight_decay(variables[2:], ["bias"])
    optimizer.apply([0.0] * 3, variables)
    assert variables == [0.75, 1, 1]
    with pytest.raises(pg.errors.FailedPreconditionError, match="before the first step"):
        optimizer.exclude_from_weight_decay(variables)
    np.testing.assert_array_equal(run(pg.optimizers.AdamW()), run(Adam(weight_decay=0.004)))


def test_a_schedule_may_take_no_argument_and_apply_may_use_the_built_variables():
    v, optimizer = pg.Variable(1.0), SGD(lambda: 0.25)
    optimizer.build([v])
    optimizer.apply([2.0])
    assert v == 0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SGD(-0.1), "0 or more"),
        (lambda: SGD().apply_gradients(None), "pairs"),
        (lambda: SGD().apply([1.0], []), "1 gradients for 0"),
        (lambda: SGD().exclude_from_weight_decay(var_names="bias"), "list"),
        (lambda: SGD().exclude_from_weight_decay(var_names=["("]), "no pattern"),
    ],
)
def test_an_optimizer_refuses_wrong_arguments(call, message):
    with pytest.raises(pg.errors.PlugradError, match=message):
        call()


def test_apply_keeps_the_order_of_build_after_a_checkpoint_is_read(tmp_path):
    def made():
        variables = {"a": pg.Variable(1.0), "b": pg.Variable(1.0)}
        optimizer = SGD(1.0, momentum=0.5)
        return variables, optimizer, pg.train.Checkpoint(optimizer=optimizer, **variables)

    variables, optimizer, checkpoint = made()
    optimizer.build(variables.values())
    checkpoint.write(tmp_path / "state")
    variables, optimizer, checkpoint = made()
    checkpoint.read(tmp_path / "state")
    optimizer.build([variables["b"], variables["a"]])
    optimizer.apply([1.0, 0.0])
    assert variables == {"a": 1, "b": 0}


def test_momentum_and_amsgrad_may_be_switched_on_after_the_first_step():
    v, w, sgd, adam = pg.Variable(0.0), pg.Variable(0.0), SGD(1.0), Adam()
    for _ in range(3):
        sgd.apply_gradients([(1.0, v)])
        adam.apply_gradients([(1.0, w)])
        sgd.momentum, adam.amsgrad = 0.5, True
    assert v == -3.5
    np.testing.assert_allclose(w, -0.003, 1e-4)


def test_a_variable_that_serves_as_a_gradient_is_read_before_the_step():
    u, v = pg.Variable(5.0), pg.Variable(1.0)
    SGD(1.0).apply_gradients([(u, u), (u, v)])
    assert (u, v) == (0, -4)


def test_a_variable_is_no_beta_since_its_changes_would_go_unseen():
    with pytest.raises(TypeError, match=r"set optimizer\.beta_1"):
        Adam(beta_1=pg.Variable(0.9))


@pytest.mark.parametrize(("make", "op"), [(SGD, "SgdUpdate"), (Adam, "AdamUpdate")])
def test_a_kernel_takes_over_the_whole_update_of_a_variable(make, op):
    @pg.extend.kernel(op)
    def doubling(variable, gradient, *rest, **attrs):
        return [variable * 2, *(each for each in rest if each.shape)]

    assert run(make()).tolist() == [8, 8]


@pytest.mark.parametrize(
    "make",
    [
        lambda: SGD(0.1, 0.9, nesterov=True, clipvalue=1.0),
        lambda: SGD(0.1, global_clipnorm=1.0),
        lambda: Adam(0.1, amsgrad=True, clipnorm=1.0, weight_decay=0.1),
    ],
)
def test_a_complex_variable_trains_as_its_parts_do_also_traced_and_resumed(make, tmp_path):
    z, parts = pg.Variable(np.array([1 + 2j])), pg.Variable(np.array([1.0, 2.0]))
    first, second = make(), make()
    for gradient in GRADIENTS:
        second.apply([gradient], [parts])
        pg.function(first.apply, strict=True)([pg.constant(gradient.view("c16"))], [z])
        pg.train.Checkpoint(z=z, optimizer=first).write(tmp_path / "step.safetensors")
        pg.train.Checkpoint(z=z, optimizer=(first := make())).read(tmp_path / "step.safetensors")
    np.testing.assert_allclose(z.numpy().view("f8"), parts.numpy(), rtol=1e-12)


@pytest.mark.parametrize("name", ["clipnorm", "clipvalue", "global_clipnorm"])
def test_a_limit_of_nan_is_refused(name):
    with pytest.raises(pg.errors.InvalidArgumentError, match="above 0"):
        SGD(**{name: np.nan})

"""The situations of TensorFlow's introduction to gradients, with the values that they must give."""

import numpy as np
import pytest

import plugrad as pg


def test_a_square_has_twice_its_argument_for_a_slope():
    x = pg.Variable(3.0)
    with pg.GradientTape() as tape:
        y = x**2
    assert tape.gradient(y, x) == 6


def test_gradients_come_nested_like_their_sources():
    w, b = pg.Variable(np.arange(6, dtype="float32").reshape(3, 2)), pg.Variable(pg.zeros(2))
    with pg.GradientTape(persistent=True) as tape:
        loss = pg.reduce_mean(([[1.0, 2.0, 3.0]] @ w + b) ** 2)
    listed, named = tape.gradient(loss, [w, b]), tape.gradient(loss, {"w": w, "b": b})
    assert (
        listed[0].numpy().tolist() == named["w"].numpy().tolist() == [[16, 22], [32, 44], [48, 66]]
    )
    assert listed[1].numpy().tolist() == named["b"].numpy().tolist() == [16, 22]


def test_a_layer_s_variables_have_gradients():
    layer = pg.keras.layers.Dense(2, activation="relu", kernel_initializer="ones")
    with pg.GradientTape() as tape:
        loss = pg.reduce_mean(layer(pg.constant([[1.0, 2.0, 3.0]])) ** 2)
    kernel, bias = tape.gradient(loss, layer.trainable_variables)
    assert kernel.numpy().tolist() == [[6, 6], [12, 12], [18, 18]]
    assert bias.numpy().tolist() == [6, 6]


def test_only_trainable_variables_are_watched_unasked():
    trained, frozen = pg.Variable(3.0, name="trained"), pg.Variable(3.0, trainable=False)
    derived, fixed = pg.Variable(2.0) + 1.0, pg.constant(3.0)
    with pg.GradientTape() as tape:
        y = trained**2 + frozen**2 + derived**2
    first, *others = tape.gradient(y, [trained, frozen, derived, fixed])
    assert first == 6 and others == [None] * 3
    assert [each.name for each in tape.watched_variables()] == ["trained:0"]


def test_a_watched_tensor_has_a_gradient():
    x = pg.constant(3.0)
    with pg.GradientTape() as tape:
        tape.watch(x)
        y = x**2
    assert tape.gradient(y, x) == 6


def test_a_tape_can_watch_only_what_it_is_told_to():
    ignored, chosen = pg.Variable(0.0), pg.Variable(10.0)
    with pg.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(chosen)
        y = pg.reduce_sum(pg.math.sin(ignored) + pg.nn.softplus(chosen))
    found = tape.gradient(y, {"ignored": ignored, "chosen": chosen})
    assert found["ignored"] is None
    assert float(found["chosen"]) == pytest.approx(1 / (1 + np.exp(-10)))


def test_a_persistent_tape_answers_for_intermediate_values_too():
    x = pg.constant([1.0, 3.0])
    with pg.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = x * x
        z = y * y
    assert tape.gradient(z, y).numpy().tolist() == [2, 18]
    assert tape.gradient(z, x).numpy().tolist() == [4, 108]
    assert tape.gradient(y, x).numpy().tolist() == [2, 6]


def test_several_targets_and_the_elements_of_one_are_summed():
    x = pg.Variable(2.0)
    with pg.GradientTape(persistent=True) as tape:
        square, inverse, pair = x**2, 1 / x, x * [3.0, 4.0]
    assert (tape.gradient(square, x), tape.gradient(inverse, x)) == (4, -0.25)
    assert tape.gradient({"square": square, "inverse": inverse}, x) == 3.75
    assert tape.gradient(pair, x) == 7


def test_an_elementwise_function_gives_each_element_its_slope():
    x = pg.linspace(-10.0, 10.0, 201)
    with pg.GradientTape() as tape:
        tape.watch(x)
        y = pg.nn.sigmoid(x)
    wanted = 0.25 / np.cosh(np.linspace(-5, 5, 201)) ** 2
    np.testing.assert_allclose(tape.gradient(y, x), wanted, atol=2e-7)


@pytest.mark.parametrize(("x", "wanted"), [(1.0, [1, None]), (-1.0, [None, 4])])
def test_only_the_branch_that_is_taken_has_a_gradient(x, wanted):
    x, first, second = pg.constant(x), pg.Variable(2.0), pg.Variable(2.0)
    with pg.GradientTape(persistent=True) as tape:
        tape.watch(x)
        result = first if x > 0.0 else second**2
    assert tape.gradient(result, [first, second]) == wanted
    assert tape.gradient(result, x) is None


def test_a_variable_that_was_rebound_to_a_tensor_is_not_watched():
    x, slopes = pg.Variable(2.0), []
    for _ in range(2):
        with pg.GradientTape() as tape:
            y = x + 1
        slopes.append(tape.gradient(y, x))
        x = x + 1
    assert slopes == [1, None]


def test_numpy_integers_and_state_each_cut_the_path():
    x, count, state = pg.Variable([1.0, 2.0]), pg.constant(10), pg.Variable([0.0, 0.0])
    with pg.GradientTape(persistent=True) as tape:
        tape.watch(count)
        through_numpy, of_integers = pg.reduce_mean(np.mean(x**2, axis=0)), count * count
        state.assign_add(x)
        through_state = state**2
    assert tape.gradient([through_numpy, of_integers, through_state], [x, count]) == [None, None]


def test_a_missing_rule_raises():
    image, factor = pg.Variable([[[0.5, 0.0, 0.0]]]), pg.Variable(0.1)
    with pg.GradientTape() as tape:
        adjusted = pg.image.adjust_contrast(image, factor)
    with pytest.raises(LookupError, match="AdjustContrastv2"):
        tape.gradient(adjusted, [image, factor])


def test_zeros_can_stand_in_for_none():
    x, y = pg.Variable([2.0, 2.0]), pg.Variable(3.0)
    with pg.GradientTape() as tape:
        z = y**2
    zeros = tape.gradient(z, x, unconnected_gradients=pg.UnconnectedGradients.ZERO)
    assert zeros.numpy().tolist() == [0, 0]


SOURCES = {
    "variable": pg.Variable,
    "frozen": lambda value: pg.Variable(value, trainable=False),
    "tensor": pg.constant,
    "slice": lambda value: pg.Variable([value])[0],
}


@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
def test_a_target_that_is_a_source_has_the_identity_for_a_jacobian(make):
    x, other = make([[1.0, 2.0]]), pg.Variable(1.0)
    with pg.GradientTape(persistent=True) as tape:
        pass
    assert tape.gradient(x, x, unconnected_gradients="zero").numpy().tolist() == [[1, 1]]
    weighted = tape.gradient({"a": x, "b": [x]}, [x, other], [pg.constant([[2.0, 3.0]]), None])
    assert weighted[0].numpy().tolist() == [[3, 4]] and weighted[1] is None
    for vectorized in (True, False):
        found = tape.jacobian(x, [x, other], experimental_use_pfor=vectorized)
        assert found[0].numpy().reshape(2, 2).tolist() == [[1, 0], [0, 1]] and found[1] is None
    assert tape.batch_jacobian(x, x).numpy().tolist() == [[[1, 0], [0, 1]]]
    assert "is connected" in tape.explain(x, x)


def test_an_integer_has_no_gradient_even_for_itself():
    count = pg.Variable([1, 2])
    with pg.GradientTape(persistent=True) as tape:
        pass
    assert tape.gradient(count, count) is None and tape.jacobian(count, count) is None


WRAPPERS = {
    "eager": lambda f: f,
    "function": pg.function,
    "recompute_grad": pg.recompute_grad,
    "cond": lambda f: lambda: pg.cond(True, f, f),
    "vectorized_map": lambda f: lambda: pg.vectorized_map(lambda _: f(), pg.zeros(1)),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_variable_that_is_handed_through_a_transform_has_slope_one(wrap):
    v = pg.Variable(2.0)

    def slope():
        with pg.GradientTape() as tape:
            pass
        return tape.gradient(v, v)

    with pg.autodiff.ForwardAccumulator(v, 3.0) as forward, pg.GradientTape() as tape:
        result = wrap(lambda: v)()
    assert (tape.gradient(result, v), forward.jvp(result)) == (1, 3)
    inside = wrap(slope)
    assert inside() == inside() == pg.grad(lambda x: x)(v) == 1

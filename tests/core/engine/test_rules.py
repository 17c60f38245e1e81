"""The contract between the tape and a gradient rule."""

import numpy as np
import pytest

import plugrad as pg
from plugrad.extend import Spec, formula_op, numpy_op
from plugrad.testing import check_gradients


def gradients(f, *values):
    tensors = [pg.constant(value) for value in values]
    with pg.GradientTape() as tape:
        tape.watch(tensors)
        y = f(*tensors)
    return [g if g is None else g.numpy().tolist() for g in tape.gradient(y, tensors)]


def second(f, value):
    x = pg.constant(value)
    with pg.GradientTape() as outer:
        outer.watch(x)
        with pg.GradientTape() as inner:
            inner.watch(x)
            y = f(x)
        first = inner.gradient(y, x)
    return first, lambda: outer.gradient(first, x)


@pytest.fixture
def Hypot():
    return numpy_op("Hypot")(np.hypot)


def test_the_tape_undoes_an_elementwise_broadcast(Hypot):
    pg.RegisterGradient(Hypot)(lambda op, g: [g * x / op.outputs[0] for x in op.inputs])
    check_gradients(Hypot, np.array([[1.0], [2.0]]), np.array([3.0, 4.0, 5.0]))


@pytest.mark.parametrize(
    ("rule", "error", "words"),
    [
        (lambda op, g: g, ValueError, "1 gradients for 2 inputs"),
        (lambda op, g: (g, g, g), ValueError, "3 gradients for 2 inputs"),
        (lambda op, g: (g, pg.reduce_sum(g)), ValueError, r"input 1 \(y\).*shape \(\)"),
        (lambda op, g: (pg.cast(g, pg.float64), g), TypeError, "float64"),
        (lambda op, g: ("g", g), TypeError, "input 0"),
    ],
)
def test_a_wrong_result_is_refused_with_the_op_and_the_line(Hypot, rule, error, words):
    pg.RegisterGradient("Hypot")(rule)
    with pytest.raises(error, match=rf"test_rules\.py.*Hypot from 'script'.*{words}"):
        gradients(Hypot, [1.0, 2.0], [3.0, 4.0])


def test_a_rule_is_told_which_gradients_are_wanted(Hypot):
    seen = []
    pg.RegisterGradient("Hypot")(lambda op, g: seen.append(op.needs) or (g, g))
    a, b = pg.Variable(1.0), pg.Variable(1.0)
    with pg.GradientTape(persistent=True) as tape:
        y = Hypot(a, b)
    tape.gradient(y, b)
    tape.gradient(y, [a, b])
    assert seen == [(False, True), (True, True)]


def test_reading_what_was_not_declared_is_an_error_but_shapes_remain(Hypot):
    pg.RegisterGradient("Hypot", reads=["y"])(
        lambda op, g: (pg.ones_like(op.inputs[0]), op.inputs[1])
    )
    assert gradients(Hypot, 1.0, 5.0) == [1, 5]
    pg.RegisterGradient("Hypot", reads=["y"])(lambda op, g: (g * op.inputs[0], None))
    with pytest.raises(pg.errors.PluginError, match=r"read the input 'x'.*reads"):
        gradients(Hypot, 1.0, 5.0)
    pg.RegisterGradient("Hypot", reads=["typo"])(lambda op, g: (g, g))
    with pytest.raises(pg.errors.PluginError, match="typo"):
        gradients(Hypot, 1.0, 5.0)


def test_attributes_several_outputs_and_unused_outputs():
    @numpy_op(infer=lambda x, scale: [x, x, Spec(x.shape, pg.bool)])
    def Trio(x, *, scale=2.0):
        return x * scale, x * x, x > 0

    @pg.RegisterGradient("Trio")
    def _(op, scaled, squared, positive):
        assert positive is None
        return scaled * op.get_attr("scale") + squared * 2 * op.inputs[0]

    assert gradients(lambda x: Trio(x, scale=3.0)[0], 5.0) == [3]
    assert gradients(lambda x: pg.raw_ops.Trio(x=x)[:2], 5.0) == [12]


def test_a_decomposition_is_recorded_unless_there_is_a_rule_or_a_marker():
    Cube = formula_op("Cube")(lambda x: x * x * x)
    assert gradients(Cube, 2.0) == [12]
    pg.no_gradient("Cube")
    assert gradients(Cube, 2.0) == [None]
    pg.RegisterGradient("Cube")(lambda op, g: g * 7)
    assert gradients(Cube, 2.0) == [7]


def test_the_rule_is_bound_when_the_op_is_recorded():
    v = pg.Variable(0.0)
    with pg.GradientTape() as tape:
        y = pg.sin(v)
    pg.RegisterGradient("Sin")(lambda op, g: g * 5)
    assert tape.gradient(y, v) == 1
    assert gradients(pg.sin, 0.0) == [5]


def test_overrides_nest_and_apply_to_ops_recorded_in_the_block():
    def f(x):
        with pg.override_gradients({"Relu": lambda op, g: g * 10, "Round": lambda op, g: g}):
            with pg.override_gradients({"Relu": None}):
                cut = pg.nn.relu(x)
            inside = pg.nn.relu(x) + pg.round(x)
        return inside + cut + 100 * pg.nn.relu(x)

    assert gradients(f, 1.0) == [111]


def test_overriding_an_unknown_op_is_refused():
    with (
        pytest.raises(LookupError, match="Did you mean 'Relu'"),
        pg.override_gradients({"ReLu": None}),
    ):
        pass


@pytest.mark.parametrize(
    "rule",
    [
        lambda op, g: g * np.exp(op.inputs[0].numpy()),
        lambda op, g: g.numpy() * np.exp(op.inputs[0]),
        lambda op, g: g * pg.numpy_function(np.exp, [op.inputs[0]], pg.float32),
        lambda op, g: g * float(op.outputs[0]),
    ],
)
def test_a_rule_that_leaves_through_numpy_works_once_and_then_raises(rule):
    Grow = numpy_op("Grow")(np.exp)
    pg.RegisterGradient("Grow")(rule)
    first, again = second(Grow, 0.0)
    assert first == 1
    with pytest.raises(LookupError, match=r"Grow.*NumPy"):
        again()


@pytest.mark.parametrize(
    ("name", "meant"), [("relu", "Relu"), ("Add", "AddV2"), ("Sigmod", "Sigmoid")]
)
def test_registering_under_a_misspelt_name_warns(name, meant):
    with pytest.warns(UserWarning, match=f"Did you mean '{meant}'"):
        pg.no_gradient(name)


def test_a_formula_may_not_capture_a_trainable_variable():
    weight, frozen = pg.Variable(3.0, name="weight"), pg.Variable(3.0, trainable=False)
    assert formula_op("Fixed")(lambda x: x * frozen)(2.0) == 6
    with pytest.raises(pg.errors.PluginError, match=r"Captures.*'weight'.*as an input"):
        formula_op("Captures")(lambda x: x * weight)(2.0)

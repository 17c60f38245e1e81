"""Hooks, precedence, and plugins that are registered by hand."""

import numpy as np
import pytest

import plugrad as pg
from plugrad.errors import PluginError, PluginWarning
from plugrad.extend import Op, Plugin, Spec, formula_op, hookimpl, kernel, numpy_op


def slope(f, at=1.0):
    v = pg.Variable(at)
    with pg.GradientTape() as tape:
        y = f(v)
    return tape.gradient(y, v)


def supplier(what, value, **options):
    """A plugin under which `measure[what]()` gives `value`."""
    plugin = Plugin(**options)
    supply(plugin, what, value)
    return plugin


def supply(plugin, what, value):
    if what == "op":
        plugin.formula_op("Sin")(lambda x: x * 0 + value)
    elif what == "kernel":
        plugin.kernel("Sin")(lambda x: np.full_like(x, value))
    else:
        plugin.gradient("Sin")(lambda op, g: g * value)


MEASURE = {
    "op": lambda: pg.sin(0.0),
    "kernel": lambda: pg.sin(0.0),
    "gradient": lambda: slope(pg.sin),
}


@pytest.mark.parametrize("what", MEASURE)
def test_a_script_beats_a_plugin_which_beats_a_built_in(what, register):
    from plugrad_core.host.plugin import script

    original = MEASURE[what]()
    plugin = register(supplier(what, 2))
    assert MEASURE[what]() == 2
    pg.extend.plugin_manager().unregister(plugin)
    assert MEASURE[what]() == original
    supply(script, what, 3)
    supply(script, what, 4)
    register(plugin)
    assert MEASURE[what]() == 4


@pytest.mark.parametrize("what", MEASURE)
@pytest.mark.parametrize("order", [1, -1])
def test_two_plugins_clash_when_the_name_is_used_unless_one_overrides(what, order, register):
    for name, value in [("left", 2), ("right", 3)][::order]:
        register(supplier(what, value), name)
    assert slope(pg.square) == 2
    with pytest.raises(PluginError, match=r"'left' and 'right'.*'Sin'"):
        MEASURE[what]()
    register(supplier(what, 5, overrides=["Sin"]))
    assert MEASURE[what]() == 5


def test_a_replaced_op_does_not_inherit_the_old_rule(register):
    formula_op("Sin")(lambda x: x * 3)
    assert slope(pg.sin) == 3


def test_redefining_an_op_drops_its_old_kernel():
    numpy_op("Twice")(lambda x: x * 2)
    assert formula_op("Twice")(lambda x: x * 3)(1.0) == 3


def test_plain_hooks_define_ops_gradients_and_markers(register):
    class Mine:
        @hookimpl
        def plugrad_ops(self):
            return [Op("Triple"), Op("Frozen", decomposition=lambda x: x * 2)]

        @hookimpl
        def plugrad_gradients(self):
            return {"Triple": lambda op, g: g * 3}

        @hookimpl
        def plugrad_non_differentiable(self):
            return ["Frozen"]

        @hookimpl
        def plugrad_kernel(self, op, device):
            return (lambda x: x * 3) if op.name == "Triple" and device == "cpu" else None

    assert not hasattr(pg.raw_ops, "Triple")
    register(Mine())
    assert pg.raw_ops.Triple(x=2.0, name="ignored") == 6
    assert (slope(pg.raw_ops.Triple), slope(pg.raw_ops.Frozen)) == (3, None)


def broken(**members):
    rule = hookimpl(lambda self: {"Cos": lambda op, g: g * 99})
    return type("Broken", (), {"plugrad_gradients": rule, **members})()


@pytest.mark.parametrize(
    ("plugin", "words"),
    [
        (broken(plugrad_api=2), "plugin API 2"),
        (broken(plugrad_ops=hookimpl(lambda self: 1 / 0)), "ZeroDivisionError"),
        (broken(plugrad_ops=hookimpl(lambda self: exit(3))), "SystemExit"),
        (broken(plugrad_ops=hookimpl(lambda self: ["Cube"])), "list of Op"),
        (broken(plugrad_non_differentiable=hookimpl(lambda self: "Sin")), "list of str"),
        (broken(plugrad_gradient=hookimpl(lambda self: {})), "did you mean plugrad_gradients"),
        (broken(plugrad_kernels=lambda self: None), "did you mean plugrad_kernel, marked"),
        (broken(plugrad_kernel=hookimpl(lambda self, op: "fast")), "kernel or None"),
        (broken(plugrad_kernel=hookimpl(lambda self, op: op.nmae)), "nmae"),
    ],
)
def test_a_broken_plugin_is_left_out_whole_with_one_warning(plugin, words, register):
    register(plugin, "mine")
    with pytest.warns(PluginWarning, match=f"'mine'.*{words}") as warnings:
        assert slope(pg.cos, 0.0) == 0
    assert len(warnings) == 1


def test_a_misspelt_hook_argument_is_refused_at_once():
    plugin = broken(plugrad_kernel=hookimpl(lambda self, opp: None))
    with pytest.raises(PluginError, match="opp"):
        pg.extend.plugin_manager().register(plugin)
    assert slope(pg.cos, 0.0) == 0


def test_a_kernel_may_decline_in_favour_of_the_next():
    kernel("Sin")(lambda x: x if x.max() < 0.5 else NotImplemented)
    assert [float(pg.sin(x)) for x in (0.25, 1.0, 0.25)] == [0.25, pytest.approx(np.sin(1)), 0.25]


@pytest.mark.parametrize(
    "function", [lambda x: x.astype("float64"), lambda x: x[:1], lambda x: None, lambda x: (x, x)]
)
def test_a_kernels_wrong_result_names_its_plugin(function, register):
    plugin = register(Plugin(), "sloppy")
    plugin.kernel("Sin")(function)
    with pytest.raises(PluginError, match=r"'sloppy' for Sin.*float32\[2\]"):
        pg.sin([1.0, 2.0])


def test_a_numpy_op_cannot_change_its_input_nor_leak_warnings_or_its_own_array():
    kept, x = np.zeros(2, np.float32), pg.constant([0.0, 1.0])
    with pytest.raises(ValueError, match=r"read-only(.|\n)*Vandal"):
        numpy_op("Vandal")(lambda x: np.add(x, 1, out=x))(x)
    assert numpy_op("Ln")(np.log)(x).numpy().tolist() == [-np.inf, 0]
    result = numpy_op("Keeper")(lambda x: kept)(x)
    kept += 1
    assert result.numpy().tolist() == [0, 0]


def test_attributes_that_compare_equal_stay_apart():
    seen = []
    Echo = numpy_op("Echo")(lambda x, tag=None: seen.append(repr(tag)) or x)
    for tag in (1, 1.0, True, 0.0, -0.0, (1,), [1.0], {"a": 1}):
        Echo(1.0, tag=tag)
    assert seen == ["1", "1.0", "True", "0.0", "-0.0", "(1,)", "(1.0,)", "{'a': 1}"]


def test_variadic_and_data_dependent_ops():
    Total = formula_op("Total")(lambda *terms: sum(terms))
    Unique = numpy_op("Unique", data_dependent=True, infer=lambda x: Spec((None,), x.dtype))(
        lambda x: np.unique(x)
    )
    assert Total(1.0, 2.0, 3.0) == Total(terms=[pg.constant(6.0)]) == Total([pg.constant(6.0)])
    assert [Unique(x).shape for x in ([1.0, 1.0], [1.0, 2.0])] == [(1,), (2,)]


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: pg.raw_ops.Mul(1.0), r"\(x, y\); got 1"),
        (lambda: pg.raw_ops.Sum(1.0, axes=0), "no attribute 'axes'"),
        (lambda: pg.raw_ops.Reshape(1.0), "needs the attribute 'shape'"),
        (lambda: pg.raw_ops.LeakyRelu(1.0, alpha=pg.constant(0.1)), "no gradient would reach"),
    ],
)
def test_wrong_arguments_to_a_raw_op_are_named(action, words):
    with pytest.raises(TypeError, match=words):
        action()


def test_decompositions_in_a_circle_are_named(register):
    plugin = register(Plugin(), "circular")
    plugin.formula_op("Hen")(lambda x: pg.raw_ops.Egg(x))
    plugin.formula_op("Egg")(lambda x: pg.raw_ops.Hen(x))
    for action in (lambda: pg.raw_ops.Hen(1.0), lambda: slope(pg.raw_ops.Hen)):
        with pytest.raises(PluginError, match=r"Hen -> Egg.*'circular'"):
            action()


def test_every_op_passes_the_execute_hook_and_backward_ops_have_an_origin(register):
    seen = []

    class Spy:
        @hookimpl(wrapper=True)
        def plugrad_execute(self, op, inputs, origin):
            seen.append((op.name, origin and origin.name))
            pg.identity(1.0)  # Its own ops do not come back to it.
            return (yield)

    assert slope(pg.sin, 0.0) == 1
    register(Spy())
    assert slope(pg.sin, 0.0) == 1
    assert {("ReadVariableOp", None), ("Sin", None), ("Cos", "Sin"), ("Mul", "Sin")} <= set(seen)


def test_the_execute_hook_may_supply_outputs_which_are_checked(register):
    class Shortcut:
        @hookimpl
        def plugrad_execute(self, op, inputs):
            return {"Sin": list(inputs), "Tan": [pg.ones(3)]}.get(op.name)

    register(Shortcut(), "shortcut")
    assert pg.sin(2.0) == 2
    assert slope(lambda v: pg.sin(v) + v, 0.0) == 2
    with pytest.raises(PluginError, match="'shortcut'"):
        pg.tan(1.0)

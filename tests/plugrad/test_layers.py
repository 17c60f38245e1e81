import copy

import numpy as np
import pytest
from plugrad.keras.layers import Dense, Layer

import plugrad as pg


def test_a_module_lists_each_variable_once_even_in_a_cycle():
    leaf, tree = pg.Module(), pg.Module(name="tree")
    leaf.gain, leaf.steps, leaf.parent = pg.Variable(2.0), pg.Variable(0, trainable=False), tree
    tree.parts = [leaf, {"again": leaf, 1: pg.Variable(1.0)}]
    assert [len(each) for each in (tree.variables, tree.trainable_variables, tree.submodules)] == [
        3,
        2,
        1,
    ]


def test_dense_builds_at_its_first_call_and_casts_its_input():
    layer, x = Dense(3, "relu", bias_initializer="ones"), np.linspace(-1, 1, 8).reshape(2, 4)
    assert layer.variables == []
    y = layer(x)
    kernel, bias = layer.get_weights()
    assert [v.name for v in layer.trainable_variables] == ["kernel:0", "bias:0"]
    assert np.abs(kernel).max() <= np.sqrt(6 / 7)
    np.testing.assert_allclose(y, np.maximum(x @ kernel + bias, 0), 1e-5)
    np.testing.assert_array_equal(layer(x.tolist()), y)
    with pytest.raises(ValueError, match=r"4\), and got \(2, 5\)"):
        layer(pg.ones([2, 5]))


@pytest.mark.parametrize(
    "arguments", [{"units": 0}, {"activation": "rleu"}, {"kernel_initializer": "zero"}]
)
def test_dense_refuses_bad_arguments(arguments):
    with pytest.raises(ValueError):
        Dense(**{"units": 1, **arguments})


def test_a_frozen_layer_is_not_trained_and_a_copy_is_independent():
    model = pg.keras.Sequential([Dense(2), pg.tanh, Dense(1)])
    model.build([None, 3])
    twin = copy.deepcopy(model)
    model.layers[0].trainable = False
    assert [v.shape for v in model.trainable_variables] == [(2, 1), (1,)]
    assert len(model.non_trainable_variables) == 2
    model.set_weights([w * 0 for w in model.get_weights()])
    assert model(pg.ones([1, 3])) == 0 != twin(pg.ones([1, 3]))


def test_set_weights_changes_nothing_if_one_value_is_wrong():
    layer = Dense(1, kernel_initializer="ones")
    layer.build([None, 1])
    with pytest.raises(ValueError, match="bias"):
        layer.set_weights([[[5.0]], [1.0, 2.0]])
    assert layer(pg.ones([1, 1])) == 1


def test_training_reaches_the_layers_that_take_it():
    class Mode(Layer):
        def call(self, inputs, training=False):
            return inputs + training

    class Net(pg.keras.Model):
        def __init__(self):
            super().__init__()
            self.body = pg.Sequential([Mode(), Mode()])

        def call(self, inputs):
            return self.body(inputs)

    net, zero = Net(), pg.constant(0.0)
    assert (net(zero), net(zero, training=True), Mode()(zero, True)) == (0, 2, 1)
    assert net.layers == [net.body]

import copy
import pickle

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


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_image_layers_give_the_same_in_either_format(data_format):
    x = np.random.default_rng(0).normal(size=(2, 7, 6, 4)).astype(np.float32)
    common = {"data_format": data_format}
    conv = pg.layers.Conv2D(6, (3, 2), 2, "same", groups=2, bias_initializer="ones", **common)
    model = pg.Sequential([conv, pg.layers.MaxPooling2D(**common), pg.layers.Flatten(**common)])
    got = model(x if data_format == "channels_last" else x.transpose(0, 3, 1, 2))
    wanted = pg.nn.max_pool2d(pg.nn.conv2d(x, conv.kernel, 2, "SAME") + 1, 2, 2, "VALID")
    assert conv.kernel.shape == (3, 2, 2, 6)
    np.testing.assert_allclose(got, wanted.numpy().reshape(2, -1), atol=1e-5)


def test_a_convolution_refuses_images_that_it_was_not_built_for():
    conv = pg.layers.Conv2D(2, 3)
    conv(pg.ones([1, 3, 3, 1]))
    for shape, message in [((1, 3, 3, 2), "1 channels"), ((1, 2, 3, 1), "fit"), ((3, 3), "batch")]:
        with pytest.raises(pg.errors.InvalidArgumentError, match=message):
            conv(pg.ones(shape))


@pytest.mark.parametrize("axis", [(2,), (0, 2), (1,)], ids=str)
def test_layer_normalization_standardizes_its_axes(axis):
    x = np.random.default_rng(0).normal(50, 2, (2, 3, 4))
    layer = pg.layers.LayerNormalization(axis, beta_initializer="ones", dtype="float64")
    layer(x)
    layer.gamma.assign(layer.gamma * 3)
    wanted = (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-3)
    np.testing.assert_allclose(layer(x), 3 * wanted + 1)
    with pytest.raises(pg.errors.InvalidArgumentError, match="built for"):
        layer(np.ones((1, 1, 1)))


def test_half_precision_layer_normalization_does_not_overflow():
    y = pg.layers.LayerNormalization(dtype="float16")([[-1000.0, 1000.0]])
    assert (y.dtype, y.numpy().tolist()) == (pg.float16, [[-1, 1]])


def test_an_embedding_looks_rows_up_and_refuses_other_ids():
    table = np.arange(4100.0)[:, None] % 7
    layer = pg.layers.Embedding(4100, 1, weights=[table], dtype="float16")
    for ids in ([[4099, 1]], np.array([[4099.0, 1.0]])):
        assert layer(ids).numpy().tolist() == [[[4], [1]]]
    for ids in ([4100], np.uint64([2**32 + 1])):
        with pytest.raises(pg.errors.OutOfRangeError):
            layer(ids)


def test_a_list_of_integers_may_need_64_bits():
    assert pg.layers.Dense(1, kernel_initializer="ones")([[2**40]]) == 2.0**40


def test_dropout_acts_only_in_training():
    model, x = pg.Sequential([pg.layers.Dropout(0.5)]), pg.ones([1, 100])
    assert set(model(x).numpy().flat) == {1}
    assert set(model(x, training=True).numpy().flat) == {0, 2}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pg.layers.Dropout(1.0), "less than 1"),
        (lambda: pg.nn.dropout([1.0], "a"), "at least 0"),
        (lambda: pg.layers.LayerNormalization(rms_scaling=True), "no argument 'rms_scaling'"),
        (lambda: Dense(1, kernel_regularizer="l2"), "lack Keras's regularizers"),
        (lambda: Dense(1, activaton=None), r"no argument 'activaton'\.$"),
        (lambda: pg.layers.Conv2D(0, 3), "filters"),
        (lambda: pg.layers.Conv2D(1, (3, 3, 3)), "kernel_size"),
        (lambda: pg.layers.MaxPooling2D(padding="full"), "padding"),
        (lambda: pg.layers.Embedding(3, 2, mask_zero=True), "masks"),
        (lambda: pg.Sequential(pg.layers.Dense(1)), "list of layers"),
        (lambda: pg.layers.Dense(1).count_params(), "first call"),
    ],
)
def test_a_layer_refuses_wrong_arguments(make, message):
    with pytest.raises(pg.errors.PlugradError, match=message):
        make()


def test_freezing_reaches_inner_layers_and_variables_and_can_be_undone():
    inner = pg.layers.Dense(1, input_shape=(2,))
    model = pg.Sequential([inner])
    counter = inner.add_weight(trainable=False)
    model.trainable = False
    assert not (inner.trainable or inner.kernel.trainable or inner.add_weight().trainable)
    with pg.GradientTape() as tape:
        y = model(pg.ones([1, 2]))
    assert tape.gradient(y, inner.kernel) is None
    model.trainable = True
    assert (len(model.trainable_variables), counter.trainable) == (3, False)


def test_an_input_shape_builds_at_once_and_a_misfit_is_not_added():
    model = pg.Sequential([pg.layers.Dense(3, input_shape=(2,))])
    model.add(pg.layers.Dense(1))
    with pytest.raises(pg.errors.InvalidArgumentError, match="height"):
        model.add(pg.layers.Conv2D(1, 1))
    assert (len(model.layers), model.count_params()) == (2, 13)


def test_a_model_can_be_pickled():
    model, x = (
        pg.Sequential([Dense(2, "tanh"), Dense(1, "relu", bias_initializer="ones")]),
        pg.ones([1, 3]),
    )
    assert model(x) == pickle.loads(pickle.dumps(model))(x)


def test_weights_are_listed_in_the_order_of_keras():
    class Attention(Layer):
        def __init__(self):
            super().__init__()
            self.late = None
            self.heads = {key: Dense(size, use_bias=False) for size, key in enumerate("qkv", 4)}
            for head in self.heads.values():
                head.build([None, 1])
                head.parent = self
            self.count = self.add_weight([3], trainable=False)
            self.add_weight([1])
            self.late = self.add_weight([2])

    for layer in (Attention(), copy.deepcopy(Attention())):
        assert [each.shape[-1] for each in layer.get_weights()] == [1, 2, 3, 4, 5, 6]
        assert [each.shape[-1] for each in layer.trainable_variables] == [1, 2, 4, 5, 6]


def test_layers_without_a_name_are_numbered():
    class NumberedBlock(Layer):
        pass

    names = [NumberedBlock(name=name).name for name in (None, "own", None)]
    assert names == ["numbered_block", "own", "numbered_block_1"]


def test_every_array_that_a_layer_is_called_with_is_cast_and_settings_are_not():
    class Echo(Layer):
        def call(self, query, key, axes, mask):
            return query.dtype, key.dtype, axes, mask.dtype

    got = Echo()(np.ones(2), pg.ones(2, pg.float64), [0], mask=np.ones(2))
    assert got == (pg.float32, pg.float32, [0], pg.float32)


def test_older_keras_spellings_and_arguments_that_ask_for_nothing_are_taken():
    dense = Dense(2, input_dim=3, kernel_initializer="normal", kernel_regularizer=None)
    assert pg.Sequential([dense]).count_params() == 8
    assert pg.layers.Embedding(3, 2, input_length=1)([[0]]).shape == (1, 1, 2)
    assert pg.layers.MaxPool2D is pg.layers.MaxPooling2D


def test_a_model_lists_its_layers_as_they_were_set_and_shared_ones_too():
    model, (q, k, last) = pg.keras.Model(), [Dense(1) for _ in range(3)]
    model.heads, model.body, model.part = {"q": q, "k": k}, pg.Sequential([q]), pg.Module()
    model.part.last, model.part.parent = last, model
    assert model.layers == [q, k, model.body, last]


def test_a_second_build_does_not_replace_the_weights():
    class Gated(Dense):
        def build(self, input_shape):
            super().build(input_shape)
            self.gate = self.add_weight()

    layer = Gated(1)
    layer(pg.ones([1, 2]))
    kernel = layer.kernel
    with pytest.raises(RuntimeError, match="built already"):
        layer.build([None, 2])
    assert layer.kernel is kernel and len(layer.variables) == 3


def test_a_sequential_builds_for_images_of_any_size():
    layers = [pg.layers.Conv2D(2, 3, input_shape=(None, None, 1)), pg.layers.MaxPooling2D(8)]
    assert pg.Sequential(layers).count_params() == 20
    model = pg.Sequential([pg.layers.Conv2D(2, 3)])
    model.build([None, None, None, 1])
    assert model.count_params() == 20
    with pytest.raises(ValueError, match="height"):
        pg.Sequential([pg.layers.Conv2D(2, 3)]).build([None, None, 1])

"""Pickles that the released commit acd9709 wrote still load. The file is never rewritten.

It holds the dict that `objects` gave there, with each value pickled on its own.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest

import plugrad as pg

FILE = Path(__file__).with_name("pickles-version-1.pickle")
IMAGES = np.linspace(-1, 1, 72, dtype=np.float32).reshape(2, 6, 6, 1)
NAMESPACES = ("", "math", "nn", "linalg", "random", "image", "layers", "optimizers", "errors")


def step(model, optimizer):
    with pg.GradientTape() as tape:
        loss = pg.reduce_sum(model(IMAGES) ** 2)
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return float(loss)


def objects():
    pg.random.set_seed(0)
    layers = pg.layers
    stack = [layers.Conv2D(2, 3, activation="relu"), layers.MaxPool2D(), layers.Flatten()]
    stack += [layers.LayerNormalization(), layers.Dropout(0.5), layers.Dense(2, pg.identity)]
    found = {"training": []}
    for optimizer in (pg.optimizers.AdamW(0.1, amsgrad=True), pg.optimizers.SGD(0.01, 0.9)):
        model = pg.keras.Sequential(stack)
        step(model, optimizer)
        stored = pickle.dumps((model, optimizer))
        found["training"].append((stored, [step(model, optimizer) for _ in range(3)]))
    module = pg.Module("parts")
    module.table = layers.Embedding(4, 2, embeddings_initializer="ones")
    module.block = pg.recompute_grad(layers.Dense(1, "tanh", kernel_initializer="ones"))
    module.traced = pg.function(pg.nn.softmax, input_signature=[pg.TensorSpec([None, 1])])
    variable = pg.Variable([1.0, 2.0], trainable=False, name="kept", dtype=pg.bfloat16)
    found |= {"module": module, "variables": (variable, {variable.ref(): variable.shape})}
    found["tensors"] = [pg.ones([2], dtype) for dtype in (pg.bool, *pg.extend.NUMBERS)]
    found["tensors"] += [pg.constant("text")]
    found["names"] = {
        (space, name): value
        for space in NAMESPACES
        for name in getattr(pg, space, pg).__all__
        if callable(value := getattr(getattr(pg, space, pg), name))
    }
    return found


def load(name):
    return pickle.loads(pickle.loads(FILE.read_bytes())[name])


def test_tensors_and_variables_load():
    *ones, text = load("tensors")
    assert [x.dtype for x in ones] == [pg.bool, *pg.extend.NUMBERS] and text.numpy() == b"text"
    assert all(x.numpy().tolist() == [1, 1] for x in ones)
    variable, shapes = load("variables")
    assert (variable.name, variable.trainable, variable.dtype) == ("kept:0", False, pg.bfloat16)
    assert variable.numpy().tolist() == [1, 2] and shapes[variable.ref()].as_list() == [2]


def test_training_goes_on_from_a_model_and_its_optimizer():
    for stored, losses in load("training"):
        model, optimizer = pickle.loads(stored)
        assert [step(model, optimizer) for _ in losses] == pytest.approx(losses, rel=1e-3)


def test_unbuilt_layers_and_decorated_functions_load():
    module = load("module")
    y = module.block(module.table(pg.constant([0, 3])))
    np.testing.assert_allclose(y, np.full((2, 1), np.tanh(2)), 1e-6)
    assert module.traced(y).numpy().tolist() == [[1], [1]] and len(module.variables) == 3


def test_a_layer_may_hold_any_public_function():
    for (space, name), value in load("names").items():
        assert value is getattr(getattr(pg, space, pg), name), (space, name)


@pytest.mark.parametrize("name", ["training", "module", "variables", "tensors", "names"])
def test_a_process_that_has_not_imported_plugrad_loads_them(name, run_python):
    run_python(f"import pickle; pickle.loads(pickle.load(open({str(FILE)!r}, 'rb'))[{name!r}])")

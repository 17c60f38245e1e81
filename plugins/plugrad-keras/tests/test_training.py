"""The same programs give the same numbers on JAX, for which this file runs as a script."""

import json
import os
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import layers, optimizers

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* destroy the mask")

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(12, 6, 6, 2))
WORDS = RNG.integers(1, 9, (12, 5)) * (RNG.random((12, 5)) > 0.3)
LABELS = RNG.integers(3, size=12)


def mlp(x):
    return layers.Dense(8, "relu", kernel_regularizer="l2", activity_regularizer="l1")(x)


def cnn(x):
    x = layers.BatchNormalization()(layers.Conv2D(4, 3, use_bias=False)(x))
    return layers.MaxPooling2D()(x)


def recurrent(x):
    x = layers.GRU(4, return_sequences=True, go_backwards=True)(layers.Embedding(9, 3)(x))
    return layers.LSTM(4)(x)


def masked(x):
    x = layers.Embedding(9, 3, mask_zero=True)(x)
    zeroed = layers.Bidirectional(layers.SimpleRNN(2, return_sequences=True))(x)
    return layers.Concatenate()([zeroed, layers.GRU(2, return_sequences=True)(x)])


def transformer(x):
    x = layers.Embedding(9, 4)(x)
    attended = layers.MultiHeadAttention(2, 3, use_bias=False)(x, x, use_causal_mask=True)
    return layers.LayerNormalization()(x + attended)


def accumulating():
    rate = optimizers.schedules.CosineDecay(0.01, 4, warmup_target=0.1, warmup_steps=1)
    inner = optimizers.SGD(rate, momentum=0.9, gradient_accumulation_steps=2, global_clipnorm=1.0)
    return optimizers.LossScaleOptimizer(inner, dynamic_growth_steps=2)


PROGRAMS = {
    "mlp": (mlp, IMAGES, accumulating),
    "cnn": (cnn, IMAGES, lambda: optimizers.AdamW(0.05)),
    "recurrent": (recurrent, WORDS, lambda: optimizers.SGD(0.5)),
    "masked": (masked, WORDS, lambda: optimizers.SGD(0.5)),
    "transformer": (transformer, WORDS, lambda: optimizers.RMSprop(0.02)),
}


def compiled(name, **options):
    body, x, optimizer = PROGRAMS[name]
    inputs = keras.Input(x.shape[1:], dtype="int32" if x is WORDS else "float32")
    model = keras.Model(inputs, layers.Dense(3, "softmax")(layers.Flatten()(body(inputs))))
    rng = np.random.default_rng(1)
    for weight in model.trainable_weights:
        weight.assign(rng.normal(0, 0.5, weight.shape))
    model.compile(optimizer(), "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model, x


def numbers(model, x):
    """Each epoch's loss and accuracy, and then the norm of each weight."""
    history = model.fit(x, LABELS, 4, epochs=3, shuffle=False, verbose=0).history
    norms = [float(np.linalg.norm(weight)) for weight in model.get_weights()]
    return [*history["loss"], *history["accuracy"], *norms]


@pytest.fixture(scope="module")
def on_jax():
    pytest.importorskip("jax")
    variables = os.environ | {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}
    variables["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # Compiling is most of its time.
    return json.loads(subprocess.check_output([sys.executable, __file__], env=variables))


@pytest.mark.parametrize(
    ("name", "device"),
    [(name, "cpu:0") for name in PROGRAMS] + [("cnn", "refdevice:0"), ("masked", "refdevice:0")],
)
def test_a_model_trains_as_on_jax_where_it_was_built(name, device, on_jax):
    if device not in keras.distribution.list_devices():
        pytest.skip("It needs plugrad-refdevice.")
    with keras.device(device):
        model, x = compiled(name, jit_compile=name == "mlp")  # Building takes longer than the rest.
    np.testing.assert_allclose(numbers(model, x), on_jax[name], rtol=1e-3)
    assert {device[:3]} == {v.value.device[:3] for v in model.weights + model.optimizer.variables}


@pytest.mark.parametrize("options", [{"run_eagerly": True}, {"steps_per_execution": 2}])
def test_how_steps_run_does_not_change_the_numbers(options, on_jax):
    np.testing.assert_allclose(
        numbers(*compiled("mlp", jit_compile=False, **options)), on_jax["mlp"], rtol=1e-3
    )


def test_a_saved_model_trains_on_from_where_it_was(tmp_path):
    model, x = compiled("cnn", jit_compile=False)
    saving = keras.callbacks.ModelCheckpoint(tmp_path / "model.keras")
    history = model.fit(x, LABELS, 4, 2, 0, [saving], validation_data=(x, LABELS)).history
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.evaluate(x, LABELS, 4, verbose=0)[0] == history["val_loss"][-1]
    np.testing.assert_allclose(loaded.predict(x, 5, verbose=0), model(x), atol=1e-6)
    assert numbers(loaded, x) == numbers(model, x)


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_stays_near_float32(policy, on_jax):
    keras.config.set_dtype_policy(policy)
    try:
        model, x = compiled("recurrent", jit_compile=False)
    finally:
        keras.config.set_dtype_policy("float32")
    np.testing.assert_allclose(numbers(model, x)[:3], on_jax["recurrent"][:3], rtol=0.02)
    assert (model(x).dtype, model.weights[0].dtype) == (policy.removeprefix("mixed_"), "float32")


def test_dicts_for_a_model_of_lists_keep_its_step_traced():
    a, b = keras.Input([1], name="a"), keras.Input([1], name="b")
    model = keras.Model([a, b], [layers.Add(name="c")([a, b]), layers.Subtract(name="d")([a, b])])
    model.compile(loss={"c": "mae", "d": "mse"}, jit_compile=False)
    one = np.ones((2, 1))
    logs = model.evaluate({"b": one, "a": 5 * one}, {"d": one, "c": one}, verbose=0)
    assert logs == [14, 5, 9]


def test_a_step_with_a_tape_of_its_own_is_traced_and_trains_alike(on_jax):
    import plugrad as pg

    calls = []

    class Custom(keras.Model):
        def train_step(self, data):
            calls.append(1)
            with pg.GradientTape() as tape:
                predicted = self(data[0], training=True)
                loss = self.compute_loss(y=data[1], y_pred=predicted)
            self.optimizer.apply(
                tape.gradient(loss, self.trainable_weights), self.trainable_weights
            )
            return {"loss": loss, "accuracy": 0.0}

    plain, x = compiled("transformer")
    model = Custom(plain.input, plain.output)
    model.compile(plain.optimizer, plain.loss, jit_compile=False)
    np.testing.assert_allclose(numbers(model, x)[6:], on_jax["transformer"][6:], rtol=1e-3)
    assert len(calls) <= 2


if __name__ == "__main__":
    for name in ("VarianceScaling", "Orthogonal", "RandomUniform"):  # Slow to compile, and unused.
        getattr(keras.initializers, name).__call__ = lambda _, shape, dtype: np.zeros(shape, dtype)
    print(json.dumps({name: numbers(*compiled(name)) for name in PROGRAMS}))

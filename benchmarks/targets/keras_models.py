"""Keras's training steps on plugrad. It needs plugrad-keras, PyTorch and JAX.

python benchmarks/targets/keras_models.py [--rounds N] [--device NAME] [model ...]

The same weights must give JAX's losses on each device. A step's time on the CPU is that of `fit`
over its batches, with each backend's default settings, in its best round.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from figures import ROUNDS, Figure, parse, ratio, report
from peer_steps import Contestant

BATCH, BATCHES, CLASSES, WORDS = 64, 16, 10, 1000
MOST_ERROR, MOST_TIME = 1e-3, 1.25


def mlp(layers: Any, x: Any) -> Any:
    return layers.Dense(256, "relu")(layers.Dense(512, "relu")(x))


def cnn(layers: Any, x: Any) -> Any:
    for filters in (32, 64):
        x = layers.BatchNormalization()(layers.Conv2D(filters, 3, padding="same")(x))
        x = layers.MaxPooling2D()(layers.ReLU()(x))
    return layers.GlobalAveragePooling2D()(x)


def lstm(layers: Any, x: Any) -> Any:
    return layers.LSTM(128)(layers.Embedding(WORDS, 64)(x))


def transformer(layers: Any, x: Any) -> Any:
    x = layers.Embedding(WORDS, 128)(x)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 32)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(128)(layers.Dense(512, "gelu")(x)))
    return layers.GlobalAveragePooling1D()(x)


MODELS: dict[str, tuple[Callable[[Any, Any], Any], tuple[int, ...], str]] = {
    "mlp": (mlp, (784,), "float32"),
    "cnn": (cnn, (28, 28, 3), "float32"),
    "lstm": (lstm, (64,), "int32"),
    "transformer": (transformer, (32,), "int32"),
}

_epoch: dict[str, Callable[[], Any]] = {}


def prepare(backend: str, name: str) -> list[float]:
    """Makes the epoch that `step_time` times, and gives the losses of its first five steps."""
    import keras

    body, shape, dtype = MODELS[name]
    rng, samples = np.random.default_rng(0), BATCH * BATCHES
    x = (rng.random((samples, *shape)) * (WORDS if dtype == "int32" else 1)).astype(dtype)
    y = rng.integers(CLASSES, size=samples)
    inputs = keras.Input(shape, dtype=dtype)
    model = keras.Model(inputs, keras.layers.Dense(CLASSES)(body(keras.layers, inputs)))
    for weight in model.trainable_weights:
        if weight.ndim > 1:
            weight.assign(rng.normal(0, 0.05, weight.shape))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, metrics=["accuracy"])
    _epoch[backend] = lambda: model.fit(x, y, BATCH, shuffle=False, verbose=0)
    return [float(model.train_on_batch(x[:BATCH], y[:BATCH])[0]) for _ in range(5)]


def step_time(backend: str) -> float:
    time.sleep(0.15)  # The last contestant's threads spin for a while after their work is done.
    start = time.perf_counter()
    _epoch[backend]()
    return (time.perf_counter() - start) / BATCHES


def figures(models: list[str], devices: list[str], rounds: int) -> Iterator[Figure]:
    names, ratios = ["plugrad", "jax", "torch", *(f"plugrad@{each}" for each in devices)], []
    with ExitStack() as stack:
        processes = [
            stack.enter_context(
                Contestant(
                    name, KERAS_BACKEND=name.partition("@")[0], KERAS_ALLOW_UNOFFICIAL_BACKEND="1"
                )
            )
            for name in names
        ]
        for model in models:
            losses = {each.name: np.array(each.run(prepare, model)) for each in processes}
            for name in (names[0], *names[3:]):
                error = np.abs(losses[name] / losses["jax"] - 1).max()
                yield Figure(f"{model}, {name}: error of the losses", error, MOST_ERROR)
            turns = [[each.run(step_time) for each in processes[:3]] for _ in range(rounds)]
            ours, jax, torch = np.min(turns, axis=0)
            ratios.append(ours / min(jax, torch))
            faster = "JAX" if jax < torch else "PyTorch"
            yield ratio(f"{model}: a step, over {faster}'s", ours, min(jax, torch), None)
    yield Figure("the steps' geometric mean", statistics.geometric_mean(ratios), MOST_TIME)


if __name__ == "__main__":
    device = {"action": "append", "default": [], "help": "check its losses too"}
    args = parse(__doc__, MODELS, device=device, rounds=ROUNDS)
    sys.exit(report(figures(args.names, args.device, args.rounds)))

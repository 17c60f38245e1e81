"""Train a small network with a custom op on scikit-learn's digits, on every available device.

python examples/train_digits.py [--device NAME] [--epochs N]
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from rich.progress import Progress
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import plugrad as pg

BATCH = 64
EPOCHS = 30


@pg.extend.formula_op(family="elementwise")
def Mish(x: pg.Tensor) -> Any:
    """x * tanh(softplus(x)), a smooth relative of ReLU."""
    return x * pg.tanh(pg.nn.softplus(x))


@pg.RegisterGradient("Mish", reads=["x"])
def mish_gradient(op: pg.extend.Record, upstream: pg.Tensor) -> Any:
    """With a rule of its own, the tape keeps one tensor for the op instead of three."""
    (x,) = op.inputs
    gate = pg.tanh(pg.nn.softplus(x))
    return upstream * (gate + x * pg.sigmoid(x) * (1 - gate * gate))


def train(
    device_name: str, epochs: int = EPOCHS, after_epoch: Callable[[float], object] = lambda _: None
) -> float:
    """Train on one device, and return the accuracy on the quarter of the images held out."""
    images, labels = load_digits(return_X_y=True)
    images, labels = (images / 16).astype(np.float32), labels.astype(np.int32)
    train_x, test_x, train_y, test_y = train_test_split(
        images, labels, random_state=0, stratify=labels
    )
    pg.random.set_seed(0)
    with pg.device(device_name):
        model = pg.Sequential(
            [pg.layers.Dense(128, Mish), pg.layers.Dense(128, Mish), pg.layers.Dense(10)]
        )
        optimizer = pg.optimizers.Adam(0.005)

        @pg.function
        def step(x: pg.Tensor, y: pg.Tensor) -> pg.Tensor:
            with pg.GradientTape() as tape:
                loss = pg.reduce_mean(pg.nn.sparse_softmax_cross_entropy_with_logits(y, model(x)))
            variables = model.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
            return loss

        all_x, all_y = pg.constant(train_x), pg.constant(train_y)
        for epoch in range(epochs):
            optimizer.learning_rate = 0.005 * (1 - epoch / epochs)
            order = pg.random.shuffle(pg.range(len(train_x)))
            batches = pg.reshape(order[: len(order) // BATCH * BATCH], [-1, BATCH])
            losses = [step(pg.gather(all_x, rows), pg.gather(all_y, rows)) for rows in batches]
            after_epoch(float(pg.reduce_mean(losses)))
        guesses = pg.argmax(model(test_x), axis=1, output_type=pg.int32)
    return float(np.mean(guesses.numpy() == test_y))


def train_with_progress(device_name: str, epochs: int) -> None:
    start = time.perf_counter()
    with Progress() as progress:
        task = progress.add_task(device_name, total=epochs)
        accuracy = train(
            device_name,
            epochs,
            lambda loss: progress.update(
                task, advance=1, description=f"{device_name} loss {loss:.4f}"
            ),
        )
    print(f"{device_name}: test accuracy {accuracy:.1%} in {time.perf_counter() - start:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", action="append", help="train only here; may be repeated")
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    args = parser.parse_args()
    try:
        for name in args.device or pg.devices():
            train_with_progress(name, args.epochs)
    except pg.errors.PlugradError as error:
        raise SystemExit(str(error)) from error


if __name__ == "__main__":
    main()

"""Train a convolutional network on scikit-learn's digits.

python examples/train_convnet.py [--device NAME] [--epochs N]
"""

import argparse
from collections.abc import Callable

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import plugrad as pg

BATCH = 64
EPOCHS = 10


def network() -> pg.Sequential:
    return pg.Sequential(
        [
            pg.layers.Conv2D(16, 3, padding="same", activation="relu"),
            pg.layers.Conv2D(32, 3, padding="same", activation="relu"),
            pg.layers.MaxPooling2D(),
            pg.layers.Flatten(),
            pg.layers.Dropout(0.25),
            pg.layers.Dense(10),
        ]
    )


def training_step(
    model: pg.Sequential, optimizer: pg.optimizers.Optimizer
) -> Callable[[pg.Tensor, pg.Tensor], pg.Tensor]:
    """A function that learns from one batch of images and labels, and returns their loss."""

    @pg.function
    def step(images: pg.Tensor, labels: pg.Tensor) -> pg.Tensor:
        with pg.GradientTape() as tape:
            logits = model(images, training=True)
            loss = pg.reduce_mean(pg.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    return step


def train(device: str | None, epochs: int = EPOCHS) -> float:
    """Train, and return the accuracy on the quarter of the images that is held out."""
    digits = load_digits()
    images, labels = (digits.images[..., None] / 16).astype(np.float32), digits.target
    train_x, test_x, train_y, test_y = train_test_split(
        images, labels.astype(np.int32), random_state=0, stratify=labels
    )
    pg.random.set_seed(0)
    shuffler = np.random.default_rng(0)
    with pg.device(device):
        model, optimizer = network(), pg.optimizers.AdamW()
        optimizer.exclude_from_weight_decay(var_names=["bias"])
        step = training_step(model, optimizer)
        for epoch in range(epochs):
            optimizer.learning_rate = 0.01 * (1 - epoch / epochs)
            order = shuffler.permutation(len(train_x))
            batches = order[: len(order) // BATCH * BATCH].reshape(-1, BATCH)
            losses = [step(pg.constant(train_x[i]), pg.constant(train_y[i])) for i in batches]
            print(f"epoch {epoch + 1}: loss {float(pg.reduce_mean(losses)):.4f}", flush=True)
        guesses = pg.argmax(model(test_x), axis=1, output_type=pg.int32)
    return float(np.mean(guesses.numpy() == test_y))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="by default cpu, or PLUGRAD_DEVICE")
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    args = parser.parse_args()
    try:
        print(f"test accuracy {train(args.device, args.epochs):.1%}")
    except pg.errors.PlugradError as error:
        raise SystemExit(str(error)) from error


if __name__ == "__main__":
    main()

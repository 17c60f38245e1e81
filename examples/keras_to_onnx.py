"""Fit a Keras model with a custom op on OpenCL, export it, and serve it with onnxruntime.

python examples/keras_to_onnx.py [--device NAME] [--epochs N] [--output FILE]

It needs plugins/plugrad-keras, plugins/plugrad-onnx, onnxruntime and scikit-learn.
"""

import argparse
import os
from typing import Any

os.environ |= {"KERAS_BACKEND": "plugrad", "KERAS_ALLOW_UNOFFICIAL_BACKEND": "1"}

import keras
import numpy as np
import onnxruntime
import plugrad_onnx
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import plugrad as pg


@pg.extend.formula_op(family="elementwise")
def Mish(x: pg.Tensor) -> Any:
    """x * tanh(softplus(x)), a smooth relative of ReLU."""
    return x * pg.tanh(pg.nn.softplus(x))


def fit_and_serve(device: str, epochs: int, path: str) -> tuple[float, float]:
    """onnxruntime's accuracy on the images held out, and its largest difference from Keras."""
    images, labels = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(
        (images / 16).astype(np.float32), labels, train_size=21 * 64, random_state=0
    )
    keras.utils.set_random_seed(0)
    with keras.device(device):
        model = keras.Sequential(
            [keras.Input([64]), keras.layers.Dense(128, activation=Mish), keras.layers.Dense(10)]
        )
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(0.01), loss)
        model.fit(train_x, train_y, batch_size=64, epochs=epochs, verbose=2)
        logits = model.predict(test_x, batch_size=len(test_x), verbose=0)
        plugrad_onnx.export(model, [pg.TensorSpec([None, 64], name="images")], path)
    (served,) = onnxruntime.InferenceSession(path).run(None, {"images": test_x})
    return float(np.mean(served.argmax(1) == test_y)), float(np.abs(served - logits).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="opencl:0")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--output", default="digits.onnx")
    args = parser.parse_args()
    try:
        accuracy, error = fit_and_serve(args.device, args.epochs, args.output)
    except pg.errors.PlugradError as failure:
        raise SystemExit(str(failure)) from failure
    print(f"{args.output}: accuracy {accuracy:.1%} in onnxruntime, within {error:.0e} of Keras")


if __name__ == "__main__":
    main()

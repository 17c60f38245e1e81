"""Learn to solve Burgers' equation with a Fourier neural operator.

python examples/fourier_operator.py [--device NAME]

The model maps a periodic velocity field to the field a moment later. Its layers multiply the lowest
frequencies by complex weights, so it is trained on a coarse grid and also works on a finer one.
"""

import argparse
from typing import Any

import numpy as np

import plugrad as pg

VISCOSITY, DURATION = 0.2, 1.0
COARSE, FINE = 32, 128  # Points on the circle.


def solutions(count: int, rng: np.random.Generator) -> tuple[Any, Any]:
    """Random smooth fields and what becomes of them, exactly, by Cole and Hopf's transformation."""
    k = np.arange(FINE // 2 + 1)
    amplitudes = rng.normal(size=(count, k.size, 2)) @ [1, 1j] * (k > 0) * np.exp(-k / 1.5)
    potential = np.fft.irfft(amplitudes * FINE / 2 / (1j * np.maximum(k, 1)))
    heat = np.fft.rfft(np.exp(-potential / (2 * VISCOSITY)))
    spectra = heat, heat * np.exp(-VISCOSITY * DURATION * k**2)
    start, end = (-2 * VISCOSITY * np.fft.irfft(1j * k * h) / np.fft.irfft(h) for h in spectra)
    return start[..., None].astype(np.float32), end[..., None].astype(np.float32)


class FourierLayer(pg.layers.Layer):
    """A convolution around the whole circle, beside a dense layer at each point."""

    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        parts = pg.random.normal([2, modes, width, width], stddev=1 / width)
        self.kernel = pg.Variable(pg.complex(parts[0], parts[1]))
        self.local = pg.layers.Dense(width)

    def call(self, inputs: Any) -> Any:
        spectrum = pg.signal.rfft(pg.transpose(inputs, [0, 2, 1]))[..., : len(self.kernel)]
        mixed = pg.einsum("bik,kio->bok", spectrum, self.kernel)
        field = pg.signal.irfft(mixed, [inputs.shape[1]])  # The other frequencies are zero.
        return pg.nn.gelu(pg.transpose(field, [0, 2, 1]) + self.local(inputs))


def relative_error(predicted: Any, true: Any) -> Any:
    return pg.norm(predicted - true) / pg.norm(true)


def train(device: str = "cpu", steps: int = 1000) -> list[float]:
    """The relative errors for fields that it has not seen, on the coarse grid and the fine one."""
    rng = np.random.default_rng(0)
    pg.random.set_seed(0)
    with pg.device(device):
        fourier = [FourierLayer(width=16, modes=10) for _ in range(2)]
        model = pg.Sequential([pg.layers.Dense(16), *fourier, pg.layers.Dense(1)])
        optimizer = pg.optimizers.Adam(lambda step: 0.02 * (1 - pg.cast(step, pg.float32) / steps))

        @pg.function(strict=True)
        def step(start: Any, end: Any) -> Any:
            with pg.GradientTape() as tape:
                loss = relative_error(model(start), end)
            variables = model.trainable_variables
            optimizer.apply(tape.gradient(loss, variables), variables)
            return loss

        coarse = [each[:, :: FINE // COARSE] for each in solutions(1024, rng)]
        batches = pg.data.Dataset.from_tensor_slices(tuple(coarse)).shuffle(1024).repeat().batch(32)
        for index, batch in enumerate(batches.take(steps)):
            loss = step(*batch)
            if index % max(steps // 5, 1) == 0:
                print(f"step {index}: error {float(loss):.2%}")
        start, end = map(pg.constant, solutions(128, rng))
        return [
            float(relative_error(model(start[:, ::n]), end[:, ::n])) for n in (FINE // COARSE, 1)
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    for points, error in zip((COARSE, FINE), train(parser.parse_args().device), strict=True):
        print(f"New fields on {points} points: error {error:.2%}")

"""Seeded matrices, and gradients as arrays."""

import numpy as np

import plugrad as pg


def normal(*shape, dtype="float64", seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def orthonormal(rows, columns, dtype):
    return np.linalg.qr(normal(rows, columns, dtype=dtype, seed=1))[0]


def adjoint(x):
    return x.conj().mT


def gradient(function, array):
    """Of the sum of the function's result."""
    x = pg.Variable(array)
    with pg.GradientTape() as tape:
        y = function(x)
    return tape.gradient(y, x).numpy()

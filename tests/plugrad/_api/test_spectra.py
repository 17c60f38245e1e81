"""The references are sums from the definitions, and share no code with SciPy's transforms."""

import numpy as np
import pytest

import plugrad as pg
from plugrad import signal
from plugrad.testing import check_gradients
from support.reference_device import refdevice  # noqa: F401

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 3, 4, 5))
Z = X + 1j * RNG.normal(size=X.shape)
RANKS = {1: "", 2: "2d", 3: "3d"}


def close(tensor, expected, tolerance=1e-11):
    assert tensor.shape == np.shape(expected)
    np.testing.assert_allclose(tensor.numpy(), expected, atol=tolerance, equal_nan=False)


def dft(x, lengths, sign=-1):
    """With each of the last axes cut or padded to its length."""
    for axis, n in enumerate(lengths, -len(lengths)):
        k = np.arange(x.shape[axis])[:, None]
        matrix = np.exp(sign * 2j * np.pi * k * np.arange(n) / n) * (k < n)
        x = np.moveaxis(np.moveaxis(x, axis, -1) @ matrix, -1, axis) / (n if sign > 0 else 1)
    return x


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("complex64", 1e-5), ("complex128", 1e-11)])
def test_complex_transforms_follow_the_definition(rank, dtype, tolerance):
    for name, sign in [("fft", -1), ("ifft", 1)]:
        y = getattr(signal, name + RANKS[rank])(Z.astype(dtype))
        close(y, dft(Z, Z.shape[-rank:], sign), tolerance)
        assert y.dtype == dtype


@pytest.mark.parametrize("lengths", [[5], [4], [1], [12], [6, 3], [2, 8], [3, 4, 5], [4, 1, 6]])
def test_real_transforms_cut_or_pad_and_ignore_the_parts_that_no_real_signal_has(lengths):
    suffix, n = RANKS[len(lengths)], lengths[-1]
    close(getattr(signal, "rfft" + suffix)(X, lengths), dft(X, lengths)[..., : n // 2 + 1])
    k = np.arange(Z.shape[-1])
    counts = np.where((k == 0) | (2 * k == n), 1, 2) * (2 * k <= n)
    close(getattr(signal, "irfft" + suffix)(Z, lengths), dft(Z * counts, lengths, 1).real)


def test_the_default_lengths_undo_each_other_for_an_even_signal():
    close(signal.irfft3d(signal.rfft3d(X[..., :4])), X[..., :4])


def test_empty_inputs_give_empty_results_or_the_transform_of_the_padding():
    assert signal.fft(Z[:0]).shape == (0, 3, 4, 5) and signal.dct(X[:0]).shape == (0, 3, 4, 5)
    assert signal.irfft(signal.rfft(X[..., :0])).shape == (2, 3, 4, 0)
    close(signal.rfft(X[0, 0, :, :0], [4]), np.zeros((4, 3)))


@pytest.mark.parametrize("type", [1, 2, 3, 4])
def test_cosine_transforms_follow_the_definition_along_any_axis(type):
    j, k = np.arange(5)[:, None], np.arange(5)
    angles = [j * k / 4, (j + 0.5) * k / 5, j * (k + 0.5) / 5, (j + 0.5) * (k + 0.5) / 5]
    is_end = ((j == 0) & (type in (1, 3))) | ((j == 4) & (type == 1))
    matrix = np.cos(np.pi * angles[type - 1]) * np.where(is_end, 1, 2)
    close(signal.dct(X, type), X @ matrix)
    close(signal.dct(X, type, n=5, axis=-2), matrix[:4].T @ X)
    close(signal.idct(X @ matrix, type), X * (8 if type == 1 else 10))
    if type > 1:
        basis = signal.dct(np.eye(5), type, norm="ortho")
        close(basis @ basis.T, np.eye(5))
        close(signal.idct(basis, type, norm="ortho"), np.eye(5))


@pytest.mark.parametrize("axes", [None, -1, [1, 3]])
def test_shifts_are_numpys(axes):
    close(signal.fftshift(Z, axes), np.fft.fftshift(Z, axes))
    close(signal.ifftshift(X, axes), np.fft.ifftshift(X, axes))


LOSSES = {
    "complex": lambda x: abs(signal.ifft(signal.fft2d(pg.complex(x, x * x)) ** 2)),
    "real": lambda x: abs(signal.rfft2d(x, [3, 4]) + 1j),
    "inverse": lambda x: (
        signal.irfft2d(pg.complex(x, x * x), [2, 5])
        * signal.irfft(pg.complex(x * x, x), [6])[:, 1:]
    ),
    "cosine": lambda x: signal.dct(signal.dct(x, 1) ** 2, 3),
    "frames": lambda x: signal.inverse_stft(signal.stft(x, 3, 1, pad_end=True) ** 2, 3, 2),
}


@pytest.mark.parametrize("function", LOSSES.values(), ids=LOSSES)
def test_they_work_under_every_transform(function, refdevice):  # noqa: F811
    x = pg.constant(X[0, 0, :2])
    check_gradients(function, x)
    with pg.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    with pg.autodiff.ForwardAccumulator(x, x * x) as forward:
        tangent = forward.jvp(function(x))
    close(tangent, pg.reduce_sum(tape.jacobian(y, x) * x * x, [-2, -1]).numpy())
    close(pg.vectorized_map(function, pg.stack([-x, x]))[1], y.numpy())
    traced = pg.function(function, strict=True)
    traced(-x)
    close(traced(x), y.numpy())
    close(function(pg.cast(x, pg.float32).to(refdevice)), y.numpy(), 1e-3)


@pytest.mark.parametrize(
    ("words", "call"),
    [
        ("fft takes complex64 or complex128, not float64", lambda: signal.fft(pg.constant(X))),
        ("rfft takes float32 or float64, not complex128", lambda: signal.rfft(Z)),
        ("rank of at least 2", lambda: signal.fft2d([1j])),
        ("must list 2 sizes", lambda: signal.rfft2d(X, [4])),
        ("must list 1 sizes of 0 or more", lambda: signal.irfft(Z, [-4])),
        ("For one frequency", lambda: signal.irfft([1j])),
        ("type must be", lambda: signal.idct(X, 5)),
        ("no orthonormal", lambda: signal.dct(X, 1, norm="ortho")),
        ("norm is None", lambda: signal.dct(X, norm="forward")),
        ("n must be", lambda: signal.dct(X, n=0)),
    ],
)
def test_bad_arguments_are_refused(words, call):
    with pytest.raises(pg.errors.PlugradError, match=words):
        call()

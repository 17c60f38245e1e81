import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plugrad as pg
from plugrad import signal

X = np.random.default_rng(0).normal(size=(2, 40))
SIZES = st.integers(0, 9), st.integers(0, 6), st.integers(1, 7)


@given(*SIZES, st.booleans())
def test_frames_are_slices(size, length, step, pad_end):
    x = np.arange(size * 6).reshape(2, size, 3)
    padded = np.pad(x, [(0, 0), (0, length), (0, 0)], constant_values=-1)
    starts = range(0, size if pad_end else size - length + 1, step)
    frames = signal.frame(x, length, step, pad_end, -1, axis=-2).numpy()
    assert frames.shape == (2, len(starts), length, 3)
    assert all((frames[:, i] == padded[:, at : at + length]).all() for i, at in enumerate(starts))


@given(*SIZES)
def test_overlap_and_add_lays_each_frame_at_its_place(count, length, step):
    frames = np.arange(2 * count * length).reshape(2, count, length)
    expected = np.zeros((2, max((count - 1) * step + length, 0)), int)
    for i in range(count):
        expected[:, i * step : i * step + length] += frames[:, i]
    assert signal.overlap_and_add(frames, step).numpy().tolist() == expected.tolist()


@pytest.mark.parametrize("length", [0, 1, 2, 5, 8])
def test_windows_are_symmetric_unless_periodic_and_even(length):
    for ours, numpys in [(signal.hann_window, np.hanning), (signal.hamming_window, np.hamming)]:
        periodic = numpys(length + 1 - length % 2)[:length]
        np.testing.assert_allclose(ours(length, False, pg.float64), numpys(length), atol=1e-15)
        np.testing.assert_allclose(ours(length), periodic, atol=1e-7)


def test_stft_transforms_windowed_frames_and_its_inverse_restores_the_middle():
    spectra = signal.stft(X, 10, 3)
    frames = np.lib.stride_tricks.sliding_window_view(X, 10, -1)[:, ::3]
    np.testing.assert_allclose(spectra, np.fft.rfft(frames * np.hanning(11)[:10], 16), atol=1e-12)
    restored = signal.inverse_stft(spectra, 10, 3, window_fn=signal.inverse_stft_window_fn(3))
    np.testing.assert_allclose(restored[:, 9:-9], X[:, 9:-9], atol=1e-12)
    assert signal.stft(X, 50, 3).shape == (2, 0, 33)


def test_the_inverse_window_is_zero_where_no_frame_kept_the_sample():
    window = signal.inverse_stft_window_fn(4)(4, pg.float32)
    np.testing.assert_allclose(window, [0, 2, 1, 2], rtol=1e-6)


def test_mel_weights_are_triangles_on_the_mel_scale_also_for_a_traced_rate():
    def mels(hertz):
        return 2595 * np.log10(1 + hertz / 700)

    @pg.function(strict=True)
    def weights(rate):
        return signal.linear_to_mel_weight_matrix(5, 33, rate, 50.0, 3000.0, pg.float64)

    edges = np.linspace(mels(50), mels(3000), 7)
    for rate in (8000, 16000):
        places = mels(np.linspace(0, rate / 2, 33))
        expected = np.transpose([np.interp(places, edges[i : i + 3], [0, 1, 0]) for i in range(5)])
        np.testing.assert_allclose(weights(rate), expected, atol=1e-12)
        np.testing.assert_allclose(weights(pg.constant(rate)), expected, atol=1e-12)
    for rate in (5000, pg.constant(5000)):
        with pytest.raises(pg.errors.InvalidArgumentError, match="sample_rate / 2"):
            weights(rate)


@pytest.mark.parametrize(
    ("words", "call"),
    [
        ("frame_step must be at least 1", lambda: signal.frame(X, 2, 0)),
        ("frame_length must be at least 0", lambda: signal.stft(X, -2, 1)),
        ("matrix of frames", lambda: signal.overlap_and_add(X[0], 1)),
        ("must be a float", lambda: signal.hann_window(4, dtype=pg.int32)),
        ("num_mel_bins", lambda: signal.linear_to_mel_weight_matrix(0)),
    ],
)
def test_bad_arguments_are_refused(words, call):
    with pytest.raises(pg.errors.PlugradError, match=words):
        call()

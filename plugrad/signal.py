"""Fourier transforms, windows and frames."""

from plugrad._api.namespaces import publish as _publish
from plugrad._api.spectra import dct as dct
from plugrad._api.spectra import fft as fft
from plugrad._api.spectra import fft2d as fft2d
from plugrad._api.spectra import fft3d as fft3d
from plugrad._api.spectra import fftshift as fftshift
from plugrad._api.spectra import idct as idct
from plugrad._api.spectra import ifft as ifft
from plugrad._api.spectra import ifft2d as ifft2d
from plugrad._api.spectra import ifft3d as ifft3d
from plugrad._api.spectra import ifftshift as ifftshift
from plugrad._api.spectra import irfft as irfft
from plugrad._api.spectra import irfft2d as irfft2d
from plugrad._api.spectra import irfft3d as irfft3d
from plugrad._api.spectra import rfft as rfft
from plugrad._api.spectra import rfft2d as rfft2d
from plugrad._api.spectra import rfft3d as rfft3d
from plugrad._api.spectrograms import frame as frame
from plugrad._api.spectrograms import hamming_window as hamming_window
from plugrad._api.spectrograms import hann_window as hann_window
from plugrad._api.spectrograms import inverse_stft as inverse_stft
from plugrad._api.spectrograms import inverse_stft_window_fn as inverse_stft_window_fn
from plugrad._api.spectrograms import linear_to_mel_weight_matrix as linear_to_mel_weight_matrix
from plugrad._api.spectrograms import overlap_and_add as overlap_and_add
from plugrad._api.spectrograms import stft as stft

_publish(globals())

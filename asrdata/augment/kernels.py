"""The passes over an utterance's samples that speed, noise and reverberation need.

Their last bits do not depend on the number of threads, as those of a dot product or of one long FFT do. So a worker
and the main process give the same tensors.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from numba import njit

_kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_BLOCK = 2048  # samples at least; each FFT covers two blocks
_TILE_SAMPLES = 280_000  # in one call to torch's FFT, which makes its plan anew each time. More leave the cache.
_BAND = 288  # bins that are filtered at a time, so that their partitions stay in the fastest cache
_WINDOW = 1024  # samples at least in each FFT of a change of speed
_PASSBAND, _STOPBAND_DECIBELS = 0.91, 100  # of its filter; the first is a share of the lower Nyquist frequency


@_kernel
def energy(wave: np.ndarray) -> float:
    total = 0.0
    for i in range(len(wave)):
        total += np.float64(wave[i]) * np.float64(wave[i])
    return total


@_kernel
def scale_and_add(values: np.ndarray, scale: np.float32, other: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = scale * values[i] + other[i]


def resample_by(wave: np.ndarray, down: int, up: int) -> np.ndarray:
    """Make `up` samples of every `down`, by cutting or padding the spectra of overlapping windows."""
    steps, margin, lowpass = _resampler(down, up, _WINDOW)
    hop, length = steps - 2 * margin, max(len(wave) * up // down, 1)
    rows = np.empty((-(-length // (hop * up)), hop * up), np.float32)
    for first, spectra in _spectra_of_windows(wave, len(rows), steps * down, hop * down, margin * down):
        spectra[:, : len(lowpass)] *= lowpass
        rows[first : first + len(spectra)] = _waves(spectra, steps * up)[:, margin * up : -margin * up]
    return rows.ravel()[:length]


def convolve(wave: np.ndarray, response: np.ndarray, start: int, down: int = 1, up: int = 1) -> np.ndarray:
    """Resample as `resample_by` does, and return as many samples of the full convolution from `start` on.

    This is partitioned overlap-save. Resampling costs no FFT of its own, as it only cuts or pads the same spectra.
    """
    steps, margin, lowpass = _resampler(down, up, 2 * _BLOCK)
    hop, length = steps // 2 - margin, max(len(wave) * up // down, 1)
    block, lead = hop * up, hop + margin  # a window ends with its block, but for the margin
    padded = np.zeros((-(-len(response) // block), steps * up), np.float32)
    for partition, taps in enumerate(padded):
        some = response[partition * block : (partition + 1) * block]
        taps[: len(some)] = some
    filters = _in_bands(_spectra(torch.from_numpy(padded)), lowpass)
    recent, rows = np.zeros_like(filters), np.empty((-(-(start + length) // block), block), np.float32)
    for first, spectra in _spectra_of_windows(wave, len(rows), steps * down, hop * down, lead * down):
        _filter(spectra, len(lowpass), first, filters, recent)
        rows[first : first + len(spectra)] = _waves(spectra, steps * up)[:, lead * up : lead * up + block]
    return rows.ravel()[start : start + length]


@cache
def _resampler(down: int, up: int, window: int) -> tuple[int, int, np.ndarray]:
    """Return a window and its margins, in steps of `down` samples, and a Kaiser filter's gain for each real value."""
    if down == up:
        return window, 0, np.full(window + 2, 1 / window, np.float32)
    nyquist = min(up / down, 1)
    reach = int((_STOPBAND_DECIBELS - 8) / (2 * 2.285 * np.pi * (1 - _PASSBAND) * nyquist)) + 1
    margin, cutoff = -(-reach // down), nyquist * (1 + _PASSBAND) / 2
    steps = 1 << (max(-(-window // down), 8 * margin) - 1).bit_length()
    kaiser = np.kaiser(2 * reach + 1, 0.1102 * (_STOPBAND_DECIBELS - 8.7))
    taps = np.sinc(cutoff * np.arange(-reach, reach + 1)) * kaiser
    gains = np.fft.rfft(np.roll(np.pad(taps / taps.sum(), (0, steps * down - len(taps))), -reach)).real
    return steps, margin, (gains[: steps * min(down, up) // 2 + 1] / (steps * down)).astype(np.float32).repeat(2)


def _spectra_of_windows(
    wave: np.ndarray, count: int, size: int, hop: int, lead: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield some at a time, with the number of their first. Window 0 starts `lead` samples before the wave."""
    signal = np.empty(max((count - 1) * hop + size, lead + len(wave)), np.float32)
    signal[:lead], signal[lead : lead + len(wave)], signal[lead + len(wave) :] = 0, wave, 0
    windows, tile = torch.from_numpy(signal).unfold(0, size, hop)[:count], max(_TILE_SAMPLES // size, 1)
    for first in range(0, count, tile):
        yield first, _spectra(windows[first : first + tile])


def _waves(spectra: np.ndarray, size: int) -> np.ndarray:
    return torch.fft.irfft(torch.from_numpy(spectra.view(np.complex64)), size, norm="forward").numpy()


def _spectra(windows: torch.Tensor) -> np.ndarray:
    """Return rows of real and imaginary pairs."""
    return torch.fft.rfft(windows).numpy().view(np.float32)


@_kernel
def _in_bands(spectra: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Return (band, row, real or imaginary, bin), in which sums run in SIMD lanes. Zeros make the rows even."""
    bands = np.zeros((-(-len(gains) // (2 * _BAND)), len(spectra) + len(spectra) % 2, 2, _BAND), np.float32)
    for band in range(len(bands)):
        scales = gains[2 * _BAND * band :][: 2 * _BAND]
        for row in range(len(spectra)):
            pairs, re, im = spectra[row, 2 * _BAND * band :], bands[band, row, 0], bands[band, row, 1]
            for k in range(len(scales) // 2):
                even, odd = np.uint64(2 * k), np.uint64(2 * k + 1)
                re[k], im[k] = pairs[even] * scales[even], pairs[odd] * scales[odd]
    return bands


@_kernel
def _filter(spectra: np.ndarray, values: int, first: int, filters: np.ndarray, recent: np.ndarray) -> None:
    """Replace each block's spectrum by the sum of its own and the earlier ones', each times its partition's filter.

    That is done to the first `values` of each. `first` is the number of the first block, and `recent` keeps the earlier
    spectra, laid out as `filters` is.
    """
    partitions, real, imaginary = filters.shape[1], np.empty(_BAND, np.float32), np.empty(_BAND, np.float32)
    for band in range(len(filters)):
        taps, ring = filters[band], recent[band]
        for block in range(first, first + len(spectra)):
            pairs, slot = spectra[block - first, 2 * _BAND * band : values][: 2 * _BAND], block % partitions
            bins, new_re, new_im = len(pairs) // 2, ring[slot, 0], ring[slot, 1]
            for k in range(bins):
                new_re[k], new_im[k] = pairs[np.uint64(2 * k)], pairs[np.uint64(2 * k + 1)]
                real[k] = imaginary[k] = 0
            # Two partitions at a time halve the loads and stores of the sums: x * h + y * g.
            for one in range(0, partitions, 2):
                x_re, x_im, h_re, h_im = ring[slot - one, 0], ring[slot - one, 1], taps[one, 0], taps[one, 1]
                two = one + 1
                y_re, y_im, g_re, g_im = ring[slot - two, 0], ring[slot - two, 1], taps[two, 0], taps[two, 1]
                for k in range(bins):
                    sum_re = x_re[k] * h_re[k] - x_im[k] * h_im[k] + y_re[k] * g_re[k] - y_im[k] * g_im[k]
                    sum_im = x_re[k] * h_im[k] + x_im[k] * h_re[k] + y_re[k] * g_im[k] + y_im[k] * g_re[k]
                    real[k], imaginary[k] = real[k] + sum_re, imaginary[k] + sum_im
            for k in range(bins):
                pairs[np.uint64(2 * k)], pairs[np.uint64(2 * k + 1)] = real[k], imaginary[k]

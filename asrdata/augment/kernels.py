"""The passes over an utterance's samples that speed, noise and reverberation need.

Their last bits do not depend on the number of threads, as those of a dot product or of one long FFT do. So a worker
and the main process give the same tensors.
"""

from functools import cache

import numpy as np
import torch
from numba import njit

_kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_BLOCK = 2048  # samples; each FFT covers two blocks
_TILE_SAMPLES = 280_000  # in one call to torch's FFT, which makes its plan anew each time. More leave the cache.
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
    steps, margin, lowpass = _resampler(down, up)
    hop, count = (steps - 2 * margin) * down, -(-len(wave) // ((steps - 2 * margin) * down))
    signal = np.empty(count * hop + 2 * margin * down, np.float32)
    signal[: (first := margin * down)], signal[first : first + len(wave)], signal[first + len(wave) :] = 0, wave, 0
    windows = torch.from_numpy(signal).unfold(0, steps * down, hop)
    rows, tile = np.empty((count, (steps - 2 * margin) * up), np.float32), max(_TILE_SAMPLES // (steps * down), 1)
    for first in range(0, count, tile):
        spectra = torch.fft.rfft(windows[first : first + tile])
        spectra.numpy().view(np.float32)[:, : len(lowpass)] *= lowpass
        changed = torch.fft.irfft(spectra, steps * up, norm="forward").numpy()
        rows[first : first + tile] = changed[:, margin * up : -margin * up]
    return rows.ravel()[: max(len(wave) * up // down, 1)]


@cache
def _resampler(down: int, up: int) -> tuple[int, int, np.ndarray]:
    """Return a window and its margins, in steps of `down` samples, and a Kaiser filter's gain for each real value."""
    nyquist = min(up / down, 1)
    reach = int((_STOPBAND_DECIBELS - 8) / (2 * 2.285 * np.pi * (1 - _PASSBAND) * nyquist)) + 1
    margin, cutoff = -(-reach // down), nyquist * (1 + _PASSBAND) / 2
    steps = 1 << (max(-(-_WINDOW // down), 8 * margin) - 1).bit_length()
    taps = np.sinc(cutoff * np.arange(-reach, reach + 1)) * np.kaiser(
        2 * reach + 1, 0.1102 * (_STOPBAND_DECIBELS - 8.7)
    )
    gains = np.fft.rfft(np.roll(np.pad(taps / taps.sum(), (0, steps * down - len(taps))), -reach)).real
    return steps, margin, (gains[: steps * min(down, up) // 2 + 1] / (steps * down)).astype(np.float32).repeat(2)


def convolve(wave: np.ndarray, response: np.ndarray, start: int) -> np.ndarray:
    """Return `len(wave)` samples of the full convolution from `start` on, by partitioned overlap-save."""
    blocks, partitions = -(-(start + len(wave)) // _BLOCK), -(-len(response) // _BLOCK)
    padded = np.zeros((partitions, 2 * _BLOCK), np.float32)
    for partition, taps in enumerate(padded):
        some = response[partition * _BLOCK : (partition + 1) * _BLOCK]
        taps[: len(some)] = some
    filters = np.ascontiguousarray(_spectra(torch.from_numpy(padded)).reshape(partitions, -1, 2).swapaxes(1, 2))
    filters *= np.float32(1 / (2 * _BLOCK))
    recent, sums = np.empty_like(filters), np.empty_like(filters[0])
    signal = np.empty((blocks + 1) * _BLOCK, np.float32)
    signal[:_BLOCK], signal[_BLOCK : _BLOCK + len(wave)], signal[_BLOCK + len(wave) :] = 0, wave, 0
    windows, rows = torch.from_numpy(signal).unfold(0, 2 * _BLOCK, _BLOCK), signal.reshape(-1, _BLOCK)
    for first in range(0, blocks, tile := _TILE_SAMPLES // (2 * _BLOCK)):
        spectra = _spectra(windows[first : first + tile])
        _filter(spectra, first, filters, recent, sums)
        wet = torch.fft.irfft(torch.from_numpy(spectra.view(np.complex64)), norm="forward").numpy()
        rows[first : first + len(wet)] = wet[:, _BLOCK:]  # over samples that no later window covers
    return signal[start : start + len(wave)]


def _spectra(windows: torch.Tensor) -> np.ndarray:
    """Return rows of real and imaginary pairs."""
    return torch.fft.rfft(windows).numpy().view(np.float32)


@_kernel
def _filter(spectra: np.ndarray, first: int, filters: np.ndarray, recent: np.ndarray, sums: np.ndarray) -> None:
    """Replace each block's spectrum by the sum of its own and the earlier ones', each times its partition's filter.

    `first` is the number of the first block. `recent` keeps the earlier spectra, and like `filters` and `sums` has
    the real and the imaginary values apart, so that the sums run in SIMD lanes.
    """
    partitions, bins = len(filters), filters.shape[2]
    real, imaginary = sums[0], sums[1]
    for block in range(first, first + len(spectra)):
        pairs, a, b = spectra[block - first], recent[block % partitions, 0], recent[block % partitions, 1]
        for k in range(bins):
            a[k], b[k] = pairs[np.uint64(2 * k)], pairs[np.uint64(2 * k + 1)]
        for k in range(bins):
            real[k] = imaginary[k] = 0
        for partition in range(min(partitions, block + 1)):
            earlier = (block - partition) % partitions
            a, b, c, d = recent[earlier, 0], recent[earlier, 1], filters[partition, 0], filters[partition, 1]
            for k in range(bins):
                x, y, u, v = a[k], b[k], c[k], d[k]
                real[k] += x * u - y * v
                imaginary[k] += x * v + y * u
        for k in range(bins):
            pairs[np.uint64(2 * k)], pairs[np.uint64(2 * k + 1)] = real[k], imaginary[k]

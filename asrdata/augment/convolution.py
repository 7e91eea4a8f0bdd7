"""Convolution with a long response, cut into blocks.

One FFT as long as the response would be simpler. But it is slower, and its last bits depend on the number of
threads, so a worker and the main process would give different tensors.
"""

import numpy as np
import torch
from numba import njit

_BLOCK = 2048  # samples; each FFT covers two blocks


def convolve(wave: np.ndarray, response: np.ndarray, start: int) -> np.ndarray:
    """Return `len(wave)` samples of the full convolution, from `start` on."""
    blocks, parts = -(-(start + len(wave)) // _BLOCK), -(-len(response) // _BLOCK)
    # Overlapping windows cut both: each part of the response is followed by a block of zeros.
    line = np.zeros((2 * parts + blocks + 1, _BLOCK), np.float32)
    line[: 2 * parts : 2] = np.pad(response, (0, -len(response) % _BLOCK)).reshape(parts, _BLOCK)
    line[2 * parts + 1 :].reshape(-1)[: len(wave)] = wave
    windows = torch.from_numpy(line.reshape(-1)).unfold(0, 2 * _BLOCK, _BLOCK)
    filters, spectra = torch.fft.rfft(windows[: 2 * parts : 2]), torch.fft.rfft(windows[2 * parts :])
    _filter(spectra.numpy().view(np.float32), filters.numpy().view(np.float32))
    return torch.fft.irfft(spectra).numpy()[:, _BLOCK:].reshape(-1)[start : start + len(wave)]


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _filter(spectra: np.ndarray, filters: np.ndarray) -> None:
    """Replace each block's spectrum by the sum of its own and the earlier ones', each times its part's filter.

    The rows hold real and imaginary pairs. They are taken apart first, which lets the sums run in SIMD lanes.
    """
    parts, bins = len(filters), spectra.shape[1] // 2
    taps, recent = np.empty((parts, 2, bins), np.float32), np.empty((parts, 2, bins), np.float32)
    real, imaginary = np.empty(bins, np.float32), np.empty(bins, np.float32)
    for part in range(parts):
        _take_apart(filters[part], taps[part, 0], taps[part, 1])
    for block in range(len(spectra)):
        pairs = spectra[block]
        _take_apart(pairs, recent[block % parts, 0], recent[block % parts, 1])
        real[:], imaginary[:] = 0, 0
        for part in range(min(parts, block + 1)):
            earlier = (block - part) % parts
            a, b, c, d = recent[earlier, 0], recent[earlier, 1], taps[part, 0], taps[part, 1]
            for k in range(bins):
                real[k] += a[k] * c[k] - b[k] * d[k]
                imaginary[k] += a[k] * d[k] + b[k] * c[k]
        for k in range(bins):
            pairs[np.uint64(2 * k)], pairs[np.uint64(2 * k + 1)] = real[k], imaginary[k]


@njit(cache=True, nogil=True)
def _take_apart(pairs: np.ndarray, real: np.ndarray, imaginary: np.ndarray) -> None:
    for k in range(len(real)):
        real[k], imaginary[k] = pairs[np.uint64(2 * k)], pairs[np.uint64(2 * k + 1)]

"""An acoustic fingerprint that survives codecs, resampling and gain: one 32-bit code for every 10 ms.

As in Haitsma and Kalker's (2002), a bit tells whether the level difference between two neighbouring bands rises or
falls. Thirty bits come from the telephone band, and two are flags.
"""

from functools import cache

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

FRAMES_PER_SECOND = 100
BITS = 30
IS_SOUND = 1 << BITS  # louder than the background, so that a copy must agree here
IS_ANCHOR = 2 << BITS  # the frame of its neighbourhood whose bits a codec is least likely to flip

_RATE, _WINDOW, _HOP = 8000, 1024, 80
_LOW_HZ, _HIGH_HZ = 300, 3300
_LAG_FRAMES = 8  # over which the rise or fall is measured
_SAFE_MARGIN = 0.5  # of a change in log energy, beyond which a bit seldom flips
_ANCHOR_REACH, _LEVEL_REACH = 5, 100  # frames on each side
_OVER_FLOOR_DECIBELS, _UNDER_PEAK_DECIBELS = 6.0, 30.0
_STEP_FRAMES = 24  # transformed at a time, to stay in the processor's cache


class Fingerprinter:
    """Takes a recording's mono samples in blocks of any size, and keeps 12 bytes for each frame.

    >>> fingerprinter = Fingerprinter(16000)
    >>> fingerprinter.add(np.zeros(32000, np.float32))
    >>> len(fingerprinter.finish())
    180
    """

    def __init__(self, rate: int) -> None:
        self._resampler = soxr.ResampleStream(rate, _RATE, 1, quality="LQ")
        self._pending = np.empty(0, np.float32)
        self._frames = [_frames(np.empty((0, BITS + 1), np.float32))]

    def add(self, samples: np.ndarray, last: bool = False) -> None:
        wave = np.concatenate([self._pending, self._resampler.resample_chunk(samples, last)])
        if len(wave) >= _WINDOW + _LAG_FRAMES * _HOP:
            energies = _band_energies(sliding_window_view(wave, _WINDOW)[::_HOP])
            self._frames.append(_frames(energies))
            wave = wave[(len(energies) - _LAG_FRAMES) * _HOP :]
        self._pending = wave

    def finish(self) -> np.ndarray:
        self.add(np.empty(0, np.float32), last=True)
        codes, decibels, reliability = (np.concatenate(some) for some in zip(*self._frames, strict=True))
        if len(codes):
            floor, peak = -_running_max(-decibels, _LEVEL_REACH), _running_max(decibels, _LEVEL_REACH)
            is_sound = (decibels > floor + _OVER_FLOOR_DECIBELS) & (decibels > peak - _UNDER_PEAK_DECIBELS)
            reliability *= is_sound
            codes[is_sound] |= IS_SOUND
            codes[is_sound & (reliability == _running_max(reliability, _ANCHOR_REACH))] |= IS_ANCHOR
        return codes


def _band_energies(frames: np.ndarray) -> np.ndarray:
    """No product of matrices sums the bands: BLAS would start threads in every worker, which then slow each other."""
    window, edges = _filters()
    energies = []
    for first in range(0, len(frames), _STEP_FRAMES):
        # NumPy keeps to single precision only if it has to scale.
        spectra = np.fft.rfft(frames[first : first + _STEP_FRAMES] * window, norm="ortho")
        parts = spectra.astype(np.complex64, copy=False).view(np.float32)[:, edges[0] : edges[-1]]
        energies.append(np.add.reduceat(np.square(parts), edges[:-1] - edges[0], axis=1))
    return np.concatenate(energies) + 1e-15


def _frames(energies: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the frames' bits, levels and reliabilities."""
    slopes = np.diff(np.log(energies), axis=1)
    changes = slopes[_LAG_FRAMES:] - slopes[:-_LAG_FRAMES]
    codes = np.packbits(changes > 0, axis=1, bitorder="little").view("<u4")[:, 0]
    levels = 10 * np.log10(energies.sum(axis=1))
    reliability = np.minimum(np.abs(changes), _SAFE_MARGIN).sum(axis=1)
    return codes, np.minimum(levels[_LAG_FRAMES:], levels[:-_LAG_FRAMES]), reliability


@cache
def _filters() -> tuple[np.ndarray, np.ndarray]:
    """Return the window, and the bands' edges among a spectrum's real and imaginary parts."""
    hertz = np.fft.rfftfreq(_WINDOW, 1 / _RATE).repeat(2)
    edges = np.geomspace(_LOW_HZ + 700, _HIGH_HZ + 700, BITS + 2) - 700  # equal on the mel scale
    return np.hanning(_WINDOW).astype(np.float32), hertz.searchsorted(edges)


def _running_max(values: np.ndarray, reach: int) -> np.ndarray:
    """Return the largest value within `reach` of each, by doubling the width."""
    values, width = np.pad(values, reach, constant_values=-np.inf), 1
    while step := min(width, 2 * reach + 1 - width):
        values, width = np.maximum(values[:-step], values[step:]), width + step
    return values

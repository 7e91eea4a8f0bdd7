"""The element-wise passes of feature extraction, fused and compiled with Numba.

Done as separate NumPy or torch operations, each pass would stream the utterance through memory again.
Loops run over zero-based slices, because that is the form that LLVM vectorises. Their lengths are not
constants, or it would unroll them into scalar code instead.
"""

import numpy as np
from numba import njit

_kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_TILE_FRAMES = 64


@_kernel
def window_frames(
    wave: np.ndarray,
    shift: int,
    window: np.ndarray,
    preemphasis: float,
    remove_dc: bool,
    frames: np.ndarray,
    energies: np.ndarray,
    centred: np.ndarray,
) -> None:
    """Fill `frames` with windowed frames, and `energies`, unless empty, with their raw energies."""
    size = len(window)
    factor = np.float32(preemphasis)
    later, later_window = centred[1:], window[1:]
    for frame in range(len(frames)):
        samples = wave[frame * shift : frame * shift + size]
        mean = np.float32(0)
        if remove_dc:
            for i in range(size):
                mean += samples[i]
            mean /= np.float32(size)
        # A pass of its own, to round as Kaldi does. Folded into pre-emphasis, it doubles the error in
        # nearly silent bins.
        for i in range(size):
            centred[i] = samples[i] - mean
        if len(energies):
            energy = np.float32(0)
            for i in range(size):
                energy += centred[i] * centred[i]
            energies[frame] = energy
        frames[frame, 0] = (centred[0] - factor * centred[0]) * window[0]
        out = frames[frame, 1:size]
        for i in range(size - 1):
            out[i] = (later[i] - factor * centred[i]) * later_window[i]


@_kernel
def filter_power(
    spectrum: np.ndarray, banks: np.ndarray, spans: np.ndarray, magnitude: bool, floor: float, out: np.ndarray
) -> None:
    """Apply triangular filters to the power of a spectrum given as (frames, real and imaginary pairs).

    `spans` holds each filter's range of non-zero bins: about two products per FFT bin instead of one
    per filter. Tiles of frames are transposed, so that the short sums run across frames in SIMD lanes.
    """
    row_power = np.zeros((_TILE_FRAMES, banks.shape[1]), np.float32)
    power = np.zeros((banks.shape[1], _TILE_FRAMES), np.float32)
    _filter_tiles(spectrum, banks, spans, magnitude, floor, out, row_power, power, np.empty(_TILE_FRAMES, np.float32))


@_kernel
def _filter_tiles(
    spectrum: np.ndarray,
    banks: np.ndarray,
    spans: np.ndarray,
    magnitude: bool,
    floor: float,
    out: np.ndarray,
    row_power: np.ndarray,
    power: np.ndarray,
    total: np.ndarray,
) -> None:
    bins = banks.shape[1]
    for first in range(0, len(out), _TILE_FRAMES):
        count = min(_TILE_FRAMES, len(out) - first)
        for frame in range(count):
            pairs, row = spectrum[first + frame], row_power[frame]
            for k in range(bins):
                real, imaginary = pairs[np.uint64(2 * k)], pairs[np.uint64(2 * k + 1)]
                row[k] = real * real + imaginary * imaginary
            if magnitude:
                for k in range(bins):
                    row[k] = np.sqrt(row[k])
        for k in range(bins):
            for frame in range(len(total)):
                power[k, frame] = row_power[frame, k]
        tile = out[first : first + count]
        for bank in range(len(banks)):
            for frame in range(len(total)):
                total[frame] = 0
            weights = banks[bank, spans[bank, 0] : spans[bank, 1]]
            covered = power[spans[bank, 0] : spans[bank, 1]]
            for k in range(len(weights)):
                weight = weights[k]
                for frame in range(len(total)):
                    total[frame] += weight * covered[k, frame]
            for frame in range(count):
                tile[frame, bank] = max(total[frame], np.float32(floor))


@_kernel
def column_moments(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's sum and sum of squares, in float64."""
    sums, squares = np.zeros(features.shape[1]), np.zeros(features.shape[1])
    for frame in range(len(features)):
        for column in range(features.shape[1]):
            value = np.float64(features[frame, column])
            sums[column] += value
            squares[column] += value * value
    return sums, squares


@_kernel
def standardize(features: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> None:
    for frame in range(len(features)):
        for column in range(features.shape[1]):
            features[frame, column] = (features[frame, column] - mean[column]) * scale[column]


@njit(cache=True, nogil=True)
def widen_halves(halves: np.ndarray, out: np.ndarray) -> None:
    """Convert finite float16 values, given as flat uint16, to float32 exactly and faster than NumPy."""
    for i in range(len(halves)):
        moved = np.uint32((np.int16(halves[i]) << 13) & 0x8FFFFFFF)  # extending the sign puts it in its new place
        out[i] = moved.view(np.float32) * np.float32(2.0**112)

"""What speed, a room, noise and a telephone do to mono float32 samples. Only speed changes the length."""

from fractions import Fraction
from functools import lru_cache

import numpy as np

from asrdata.audio import resample
from asrdata.augment.augment import perturbed_length

_TELEPHONE_RATE = 8000
_MU, _LEVELS = 255, 127  # on each side of 0
_SPEED_STEPS = 100


def change_speed(wave: np.ndarray, speed: float) -> np.ndarray:
    if speed == 1:
        return wave
    from asrdata.augment.kernels import resample_by

    changed = resample_by(wave, *ratio) if (ratio := _ratio(speed)) else resample(wave, speed, 1)
    return changed[: perturbed_length(np.array(len(wave)), speed)]


def reverberate(wave: np.ndarray, response: np.ndarray, speed: float = 1) -> np.ndarray:
    """Change the speed, and then convolve. The power is kept.

    The direct path, which is the response's largest absolute value, adds no delay.
    """
    from asrdata.augment.kernels import convolve, energy

    if not (ratio := _ratio(speed)):
        return reverberate(change_speed(wave, speed), response)
    peak, length = int(np.abs(response).argmax()), int(perturbed_length(np.array(len(wave)), speed))
    power = energy(wave) / len(wave)
    # Taps further from the peak than the wave is long reach nothing that is kept.
    first, stop = max(peak - length, 0), min(peak + length, len(response) - int((response[::-1] != 0).argmax()))
    wet = convolve(wave, response[first:stop] / abs(response[peak]), peak - first, *ratio)[:length]
    if wet_energy := energy(wet):
        wet *= np.float32((power * len(wet) / wet_energy) ** 0.5)
    return wet


@lru_cache
def _ratio(speed: float) -> tuple[int, int] | None:
    """Speeds in hundredths, as the usual ones are, take less than half the time of a general resampler."""
    ratio = Fraction(speed).limit_denominator(_SPEED_STEPS)
    return ratio.as_integer_ratio() if abs(ratio - speed) <= 1e-7 else None  # a plan's may be in single precision


def add_noise(wave: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    """`noise` is as long as the wave, not silent, and overwritten. Nothing is clipped: that would change the ratio."""
    from asrdata.augment.kernels import energy, scale_and_add

    mixed = np.require(noise, np.float32, ["C", "W"])
    scale_and_add(mixed, np.float32((energy(wave) / energy(noise)) ** 0.5 * 10 ** (-snr_db / 20)), wave)
    return mixed


def telephone(wave: np.ndarray, rate: int) -> np.ndarray:
    """Pass through 8 kHz and 8-bit μ-law. A wave beyond full scale is turned down for that, instead of clipped."""
    line_rate = min(rate, _TELEPHONE_RATE)
    narrow = resample(np.pad(wave, (0, rate // line_rate + 1)), rate, line_rate)
    magnitudes = np.abs(narrow)
    full_scale = max(float(magnitudes.max()), 1)
    codes = np.rint(np.log1p(magnitudes * np.float32(_MU / full_scale)) * np.float32(_LEVELS / np.log1p(_MU)))
    levels = (np.expm1(np.arange(_LEVELS + 1) / _LEVELS * np.log1p(_MU)) * full_scale / _MU).astype(np.float32)
    wide = resample(np.copysign(levels[codes.astype(np.uint8)], narrow), line_rate, rate)[: len(wave)]
    # As in a 16-bit recording of a call. Otherwise the features above 4 kHz would be the FFT's rounding errors.
    step = np.float32(full_scale / 32768)
    return np.rint(wide / step) * step


def amplify(wave: np.ndarray, gain_db: float) -> np.ndarray:
    return wave * np.float32(10 ** (gain_db / 20))

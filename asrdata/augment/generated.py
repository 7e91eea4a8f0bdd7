"""Noise and impulse responses for when no recordings are given."""

import numpy as np

_PERIOD = 1 << 16  # samples after which generated noise repeats
_FLAT_BELOW_HZ = 100  # or nearly all of brown noise's power would be rumble
_DECAY_SECONDS = (0.15, 0.8)  # to fall by 60 dB
_DIRECT_DB = (-3, 10)  # the direct path's energy over that of the echoes


class GeneratedNoise:
    """Steady noise, coloured anywhere between white and brown."""

    digest = "generated"
    description = "generated noise, as augment.noise names no recordings"

    def draw(self, rng: np.random.Generator, rate: int, length: int, clean_length: int) -> tuple[np.ndarray, str]:
        slope, hertz = rng.uniform(0, 2), np.fft.rfftfreq(_PERIOD, 1 / rate).astype(np.float32)
        spectrum = rng.standard_normal(2 * len(hertz), np.float32).view(np.complex64)
        period = np.fft.irfft(spectrum * np.maximum(hertz / _FLAT_BELOW_HZ, 1) ** np.float32(-slope / 2))
        return np.resize(period.astype(np.float32), length), f"generated, falling {3 * slope:.1f} dB an octave"


class SyntheticResponses:
    """A direct path, then noise that dies away exponentially."""

    digest = "generated"
    description = "synthetic responses, as augment.rirs names no recordings"

    def draw(self, rng: np.random.Generator, rate: int) -> tuple[np.ndarray, str]:
        seconds, direct_db = rng.uniform(*_DECAY_SECONDS), rng.uniform(*_DIRECT_DB)
        length = max(round(seconds * rate), 2)
        response = rng.standard_normal(length) * np.logspace(0, -3, length)
        response *= 10 ** (-direct_db / 20) / np.sqrt(np.square(response).sum())
        response[0] = 1
        return response.astype(np.float32), f"synthetic, with an RT60 of {seconds:.2f} s"

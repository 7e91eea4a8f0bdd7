"""Whether two waveforms are one recording, as a file and its conversion are."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asrdata.audio.decode import decode, probe, resample
from asrdata.audio.recording import DURATION_TOLERANCE_SECONDS, Clip
from asrdata.errors import AsrDataError

_RATE = 4000  # every codec keeps the waveform's band below 2 kHz best
_EXCERPT_SECONDS = 8.0
_LEAST_CORRELATION = 0.5
_SILENCE = 1e-4  # of full scale, as a root mean square
_LOW_HZ, _WINDOW = 250, 128
_LAG_SAMPLES = _RATE // 20
_LEAST_COHERENCE = 0.73  # Opus at 8 kbit/s keeps more. Speech that is spliced anew from the same words has less.


def distinct_recordings(files: Iterable[Path]) -> list[Path]:
    """Return the first file of each recording. One that cannot be read counts as another recording."""
    kept: list[Path] = []
    for file in files:
        with suppress(AsrDataError):
            if any(_are_same(Clip(str(other)), Clip(str(file))) for other in kept):
                continue
        kept.append(file)
    return kept


def are_coherent(first: Clip, second: Clip) -> bool:
    """Whether two excerpts, which start within 50 ms of each other, differ by little more than a delay and a filter."""
    waves = [resample(*decode(clip), _RATE) for clip in (first, second)]
    length = max(min(map(len, waves)), _WINDOW)
    one, other = (np.pad(wave, (0, _WINDOW))[:length] for wave in waves)
    size = 1 << (length + _LAG_SAMPLES).bit_length()
    cross = np.fft.rfft(one, size) * np.fft.rfft(other, size).conj()
    cross[: size * _LOW_HZ // _RATE] = 0
    envelope = np.abs(np.fft.ifft(cross / np.sqrt(np.abs(cross) + 1e-20), size))  # which no shift of phase changes
    other = np.roll(other, np.roll(envelope, _LAG_SAMPLES)[: 2 * _LAG_SAMPLES + 1].argmax() - _LAG_SAMPLES)
    frames = (sliding_window_view(wave, _WINDOW)[:: _WINDOW // 2] * np.hanning(_WINDOW) for wave in (one, other))
    spectra, others = (np.fft.rfft(some)[:, _WINDOW * _LOW_HZ // _RATE + 1 : -4] for some in frames)
    cross = spectra * others.conj()
    cross /= (np.abs(cross) + 1e-30) ** 0.75  # so that one loud word does not decide
    return bool(np.abs(cross.sum(axis=0)).sum() > _LEAST_COHERENCE * np.abs(cross).sum())


def _are_same(first: Clip, second: Clip) -> bool:
    """Compare the lengths, and then the waveforms around the middle, allowing for a codec's delay and for gain."""
    lengths = [frames / rate for frames, rate in map(probe, (first, second))]
    if max(lengths) - min(lengths) > DURATION_TOLERANCE_SECONDS:
        return False
    seconds = min(*lengths, _EXCERPT_SECONDS)
    excerpts = (replace(clip, offset=(min(lengths) - seconds) / 2, duration=seconds) for clip in (first, second))
    one, other = (wave - wave.mean() for wave in (resample(*decode(clip), _RATE) for clip in excerpts))
    if max(one.std(), other.std()) < _SILENCE:
        return True
    lag = round(DURATION_TOLERANCE_SECONDS * _RATE)
    size = 1 << (max(len(one), len(other)) + lag).bit_length()
    products = np.fft.irfft(np.fft.rfft(one, size) * np.fft.rfft(other, size).conj(), size)
    best = np.abs(np.roll(products, lag)[: 2 * lag + 1]).max()
    return bool(best > _LEAST_CORRELATION * np.linalg.norm(one) * np.linalg.norm(other))

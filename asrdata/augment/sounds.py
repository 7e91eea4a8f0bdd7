"""Noise and impulse responses: drawn from recordings, each equally likely, or generated if none are given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from asrdata.audio import resample
from asrdata.augment.index import Sound, SoundIndex, is_silent, read_span
from asrdata.core.fingerprints import fingerprint
from asrdata.errors import DataError

_TRIES = 20  # for a span that is not silent, before one is put on a recording's loudest moment
_MARGIN_FRAMES = 8  # so that a resampled span is never short
_KEPT_SAMPLES = 10_000_000  # recordings with no more than these in all stay in memory, which takes 40 MB
_PERIOD = 1 << 16  # samples after which generated noise repeats
_FLAT_BELOW_HZ = 100  # or nearly all of brown noise's power would be rumble
_DECAY_SECONDS = (0.15, 0.8)  # to fall by 60 dB
_DIRECT_DB = (-3, 10)  # the direct path's energy over that of the echoes

Read = Callable[[int, int], np.ndarray]  # from a sound's first frame and a count to the samples, which may be shared


@dataclass(frozen=True)
class Recorded:
    indexes: Sequence[SoundIndex]
    _decoded: dict[tuple[int, int], np.ndarray] = field(default_factory=dict, compare=False, repr=False)

    @property
    def digest(self) -> str:
        """Covers the samples and their order but no path, so a moved source is the same source."""
        return fingerprint([index.table.meta["digest"] for index in self.indexes])

    @property
    def description(self) -> str:
        seconds, others = (sum(index.table.meta[key] for index in self.indexes) for key in ("seconds", "others"))
        count, length = (
            sum(map(len, self.indexes)),
            f"{seconds / 3600:,.1f} h" if seconds > 3600 else f"{seconds:.1f} s",
        )
        left_out = f", without {others:,} that the names of their folders mark as the other kind" * bool(others)
        return f"{count:,} recording{'s' * (count > 1)} ({length}, fingerprint {self.digest[:8]}){left_out}"

    @cached_property
    def _is_small(self) -> bool:
        return sum(int(index.table.array("frames").sum()) for index in self.indexes) <= _KEPT_SAMPLES

    def _choose(self, rng: np.random.Generator) -> tuple[Read, Sound, str]:
        number = int(rng.integers(sum(map(len, self.indexes))))
        for source, index in enumerate(self.indexes):  # noqa: B007
            if number < len(index):
                break
            number -= len(index)
        sound = index[number]

        def from_file(start: int, frames: int) -> np.ndarray:
            span = read_span(index.manifest.clip(sound.row), sound.rate, sound.first + start, frames)
            return np.ascontiguousarray(span[:, sound.channel])

        def from_memory(start: int, frames: int) -> np.ndarray:
            if (source, number) not in self._decoded:
                self._decoded[source, number] = from_file(0, sound.frames)
            return self._decoded[source, number][start : start + frames]

        return from_memory if self._is_small else from_file, sound, index.manifest.ids.text(sound.row)


class RecordedNoise(Recorded):
    def draw(self, rng: np.random.Generator, rate: int, length: int, clean_length: int) -> tuple[np.ndarray, str]:
        """Return `length` samples that are not silent, and their origin. `clean_length` decides where they start."""
        for attempt in range(_TRIES + 1):
            read, sound, name = self._choose(rng)
            spare = sound.frames - _frames_for(clean_length, rate, sound)
            start = int(rng.random() * (spare + 1 if spare >= 0 else sound.frames))
            if attempt == _TRIES:
                start = max(sound.loudest - _frames_for(length, rate, sound) // 2, 0)
            span = resample(_looped(read, sound, start, _frames_for(length, rate, sound)), sound.rate, rate)[:length]
            if not is_silent(span):
                return span, f"{name} from {start / sound.rate:.2f} s"
        raise DataError(f"augment.noise: {name} is silent at {rate} Hz. Leave it out.")


class RecordedResponses(Recorded):
    def draw(self, rng: np.random.Generator, rate: int) -> tuple[np.ndarray, str]:
        read, sound, name = self._choose(rng)
        response = read(0, sound.frames)
        if sound.rate != rate:
            response = resample(np.pad(response, (0, sound.rate // rate + 1)), sound.rate, rate)
        if not response.any():
            raise DataError(f"augment.rirs: {name} is silent. Leave it out.")
        return response, name


def _frames_for(length: int, rate: int, sound: Sound) -> int:
    return length if rate == sound.rate else length * sound.rate // rate + _MARGIN_FRAMES


def _looped(read: Read, sound: Sound, start: int, frames: int) -> np.ndarray:
    if frames >= sound.frames:
        whole, (loops, rest) = read(0, sound.frames), divmod(start + frames, sound.frames)
        return np.concatenate([whole[start:], *[whole] * (loops - 1), whole[:rest]])
    span = read(start, min(frames, sound.frames - start))
    return span.copy() if len(span) == frames else np.concatenate([span, read(0, frames - len(span))])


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

"""WAV samples that NumPy reads in place: 16-bit ones for speed, and 24 bits in 32, which libsndfile misreads."""

import struct
from dataclasses import dataclass

import numpy as np

from asrdata.audio.headers import Extent
from asrdata.audio.recording import needs_converting

_INTEGER, _EXTENSIBLE = 1, 0xFFFE
_SAMPLED_WORDS = 4096


@dataclass(frozen=True)
class Pcm:
    name: str
    words: np.ndarray  # (frames, channels)
    rate: int
    low_24_bits: bool = False

    @property
    def channels(self) -> int:
        return self.words.shape[1]

    @property
    def frames(self) -> int:
        return len(self.words)

    def read(self, start: int, stop: int | None) -> np.ndarray:
        words = self.words[start:stop]
        if self.low_24_bits:
            if not _fills_low_bytes(words):
                raise _unknown_layout(self.name, 24, 4)
            words = words << 8
        return np.multiply(words, np.float32(256.0**-words.itemsize * 2), dtype=np.float32)


def open_pcm(extent: Extent, name: str) -> Pcm | None:
    if len(extent.wave_format) < 16:
        return None
    codec, channels, rate, byte_rate, frame_bytes, bits = struct.unpack_from("<HHIIHH", extent.wave_format)
    if codec == _EXTENSIBLE:
        codec = int.from_bytes(extent.wave_format[24:26], "little")
    if codec != _INTEGER or not (channels and rate):
        return None
    width = frame_bytes // channels
    if (bits, frame_bytes) == (16, 2 * channels):
        return Pcm(name, _words(extent, "<i2", channels), rate)
    if (bits, frame_bytes) == (24, 4 * channels):
        # ALSA puts the 24 bits at the bottom of each word and the standard at the top, under the same header.
        words = _words(extent, "<i4", channels)
        sampled = words[:: len(words) // _SAMPLED_WORDS + 1]
        if not sampled.any():
            sampled = words
        at_bottom, at_top = _fills_low_bytes(sampled), not (sampled & 0xFF).any()
        if at_bottom != at_top or not sampled.any():
            return Pcm(name, words, rate, at_bottom)
    if width > (bits + 7) // 8 and byte_rate == rate * frame_bytes:
        raise _unknown_layout(name, bits, width)
    return None


def _words(extent: Extent, kind: str, channels: int) -> np.ndarray:
    frames = len(extent.audio) // (np.dtype(kind).itemsize * channels)
    return np.frombuffer(extent.audio, kind, frames * channels).reshape(frames, channels)


def _fills_low_bytes(words: np.ndarray) -> bool:
    """Whether each top byte is only zeros or the sign."""
    return bool(((words >= -(1 << 23)) & (words < 1 << 24)).all())


def _unknown_layout(name: str, bits: int, width: int) -> Exception:
    return needs_converting(name, f"keeps {bits}-bit samples in {width} bytes, and does not show in which of them")

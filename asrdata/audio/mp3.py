"""MP3s of their true length, and segments that cost the same anywhere and equal a whole decode.

libsndfile only estimates the length of an MP3 without a Xing tag, and seeks by reading from the start. So it is
handed a short stream of its own: a few silent frames, then the frames that are wanted.
"""

import io
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import soundfile
import xxhash

from asrdata.audio.clip import Clip
from asrdata.audio.mp3_frames import FrameIndex, Kind, index_frames
from asrdata.audio.recording import truncated

_WARM_UP_FRAMES = 2  # a frame overlaps the one before, and so does the filter bank after it
_RESERVOIR_FRAMES = 256  # a frame's bits may start 511 bytes earlier, and the least frame holds few
_PHASE_FRAMES = 8  # the order of the decoder's sums repeats after this many, so starting in step keeps every bit
_KEPT_INDEXES = 4096
_INDEXED_AGAIN_BYTES = 1 << 17  # a smaller file is not worth a place among those


@dataclass(frozen=True)
class Mp3:
    name: str
    data: memoryview
    index: FrameIndex

    @property
    def rate(self) -> int:
        return self.index.kind.rate

    @property
    def channels(self) -> int:
        return self.index.kind.channels

    @property
    def frames(self) -> int:
        return self.index.length

    def read(self, start: int, stop: int | None) -> np.ndarray:
        index, kind = self.index, self.index.kind
        start, stop = start + index.skipped, min(index.length, index.length if stop is None else stop) + index.skipped
        if stop <= start:
            return np.empty((0, self.channels), np.float32)
        first = max(start // kind.samples - _WARM_UP_FRAMES, 0)
        lead = _PHASE_FRAMES + first % _PHASE_FRAMES
        wanted = index.frames(self.data, first, -(-stop // kind.samples))
        stream = b"".join([_silence(kind, 1) * (lead - 1), _silence(kind, 14, self._reservoir(first)), *wanted])
        shift = (lead - first) * kind.samples
        try:
            with soundfile.SoundFile(io.BytesIO(stream)) as file:
                samples = file.read(stop + shift, dtype="float32", always_2d=True)[start + shift :]
        except soundfile.LibsndfileError:
            raise truncated(self.name) from None
        if len(samples) < stop - start:
            raise truncated(self.name)
        return samples

    def _reservoir(self, first: int) -> bytes:
        """The bytes before a frame in which its own bits may start."""
        kind, held = self.index.kind, b""
        if kind.side_bytes and first:
            size = 511 if kind.samples == 1152 else 255
            for frame in reversed(self.index.frames(self.data, max(first - _RESERVOIR_FRAMES, 0), first)):
                checksum_bytes = 0 if frame[1] & 1 else 2
                if len(held := bytes(frame[4 + checksum_bytes + kind.side_bytes :]) + held) >= size:
                    return held[-size:]
        return held


def open_mp3(clip: Clip, data: memoryview) -> Mp3 | None:
    """A long recording's frames are counted once in each process, unless it changes."""
    slot = []
    if len(data) >= _INDEXED_AGAIN_BYTES:
        changed = Path(clip.path).stat().st_ctime_ns if clip.data is None else None
        slot = _index_slot(clip.path, len(data), changed, xxhash.xxh3_64_intdigest(bytes(data[:4096]) + data[-4096:]))
    if not slot and (index := index_frames(data, clip.path)):
        slot.append(index)
    return Mp3(clip.path, data, slot[0]) if slot else None


@lru_cache(_KEPT_INDEXES)
def _index_slot(*identity: object) -> list[FrameIndex]:
    """Where a recording's index is kept. The bytes are no part of the key, so that they are not kept too."""
    return []


def _silence(kind: Kind, bit_rate_index: int, ending: bytes = b"") -> bytes:
    """A silent frame. Where the least comes first, libsndfile's estimate of the length is never too short."""
    third_byte = bit_rate_index << 4 | kind.rate_bits
    header = bytes([0xFF, kind.second_byte, third_byte, 0xC0 if kind.channels == 1 else 0])
    return header + ending.rjust(kind.sizes[third_byte] - 4, b"\0")

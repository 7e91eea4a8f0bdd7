"""m4a, AAC, WebM and video files, through PyAV.

Samples are placed by their timestamps, so a segment is found by seeking and lies where a player or a subtitle has it.
"""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from asrdata.audio.encoded import BytesFile
from asrdata.audio.recording import empty, needs_converting
from asrdata.errors import ConfigError, ItemError, import_extra

log = logging.getLogger(__name__)

_WARM_UP_SECONDS = 1.0  # decoded before a segment, for the decoder's state to settle
_JITTER_SECONDS = 0.05  # timestamps that stray less than this from the count of samples are only imprecise
_LATE_START_SECONDS = 0.1  # audio that starts later than this after the picture is preceded by silence
_MAX_GAP_SECONDS = 600
_FAR_SECONDS = 10**6


class Media:
    """The first audio stream of a container."""

    def __init__(self, av: Any, data: memoryview, container: str, name: str) -> None:
        self._av, self._data, self._container, self.name = av, data, container, name
        with self._open() as (file, stream):
            head = list(islice(self._decode(file, stream), 8))
            if not head:
                raise empty(name)
            self.rate: int = head[0].sample_rate
            self.channels = len(head[0].layout.channels)
            self._is_timed = head[0].pts is not None
            self._tick = float(stream.time_base)
            self._first = (head[0].pts or 0) * self._tick
            late = self._first - (self._first if file.start_time is None else file.start_time / av.time_base)
            self._lead = round(late * self.rate) if late > _LATE_START_SECONDS else 0
            self._lead -= _untrimmed(stream.codec_context, head)
            # WebM rounds timestamps to milliseconds, but frames start on a grid. The first may be trimmed.
            self._grid_start = self._lead + head[0].samples
            self._grid = 64 if stream.codec_context.name == "vorbis" else math.gcd(*(f.samples for f in head[1:]))

    @cached_property
    def frames(self) -> int:
        for start in (_FAR_SECONDS * self.rate, 0):
            if end := max((place + frame.samples for place, frame in self._placed(start)), default=0):
                return end
        return 0

    def read(self, start: int, stop: int | None) -> np.ndarray:
        pieces, end = [np.empty((0, self.channels), np.float32)], start
        for place, frame in self._placed(start):
            if place > end:
                pieces.append(np.zeros((place - end, self.channels), np.float32))
            if place + frame.samples > end:
                pieces.append(_samples(frame)[max(end - place, 0) :])
                end = place + frame.samples
            if stop is not None and end >= stop:
                break
        return np.concatenate(pieces)[: None if stop is None else stop - start]

    def _placed(self, start: int) -> Iterator[tuple[int, Any]]:
        """Yield each frame after the place of its first sample, from some way before `start` or the end."""
        seconds, back = (start - self._lead) / self.rate, _WARM_UP_SECONDS
        while self._is_timed and back < seconds:
            with self._open() as (file, stream):
                try:
                    file.seek(int((self._first + seconds - back) / self._tick), stream=stream)
                    frames = self._decode(file, stream)
                    head = list(islice(frames, 3))  # after a seek, the first may be trimmed or broken
                except self._av.FFmpegError:
                    head = []
                if len(head) == 3 and head[2].pts is not None:
                    place = self._stamped(head[2])
                    if place <= start - _WARM_UP_SECONDS / 2 * self.rate:
                        yield from self._counted(place, head[2], frames)
                        return
                if head and head[0].pts is not None:
                    seconds = min(seconds, head[0].pts * self._tick - self._first)
                elif start == _FAR_SECONDS * self.rate and back == _WARM_UP_SECONDS:
                    seconds = (file.duration or 0) / self._av.time_base
            back *= 4
        with self._open() as (file, stream):
            frames = self._decode(file, stream)
            yield from self._counted(self._lead, next(frames), frames)

    def _counted(self, place: int, frame: Any, others: Iterator[Any]) -> Iterator[tuple[int, Any]]:
        while frame is not None:
            if (frame.sample_rate, len(frame.layout.channels)) != (self.rate, self.channels):
                raise needs_converting(self.name, "changes its sample rate or its channels part of the way through")
            gap = 0 if frame.pts is None or not self._is_timed else (self._stamped(frame) - place) / self.rate
            if not -_WARM_UP_SECONDS < gap < _MAX_GAP_SECONDS:
                raise needs_converting(self.name, f"has timestamps that jump by {gap:.1f} s")
            if gap > _JITTER_SECONDS:
                log.warning(
                    "%s has no audio for %.2f s from %.2f s: that is silence.", self.name, gap, place / self.rate
                )
            if abs(gap) > _JITTER_SECONDS:
                place = self._stamped(frame)
            yield place, frame
            place, frame = place + frame.samples, next(others, None)

    def _stamped(self, frame: Any) -> int:
        place = self._lead + (frame.pts * self._tick - self._first) * self.rate
        if self._grid > 1 and self._tick * self.rate > 1:
            nearest = self._grid_start + round((place - self._grid_start) / self._grid) * self._grid
            if abs(nearest - place) <= 2 * self._tick * self.rate:
                return nearest
        return round(place)

    def _decode(self, file: Any, stream: Any) -> Iterator[Any]:
        for packet in file.demux(stream):
            if packet.is_corrupt:
                raise ItemError(f"{self.name} is truncated or damaged. Copy it again.", "truncated_audio")
            yield from packet.decode()

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Any]]:
        """The container is named and no protocol is allowed, so nothing but these bytes is ever opened."""
        options = {"protocol_whitelist": "none"}
        try:
            with self._av.open(
                BytesFile(self._data), "r", self._container, container_options=options, metadata_errors="ignore"
            ) as file:
                if not file.streams.audio:
                    raise ItemError(f"{self.name} has no audio track. Leave it out.", "empty_audio")
                stream = file.streams.audio[0]
                if stream.codec_context is None:
                    raise ItemError(f"{self.name} has audio in a codec that FFmpeg does not support. Convert it.")
                stream.codec_context.thread_count = 1
                yield file, stream
        except self._av.FFmpegError as error:
            raise ItemError(f"{self.name} is truncated or damaged ({error.strerror}). Copy it again.") from None


def open_media(data: memoryview, container: str, name: str) -> Media:
    try:
        av = import_extra("av", "av")
    except ConfigError as error:  # not the file's fault, so it is neither skipped nor listed for exclusion
        raise ConfigError(f"{name} is in a format or a codec that only PyAV reads, but {error}") from None
    return Media(av, data, container, name)


def _untrimmed(codec: Any, head: list[Any]) -> int:
    """FFmpeg trims too little of an Opus encoder's delay where the container names a rate below 48 kHz."""
    if "opus" not in codec.name or len(head) < 2 or head[0].samples >= head[1].samples:
        return 0
    delay = int.from_bytes((codec.extradata or b"")[10:12], "little")
    return max(delay - (head[1].samples - head[0].samples), 0) if delay < head[1].samples else 0


def _samples(frame: Any) -> np.ndarray:
    values = frame.to_ndarray()
    values = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
    if values.dtype.kind == "f":
        return values.astype(np.float32, copy=False)
    half = 256**values.itemsize / 2
    return ((values - (half if values.dtype.kind == "u" else 0)) / half).astype(np.float32)

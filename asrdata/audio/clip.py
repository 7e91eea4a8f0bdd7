"""What is to be decoded."""

from dataclasses import dataclass, field

AUDIO_SUFFIXES = (".flac", ".wav", ".sph", ".ogg", ".opus", ".mp3")  # preferred first


@dataclass(frozen=True, slots=True)
class Clip:
    """A whole recording or, with `offset`, a segment of it. Times are in seconds.

    The recording is the file at `path`, or else `data`, for which `path` is only the name in messages.
    """

    path: str
    offset: float | None = None
    duration: float | None = None
    channel: int | None = None  # None mixes all channels
    data: bytes | memoryview | None = field(default=None, repr=False, compare=False)

"""What is to be decoded."""

from dataclasses import dataclass, field

AUDIO_SUFFIXES = (".flac", ".wav", ".sph", ".ogg", ".opus", ".mp3")  # preferred first
MEDIA_SUFFIXES = (  # all that can be read, in the same order of preference
    *AUDIO_SUFFIXES,
    *(".aiff", ".aif", ".aifc", ".au", ".caf", ".w64", ".rf64", ".oga", ".mp2"),
    *(".m4a", ".m4b", ".aac", ".mka", ".wma", ".amr", ".ac3", ".wv", ".weba"),
    *(".webm", ".mp4", ".m4v", ".mov", ".mkv", ".avi", ".3gp", ".flv", ".wmv", ".ogv", ".mpg", ".mpeg"),
)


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

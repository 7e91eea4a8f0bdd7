"""What every decoder offers, and the faults that they share."""

import shlex
from typing import Protocol

import numpy as np

from asrdata.errors import ItemError

# Declared durations are rounded, and MP3 decoders disagree by a frame or two.
DURATION_TOLERANCE_SECONDS = 0.25


class Recording(Protocol):
    """Opened audio. Its length is measured or verified against its bytes, and never an estimate."""

    @property
    def rate(self) -> int: ...

    @property
    def channels(self) -> int: ...

    @property
    def frames(self) -> int: ...

    def read(self, start: int, stop: int | None) -> np.ndarray:
        """Return float32 of shape (frames, channels). It is shorter than asked only where the audio ends."""


def truncated(name: str) -> ItemError:
    return ItemError(
        f"{name} is truncated or damaged: it has less audio than it declares. Copy it again.", "truncated_audio"
    )


def empty(name: str) -> ItemError:
    return ItemError(f"{name} is empty: it holds no samples. Copy it again, or leave it out.", "empty_audio")


def needs_converting(name: str, cause: str, command: str = "ffmpeg -i {} converted.flac") -> ItemError:
    return ItemError(f"{name} {cause}. Mend it with: {command.format(shlex.quote(name))}")

"""Where an utterance's audio is."""

import shlex
from dataclasses import dataclass
from pathlib import Path

AUDIO_SUFFIXES = (".flac", ".wav", ".sph", ".ogg", ".opus", ".mp3")  # preferred first


@dataclass(frozen=True, slots=True)
class Clip:
    """A whole file or, with `offset`, a segment of it. Times are in seconds."""

    path: str
    offset: float | None = None
    duration: float | None = None
    channel: int | None = None  # None mixes all channels
    is_command: bool = False  # `path` is a shell command that prints audio

    def files(self) -> list[str]:
        """The files that the audio comes from: for a command, those among its words."""
        if not self.is_command:
            return [self.path]
        try:
            words = shlex.split(self.path)
        except ValueError:  # the shell will say what is wrong with its quotes
            return []
        folder = Path(words[1] if words[0] == "cd" else ".")
        return [str(folder / word) for word in words if len(word) < 256 and (folder / word).is_file()]

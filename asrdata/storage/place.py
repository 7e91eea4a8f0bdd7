"""Where a row's bytes are."""

import shlex
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Place:
    """A whole file, a range of bytes in one, or what a command prints."""

    path: str
    span: tuple[int, int] | None = None  # the first byte, and how many
    member: str = ""  # what the file itself calls that range
    is_command: bool = False  # `path` is a shell command

    def __str__(self) -> str:
        if self.span is None:
            return self.path
        return f"{self.path} ({self.member})" if self.member else f"{self.path}:{self.span[0]}"

    def files(self) -> list[str]:
        """The files that the bytes come from: for a command, those among its words."""
        if not self.is_command:
            return [self.path]
        try:
            words = shlex.split(self.path)
        except ValueError:  # the shell will say what is wrong with its quotes
            return []
        folder = Path(words[1] if words[0] == "cd" else ".")
        return [str(folder / word) for word in words if len(word) < 256 and (folder / word).is_file()]

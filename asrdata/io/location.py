"""Where a row's bytes are."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from asrdata.io.urls import is_url, redacted

_BYTE_RANGE = re.compile(r"(.+\.\w+):(\d{1,18}):(\d{1,18})")  # a file, the first byte and the size, as fairseq has it


class Shard(NamedTuple):
    """How a file of many recordings holds them, and the version of it that was indexed."""

    kind: str  # "plain" (as they are, in a tar or an Arrow file), "compressed" (a tar), "parquet" or "arrow" (samples)
    size: int
    version: str
    column: str = ""  # in Parquet, and for arrays of samples

    def is_chunked_at(self, path: str) -> bool:
        """Whether a row can be had only by fetching its whole chunk."""
        return self.kind != "plain" or is_url(path)


class Chunk(NamedTuple):
    """The stretch of a shard that is fetched at once."""

    shard: Shard
    start: int  # its first byte or, in Parquet, the number of its row group
    size: int  # bytes fetched
    unpacked: int  # bytes in the spool


@dataclass(frozen=True, slots=True)
class Location:
    """A whole file, a range of bytes in one, or what a command prints. It prints without any login or signature.

    A span in a compressed tar counts unpacked bytes. One in Parquet is the row's number in its group, and 0.
    """

    path: str
    span: tuple[int, int] | None = None  # the first byte, and how many
    member: str = ""  # what the file itself calls that range
    is_command: bool = False  # `path` is a shell command
    chunk: Chunk | None = None  # set where the file is a shard

    def __str__(self) -> str:
        path = redacted(self.path) if self.is_command or is_url(self.path) else self.path
        if self.span is None:
            return path
        return f"{path} ({self.member})" if self.member else f"{path}:{self.span[0]}"

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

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


def split_span(cell: str) -> tuple[str, tuple[int, int] | None]:
    """Return the file that a manifest's cell names, and the range of bytes that follows it, if one does."""
    match = _BYTE_RANGE.fullmatch(cell) if cell[-1:].isdigit() else None
    return (match[1], (int(match[2]), int(match[3]))) if match else (cell, None)

"""A recording's encoded bytes, wherever they are, without a copy."""

import io
import mmap
import os
from typing import Any

from asrdata.audio.clip import Clip
from asrdata.errors import ItemError

_READ_WHOLE_BYTES = 1 << 24
_UNMAPPED_BYTES = 1 << 16  # a smaller file is read sooner than it is mapped


def encoded_bytes(clip: Clip, all_needed: bool = False) -> memoryview:
    """A file is mapped unless all of it is needed, so that a header or a segment costs only its own pages."""
    try:
        data = _file_bytes(clip.path, all_needed) if clip.data is None else clip.data
    except (FileNotFoundError, NotADirectoryError):
        raise ItemError(f"The audio file {clip.path} does not exist.", "missing_audio") from None
    except PermissionError:
        raise ItemError(f"No permission to read {clip.path}. Change its mode, or that of its folders.") from None
    except (OSError, ValueError) as error:
        raise ItemError(f"Cannot read {clip.path}: {getattr(error, 'strerror', error)}.") from None
    if not len(data):
        raise ItemError(f"{clip.path} is empty (0 bytes). Copy it again, or leave it out.", "empty_audio")
    return memoryview(data).cast("B")


def after_id3(data: memoryview, place: int = 0) -> int:
    """Return the first place from `place` on that is not within an ID3v2 tag."""
    while data[place : place + 3] == b"ID3" and place + 10 <= len(data):
        size = sum((byte & 0x7F) << 7 * power for power, byte in enumerate(reversed(data[place + 6 : place + 10])))
        place += 10 + size + (10 if data[place + 5] & 0x10 else 0)
    return place


def _file_bytes(path: str, all_needed: bool) -> bytes | mmap.mmap:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (pathlib is slow)
        size = os.fstat(file.fileno()).st_size
        if size < (_READ_WHOLE_BYTES if all_needed else _UNMAPPED_BYTES):
            return file.readall() if size else b""
        try:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b""
        except OSError:  # some mounted file systems cannot map
            return file.readall()


class BytesFile(io.RawIOBase):
    """Unlike `BytesIO`, it copies only what is read. `head` stands in for the first bytes of `data`."""

    def __init__(self, data: memoryview, head: bytes = b"") -> None:
        self._data, self._head, self._place = data, head, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._place

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = max(offset + (0, self._place, len(self._data))[whence], 0)
        return self._place

    def readinto(self, buffer: Any) -> int:
        piece = self._data[self._place : self._place + len(buffer)]
        buffer[: len(piece)] = piece
        if head := self._head[self._place : self._place + len(piece)]:
            buffer[: len(head)] = head
        self._place += len(piece)
        return len(piece)

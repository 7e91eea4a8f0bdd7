"""How much audio a header declares. libsndfile returns what is left of a cut-off file without complaint."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from asrdata.audio.recording import needs_converting, truncated

# A program that writes to a pipe cannot go back to the header, and declares 0 or about one of these.
_UNSET_SIZES = (0x7F000000, 2**31, 2**32, 2**63, 2**64)
_UNSET_MARGIN = 1 << 16
_STRAY_BYTES = 1024  # after the audio
_MAX_CHUNKS = 10_000


@dataclass(frozen=True)
class _Chunks:
    """How a family of files lays out its chunks, each of which is a name, a size and a body."""

    first: int
    size_format: str
    audio_name: bytes
    alignment: int = 2
    name_bytes: int = 4
    counts_header: bool = False

    def walk(self, data: memoryview) -> Iterator[tuple[bytes, int, int]]:
        """Yield each chunk's name, the start of its body and the size of that."""
        place, header = self.first, self.name_bytes + struct.calcsize(self.size_format)
        for _ in range(_MAX_CHUNKS):
            if place + header > len(data):
                return
            (size,) = struct.unpack_from(self.size_format, data, place + self.name_bytes)
            size = max(size - header * self.counts_header, 0)
            yield bytes(data[place : place + 4]), place + header, size
            place += header + size + -size % self.alignment


_RIFF = _Chunks(12, "<I", b"data")
_FAMILIES = {
    b"RIFFWAVE": _RIFF,
    b"RF64WAVE": _RIFF,
    b"RIFXWAVE": _Chunks(12, ">I", b"data"),
    b"FORMAIFF": _Chunks(12, ">I", b"SSND"),
    b"FORMAIFC": _Chunks(12, ">I", b"SSND"),
    b"FORM8SVX": _Chunks(12, ">I", b"BODY"),
    b"FORM16SV": _Chunks(12, ">I", b"BODY"),
    b"caffdesc": _Chunks(8, ">Q", b"data", alignment=1),
    b"riff\xa5\xd6\x28\xdb": _Chunks(40, "<Q", b"data", alignment=8, name_bytes=16, counts_header=True),
}


@dataclass(frozen=True)
class Extent:
    audio: memoryview
    wave_format: bytes = b""  # the `fmt ` chunk of a little-endian WAV
    mended_head: bytes = b""  # the header with the true size, where it declares none


def audio_extent(data: memoryview, name: str) -> Extent | None:
    """Find the audio in a WAV, RF64, W64, AIFF, CAF, SVX or AU file, and require that all of it is there."""
    magic = bytes(data[:4])
    if magic in (b".snd", b"dns.") and len(data) >= 24:
        order = ">" if magic == b".snd" else "<"
        start, size = struct.unpack_from(f"{order}II", data, 4)
        return _verified(data, name, start, size, 8, f"{order}I")
    if (family := _FAMILIES.get(magic + data[8:12])) is None:
        return None
    wave_format, long_size_place = b"", 0
    for chunk, start, size in family.walk(data):
        if chunk == b"fmt " and family.size_format[0] == "<":
            wave_format = bytes(data[start : start + min(size, 40)])
        elif chunk == b"ds64" and magic == b"RF64":
            long_size_place = start + 8
        elif chunk == family.audio_name:
            place, form = start - struct.calcsize(family.size_format), family.size_format
            if long_size_place:
                place, form, size = long_size_place, "<Q", struct.unpack_from("<Q", data, long_size_place)[0]
            extent = _verified(data, name, start, size, place, form, 24 * family.counts_header)
            return Extent(extent.audio, wave_format, extent.mended_head)
        if start + size > len(data) and chunk.isascii() and chunk.decode().isprintable():
            raise truncated(name)
    return None  # libsndfile finds its way through some crooked headers


def _verified(data: memoryview, name: str, start: int, size: int, place: int, form: str, header: int = 0) -> Extent:
    """`size` was read at `place` as `form`, where it counts `header` bytes besides the audio."""
    present = max(len(data) - start, 0)
    has_stray_bytes = not _is_metadata(data[start + size :], size)
    is_unset = size == 0 or any(abs(size - unset) <= _UNSET_MARGIN for unset in _UNSET_SIZES)
    if is_unset and (size > present or has_stray_bytes):
        head = bytearray(data[:start])
        struct.pack_into(form, head, place, min(present + header, 256 ** struct.calcsize(form) - 1))
        return Extent(data[start:], mended_head=bytes(head))
    if size > present + 1:  # some writers count the byte of padding that they leave out
        raise truncated(name)
    if has_stray_bytes:
        cause = f"has {present - size:,} bytes after the audio that its header declares, so its length is unknown"
        raise needs_converting(name, cause, "sox --ignore-length {} mended.wav")
    return Extent(data[start : start + size])


def _is_metadata(tail: memoryview, audio_size: int) -> bool:
    """Whether what follows the audio is chunks, tags or padding, and not more audio."""
    if len(tail) <= min(_STRAY_BYTES, audio_size):
        return True
    head = bytes(tail[:32]).lstrip(b"\0")
    if head.startswith((b"ID3", b"TAG", b"APETAGEX")):
        return True
    if len(head) >= 8 and head[:4].replace(b" ", b"").replace(b"_", b"").isalnum():
        sizes = (head[4:8], head[7:3:-1], head[11:3:-1], head[16:24])  # RIFF's, AIFF's, CAF's and W64's
        return head[:4] not in (b"RIFF", b"FORM") and any(int.from_bytes(s, "little") <= len(tail) for s in sizes)
    return audio_size > 0 and not np.frombuffer(tail, np.uint8).any()

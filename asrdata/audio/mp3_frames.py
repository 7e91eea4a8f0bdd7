"""Counting an MP3's frames, and finding any one of them again, from their headers alone."""

import re
from array import array
from dataclasses import dataclass
from functools import cache

from asrdata.audio.encoded import after_id3
from asrdata.audio.recording import DURATION_TOLERANCE_SECONDS, needs_converting, truncated

_STRIDE = 64  # frames between those whose places are kept: 17 kB for an hour
_DECODER_DELAY = 529  # samples
_SEARCHED_BYTES = 1 << 16  # for the first frame
_SYNC = re.compile(rb"\xff(?=[\xe2-\xe5\xf2-\xf5\xfa-\xfd])")  # layer II or III
_TAGS = (b"TAG", b"APETAGEX", b"LYRICSBEGIN")
_MPEG1_KBITS = {
    2: (0, 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384, 0),
    3: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
}
_MPEG2_KBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)


@dataclass(frozen=True)
class Kind:
    """What all the frames of a stream share."""

    second_byte: int  # of the header, as for a frame without a checksum
    rate_bits: int
    channels: int
    rate: int
    samples: int  # per frame
    side_bytes: int  # of side information; 0 in layer II, which has no bit reservoir
    sizes: tuple[int, ...]  # of a frame, by its header's third byte; 0 where that is not valid

    def size_at(self, data: memoryview, place: int) -> int:
        """The size of the frame that starts at `place`, or 0 if none does."""
        if place + 4 > len(data) or data[place] != 0xFF or data[place + 1] | 1 != self.second_byte:
            return 0
        return self.sizes[data[place + 2]] if (data[place + 3] >= 0xC0) == (self.channels == 1) else 0


@dataclass(frozen=True)
class FrameIndex:
    kind: Kind
    places: array  # of every `_STRIDE`th frame
    gaps: dict[int, int]  # from where tags start between frames to where they end
    count: int
    skipped: int  # the samples that the encoder and the decoder put first
    length: int  # in samples

    def frames(self, data: memoryview, first: int, stop: int) -> list[memoryview]:
        place, found = self.places[first // _STRIDE], []
        for _ in range(first - first % _STRIDE, min(stop, self.count)):
            place = self.gaps.get(place, place)
            found.append(data[place : (place := place + self.kind.size_at(data, place))])
        return found[first % _STRIDE :]


def find_frame(data: memoryview, start: int, stop: int) -> tuple[int, Kind] | None:
    """Find the first header that others follow, since two bytes of anything may look like one."""
    for match in _SYNC.finditer(data, start, stop):
        place = match.start()
        if place + 4 <= len(data) and data[place + 2] & 0x0C != 0x0C:
            kind, end = _kind(data[place + 1] | 1, data[place + 2] & 0x0C, 1 if data[place + 3] >= 0xC0 else 2), place
            for seen in range(4):
                if not (size := kind.size_at(data, end)):
                    if seen and place == start and (end >= len(data) or bytes(data[end : end + 11]).startswith(_TAGS)):
                        return place, kind
                    break
                end += size
            else:
                return place, kind
    return None


def index_frames(data: memoryview, name: str) -> FrameIndex | None:
    """Return None if `data` is not MPEG audio of layer II or III."""
    start = after_id3(data)
    if not (found := find_frame(data, start, start + _SEARCHED_BYTES)):
        return None
    place, kind = found
    tag = _xing_tag(bytes(data[place + 4 + kind.side_bytes : place + kind.size_at(data, place)]))
    place += kind.size_at(data, place) if tag else 0
    declared, delay, padding = tag or (0, 0, 0)
    places, gaps, count, size_at, end = array("Q"), {}, 0, kind.size_at, len(data)
    while True:
        while (size := size_at(data, place)) and place + size <= end:
            if not count % _STRIDE:
                places.append(place)
            place, count = place + size, count + 1
        if size or not (found := find_frame(data, after := after_id3(data, place), end)):
            break
        if found[1] != kind:
            raise needs_converting(name, "changes its sample rate or its channels part of the way through")
        if found[0] != after and not bytes(data[after : after + 11]).startswith(_TAGS):
            raise needs_converting(name, f"is damaged {count * kind.samples / kind.rate:.2f} s in, and has lost audio")
        gaps[place] = found[0]
        place = found[0]
    if (declared - count) * kind.samples > DURATION_TOLERANCE_SECONDS * kind.rate:
        raise truncated(name)
    if size and not declared:
        cause = "is truncated: it ends within a frame. Copy it again, unless what is left is all that you need"
        raise needs_converting(name, cause)
    skipped = delay + _DECODER_DELAY if declared else 0
    trailing = max(padding - _DECODER_DELAY, 0) if count == declared else 0
    return FrameIndex(kind, places, gaps, count, skipped, max(count * kind.samples - skipped - trailing, 0))


def _xing_tag(body: bytes) -> tuple[int, int, int] | None:
    """Return the frames that a first frame's tag declares, and the samples that the encoder added at each end."""
    if body[:4] not in (b"Xing", b"Info") or len(body) < 12:
        return None
    flags = body[7]
    encoder = body[8 + sum(size for bit, size in enumerate((4, 4, 100, 4)) if flags >> bit & 1) :]
    added = int.from_bytes(encoder[21:24], "big") if len(encoder) >= 24 and encoder[0] else 0
    return int.from_bytes(body[8:12], "big") if flags & 1 else 0, added >> 12, added & 0xFFF


@cache
def _kind(second_byte: int, rate_bits: int, channels: int) -> Kind:
    version, layer = second_byte >> 3 & 3, 4 - (second_byte >> 1 & 3)
    is_mpeg1 = version == 3
    rate = (44100, 48000, 32000)[rate_bits >> 2] // {3: 1, 2: 2, 0: 4}[version]
    samples = 1152 if is_mpeg1 or layer == 2 else 576
    kbits = _MPEG1_KBITS[layer] if is_mpeg1 else _MPEG2_KBITS
    sizes = tuple(
        samples * 125 * kbits[byte >> 4] // rate + (byte >> 1 & 1) if kbits[byte >> 4] and byte & 12 == rate_bits else 0
        for byte in range(256)
    )
    side_bytes = ((9, 17), (17, 32))[is_mpeg1][channels - 1] if layer == 3 else 0
    return Kind(second_byte, rate_bits, channels, rate, samples, side_bytes, sizes)

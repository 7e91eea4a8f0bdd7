"""Telling the containers that only FFmpeg reads by their first bytes, and whether one is whole."""

import re

from asrdata.audio.encoded import after_id3
from asrdata.audio.recording import needs_converting, truncated

# FFmpeg's names. None of these refers to other files, as a playlist does.
_SIGNATURES = {
    "mov": rb"....(ftyp|moov|mdat|wide|free|skip)",
    "matroska": rb"\x1a\x45\xdf\xa3",
    "aac": rb"\xff[\xf0\xf1\xf8\xf9]",
    "avi": rb"RIFF....AVI ",
    "asf": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
    "flv": rb"FLV\x01",
    "mpeg": rb"\x00\x00\x01\xba",
    "mpegts": rb"(....)?\x47.{187}(....)?\x47.{187}(....)?\x47",
    "amr": rb"#!AMR",
    "ac3": rb"\x0b\x77....[\x00-\x57]",
    "eac3": rb"\x0b\x77",
    "wv": rb"wvpk",
    "ogg": rb"OggS",
    "wav": rb"R(IFF|F64)....WAVE",
    "aiff": rb"FORM....AIF",
    "caf": rb"caff",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%b>%b)" % (k.encode(), v) for k, v in _SIGNATURES.items()), re.DOTALL)
SHARED_WITH_SNDFILE = ("ogg", "wav", "aiff", "caf")  # FFmpeg is needed only for their rarer codecs
_OGG_PAGE_BYTES = 65307  # at most
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


def container_of(data: memoryview) -> str | None:
    match = _SIGNATURE.match(data, after_id3(data))
    return match and match.lastgroup


def require_whole(container: str | None, data: memoryview, name: str) -> None:
    """FFmpeg, like libsndfile, ends quietly where a cut-off file does."""
    end = 0
    if container == "mov":
        while end + 8 <= len(data) and bytes(data[end + 4 : end + 8]).isalnum():
            size = int.from_bytes(data[end : end + 4], "big")
            size = int.from_bytes(data[end + 8 : end + 16], "big") if size == 1 else size
            end = end + size if size >= 8 else len(data)
    elif container == "matroska":
        end = _element_end(data, _element_end(data, 0))  # the header, then the segment
    elif container == "avi":
        end = (8 + int.from_bytes(data[4:8], "little")) % (2**32 + 7)  # all ones from a pipe
    elif container == "asf" and (place := bytes(data[:4096]).find(_ASF_FILE_PROPERTIES)) >= 0:
        end = int.from_bytes(data[place + 40 : place + 48], "little")
    elif container == "ogg":
        _require_whole_ogg(data, name)
    if end > len(data):
        raise truncated(name)


def _element_end(data: memoryview, place: int) -> int:
    """Where a Matroska element with a four-byte id ends, or 0 if it was streamed and does not say."""
    if place + 5 > len(data):
        return place + 5
    width = 9 - data[place + 4].bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(data[place + 4 : place + 4 + width], "big") & unknown
    return 0 if size == unknown else place + 4 + width + size


def _require_whole_ogg(data: memoryview, name: str) -> None:
    tail = bytes(data[-_OGG_PAGE_BYTES - 128 :])
    page = tail[max(tail.rfind(b"OggS\0"), 0) :]
    if len(page) < 27 or not page[5] & 4 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise truncated(name)
    if page[14:18] != data[14:18] and not has_several_ogg_streams(data):
        raise needs_converting(name, "is several Ogg files joined, of which only the first would be read")


def has_several_ogg_streams(data: memoryview) -> bool:
    """Whether the second page begins a stream too, as in a video."""
    second = 27 + data[26] + sum(data[27 : 27 + data[26]])
    return second + 5 < len(data) and bool(data[second + 5] & 2)

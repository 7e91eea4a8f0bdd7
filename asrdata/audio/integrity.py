"""Signs of a cut-off file. For most formats libsndfile returns what is left without complaint."""

import re
import shlex
from pathlib import Path

import soundfile

from asrdata.audio.clip import Clip
from asrdata.errors import DataError, ItemError

_UNKNOWN_FRAMES = 2**63 - 1
_UNSET_WAV_BYTES = 0x7FFF0000  # a program that writes to a pipe declares about 2 or 4 GiB
_SHORT_WAV_DATA = re.compile(r"^data : (\d+) \(should be (\d+)\)", re.MULTILINE)
_SPHERE_COUNT = re.compile(rb"sample_count -i (\d+)")


def truncated(path: str) -> DataError:
    return ItemError(
        f"{path} is truncated or damaged: it has less audio than it declares. Copy it again.", "truncated_audio"
    )


def check_header(file: soundfile.SoundFile, clip: Clip) -> None:
    if file.frames == _UNKNOWN_FRAMES and file.format == "FLAC":
        raise DataError(
            f"{clip.path} is a FLAC of unknown length, which libsndfile cannot finish. Mend it with: "
            f"sox {shlex.quote(clip.path)} mended.flac"
        )
    if file.frames == _UNKNOWN_FRAMES or _is_cut_off(file, clip):
        raise truncated(clip.path)
    if file.frames == 0:
        raise ItemError(f"{clip.path} is empty: it holds no samples. Copy it again, or leave it out.", "empty_audio")


def declares_length(file: soundfile.SoundFile, clip: Clip) -> bool:
    """Whether `file.frames` is a promise. For an MP3 without a Xing or Info tag it is an estimate."""
    if file.format != "MP3":
        return True
    head = _head(clip, 1 << 16)
    return b"Xing" in head or b"Info" in head


def _is_cut_off(file: soundfile.SoundFile, clip: Clip) -> bool:
    if file.format in ("WAV", "WAVEX"):
        short = _SHORT_WAV_DATA.search(file.extra_info)
        return short is not None and int(short[2]) + 1 < int(short[1]) < _UNSET_WAV_BYTES
    if file.format == "OGG":
        return "lacks an end-of-stream bit" in file.extra_info
    if file.format == "NIST":
        count = _SPHERE_COUNT.search(_head(clip, 1024))
        return count is not None and file.frames < int(count[1])
    return False


def _head(clip: Clip, size: int) -> bytes:
    if clip.data is not None:
        return bytes(clip.data[:size])
    with Path(clip.path).open("rb") as file:
        return file.read(size)

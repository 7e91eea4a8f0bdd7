"""Choosing a recording's decoder by its first bytes, whatever its suffix claims."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import soundfile

from asrdata.audio.clip import Clip
from asrdata.audio.containers import SHARED_WITH_SNDFILE, container_of, has_several_ogg_streams, require_whole
from asrdata.audio.encoded import after_id3
from asrdata.audio.headers import audio_extent
from asrdata.audio.media import open_media
from asrdata.audio.mp3 import open_mp3
from asrdata.audio.pcm import open_pcm
from asrdata.audio.recording import Recording, truncated
from asrdata.audio.sndfile import open_sndfile
from asrdata.errors import ItemError

_MP3_IN_WAV = b"\x55\x00"
_LFS_POINTER = b"version https://git-lfs"


@contextmanager
def open_recording(clip: Clip, data: memoryview) -> Iterator[Recording]:
    with ExitStack() as stack:
        yield _choose(clip, data, stack)


def _choose(clip: Clip, data: memoryview, stack: ExitStack) -> Recording:
    name, start = clip.path, after_id3(data)
    if start >= len(data):
        raise truncated(name)
    if extent := audio_extent(data[start:], name):
        if pcm := open_pcm(extent, name):
            return pcm
        if extent.wave_format[:2] == _MP3_IN_WAV and (mp3 := open_mp3(clip, extent.audio)):
            return mp3
    container = container_of(data)
    require_whole(container, data[start:], name)
    if container and (container not in SHARED_WITH_SNDFILE or (container == "ogg" and has_several_ogg_streams(data))):
        return open_media(data, container, name)
    may_be_mp3 = not (container or extent) and data[start : start + 4] not in (b"fLaC", b"NIST")
    if may_be_mp3 and (start or data[0] == 0xFF or name.lower().endswith(".mp3")) and (mp3 := open_mp3(clip, data)):
        return mp3
    try:
        return stack.enter_context(open_sndfile(clip, data[start:], extent.mended_head if extent else b""))
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".")
    if container and (extent or container == "ogg"):  # it is whole, so its codec is what libsndfile lacks
        return open_media(data, container, name)
    if data[: len(_LFS_POINTER)] == _LFS_POINTER:
        raise ItemError(f"{name} is a Git LFS pointer, and not the audio. Fetch that with: git lfs pull")
    if data[:4] == b"fLaC":
        raise ItemError(f"{name} is truncated or damaged ({cause}). Copy it again.")
    raise ItemError(f"{name} is not readable audio ({cause}). Convert it to WAV or FLAC, or leave it out.")

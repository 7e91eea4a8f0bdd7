"""Decoding, mixing and resampling."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr

from asrdata.audio.clip import Clip
from asrdata.audio.encoded import BytesFile, encoded_bytes
from asrdata.audio.flac import decode_plain_flac
from asrdata.audio.integrity import check_header, declares_length, truncated
from asrdata.errors import DataError, ItemError

log = logging.getLogger(__name__)

# Declared durations are rounded, and MP3 decoders disagree by a frame or two.
DURATION_TOLERANCE_SECONDS = 0.25


def probe(clip: Clip) -> tuple[int, int]:
    """Return the frame count and the sample rate of the clip's whole file, from its header."""
    with _open(clip) as file:
        if file.format == "FLAC":
            try:
                file.seek(file.frames - 1)
            except soundfile.LibsndfileError:
                raise truncated(clip.path) from None
        return file.frames, file.samplerate


def decode(clip: Clip) -> tuple[np.ndarray, int]:
    """Return the clip's mono samples at the file's own rate, and that rate."""
    is_whole = not clip.channel and clip.offset is None
    if is_whole and (decoded := decode_plain_flac(encoded_bytes(clip, all_needed=True))):
        return decoded
    with _open(clip) as file:
        rate, start, count = file.samplerate, 0, file.frames
        if clip.offset is not None:
            start = round(clip.offset * rate)
            stop = file.frames if clip.duration is None else start + round(clip.duration * rate)
            if start >= file.frames or stop > file.frames + DURATION_TOLERANCE_SECONDS * rate:
                raise ItemError(
                    f"{clip.path} lasts {file.frames / rate:.2f} s, so it has no segment from "
                    f"{clip.offset:.2f} to {stop / rate:.2f} s. Correct the offset or the duration.",
                    "wrong_duration",
                )
            count = min(stop, file.frames) - start
            file.seek(start)
        try:
            samples = file.read(count, dtype="float32", always_2d=True)
        except (soundfile.LibsndfileError, MemoryError):  # a damaged header may declare any length
            raise truncated(clip.path) from None
        slack = DURATION_TOLERANCE_SECONDS * rate if file.format == "MP3" else 0
        if not len(samples) or (len(samples) < count - slack and declares_length(file, clip)):
            raise truncated(clip.path)
        if file.subtype in ("FLOAT", "DOUBLE") and not np.isfinite(samples).all():
            raise DataError(f"{clip.path} holds samples that are not finite numbers. Convert it again.")
    return _mono(samples, clip), rate


def read_audio(clip: Clip, sample_rate: int) -> np.ndarray:
    """Return the clip's mono samples at `sample_rate`, checked against its declared duration."""
    samples, rate = decode(clip)
    if clip.duration is not None:
        excess = len(samples) / rate - clip.duration
        if abs(excess) > DURATION_TOLERANCE_SECONDS:
            mismatch = f"{clip.path} lasts {len(samples) / rate:.2f} s, not the declared {clip.duration:.2f} s"
            if excess > 0:
                raise DataError(
                    f"{mismatch}, and would overfill its batch. Correct the duration, or give an offset "
                    "to take a segment. task=check lists every such file."
                )
            log.warning("%s.", mismatch)
    return resample(samples, rate, sample_rate)


def resample(samples: np.ndarray, rate: float, new_rate: float) -> np.ndarray:
    if rate == new_rate:
        return samples
    resampled = soxr.resample(samples, rate, new_rate)
    return resampled if len(resampled) else samples[:1]


@contextmanager
def _open(clip: Clip) -> Iterator[soundfile.SoundFile]:
    source = os.fsencode(clip.path) if clip.data is None else BytesFile(encoded_bytes(clip))
    try:
        with soundfile.SoundFile(source) as file:
            check_header(file, clip)
            yield file
    except (soundfile.LibsndfileError, TypeError) as error:
        path = Path(clip.path)
        if clip.data is None and not path.is_file():
            raise ItemError(f"The audio file {path} does not exist.", "missing_audio") from None
        if clip.data is None and path.stat().st_size == 0:
            raise ItemError(f"{path} is empty (0 bytes). Copy it again, or leave it out.", "empty_audio") from None
        cause = getattr(error, "error_string", str(error)).rstrip(".")
        raise DataError(f"{path} is truncated or is not readable audio ({cause}). Copy it again.") from None


def _mono(samples: np.ndarray, clip: Clip) -> np.ndarray:
    channels = samples.shape[1]
    if clip.channel is None:
        return samples[:, 0] if channels == 1 else samples.mean(axis=1)
    if clip.channel >= channels:
        raise DataError(f"{clip.path} has {channels} channel(s), so it has no channel {clip.channel}.")
    return np.ascontiguousarray(samples[:, clip.channel])

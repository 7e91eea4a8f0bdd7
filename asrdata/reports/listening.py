"""A row's audio, small enough to put into a page."""

import base64
import io
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import soundfile

from asrdata.audio import mix_channels, read_blocks, resample
from asrdata.errors import AsrDataError, DataError
from asrdata.io import redacted
from asrdata.pipelines.speech.pipeline import SpeechPipeline
from asrdata.pipelines.speech.readers import AudioReader
from asrdata.pipelines.speech.rows import SpeechSplit

RATE = 16000


@dataclass(frozen=True)
class Playback:
    source: str = ""  # a data URL
    note: str = ""


def playable(
    pipeline: SpeechPipeline, split: SpeechSplit, row: int, max_seconds: float = 30, start: float = 0
) -> Playback:
    """Return an MP3 of about 4 kB a second from `start` seconds into the row, or why there is none.

    It never raises for a bad file.
    """
    seconds = split.manifest.durations.item(row)
    try:
        samples = samples_of(pipeline, split, row, start, max_seconds)
    except AsrDataError as error:
        return Playback(note=f"No audio: {redacted(str(error))}")
    note = f"From {_clock(start)} to {_clock(start + len(samples) / RATE)} of {_clock(seconds)}."
    format = "MP3" if "MP3" in soundfile.available_formats() else "FLAC"
    return Playback(audio_url(samples, RATE, format), note if seconds > max_seconds else "")


def samples_of(pipeline: SpeechPipeline, split: SpeechSplit, row: int, start: float, seconds: float) -> np.ndarray:
    """Return at most `seconds` of a row from `start` on, at `RATE`. Only that much of a recording is decoded."""
    if not (reader := pipeline.readers.direct(split)).gives_waves:
        raise DataError("this split holds features.")
    if isinstance(reader, AudioReader):
        blocks = read_blocks(split.manifest.clip(row), RATE, start=start, block_seconds=seconds)
        return mix_channels(next(blocks, np.zeros((1, 1), np.float32)))
    samples = resample(reader.read(row), pipeline.features.sample_rate, RATE)
    return samples[round(start * RATE) :][: round(seconds * RATE)]


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")


def audio_url(samples: np.ndarray, rate: int, format: str) -> str:
    file, level = io.BytesIO(), None if format == "WAV" else 0.7
    soundfile.write(file, samples.clip(-1, 1), rate, format=format, compression_level=level)
    return data_url("audio/mpeg" if format == "MP3" else f"audio/{format.lower()}", file)


def data_url(media_type: str, file: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(file.getvalue()).decode()}"

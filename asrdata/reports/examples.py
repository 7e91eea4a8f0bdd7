"""A few utterances as the model gets them: tokens, audio, and features before and after augmentation."""

import base64
import io
import struct
import zlib
from dataclasses import dataclass, field, replace

import numpy as np
import soundfile

from asrdata.batching.plan import Plan, Request
from asrdata.datamodules import SpeechDataModule
from asrdata.errors import DataError
from asrdata.features import Precomputed
from asrdata.text.slots import SlotTokenizer

_MAX_SECONDS = 40
_MAX_COLUMNS = 1200
_WAVE_ROWS = 80
_COLOURS = np.array([[13, 8, 60], [90, 30, 130], [200, 70, 100], [250, 160, 60], [250, 250, 180]])


@dataclass
class Example:
    id: str
    text: str
    tokens: list[tuple[int, str]]
    audio: str = ""
    pictures: list[tuple[str, str, float]] = field(default_factory=list)  # caption, PNG, width in percent
    note: str = ""


def describe_examples(data: SpeechDataModule, plan: Plan, count: int) -> list[Example]:
    steps = range(min(count, plan.steps))
    return [_describe(data, plan.request(step, 0).only([0])) for step in steps]


def _describe(data: SpeechDataModule, request: Request) -> Example:
    rows, tokenizer, extractor = data.train_rows(), data.tokenizer, data.features.extractor
    part, row = rows.locate(request.rows[0])
    assert part.tokenized is not None
    special = {tokenizer.eos_id: "<eos>"}
    tokens = [(n, special.get(n) or tokenizer.decode([n]).strip() or "␣") for n in part.tokenized.tokens[row].tolist()]
    text = tokenizer.normalize(part.manifest.transcript(row, isinstance(tokenizer, SlotTokenizer)))
    example = Example(part.id(row), text, tokens)
    try:
        before = _features(data, replace(request, speeds=[1.0]), training=False)
        after = _features(data, request, training=True)
        if part.has_waves and not isinstance(extractor, Precomputed):
            example.audio = _wav(part.wave(row, extractor.sample_rate), extractor.sample_rate)
    except DataError as error:
        example.note = f"No audio to show. {error}"
        return example
    pictures = {f"features: {len(before):,} x {before.shape[1]}": before}
    if not np.array_equal(before, after):
        pictures[f"after augmentation, at speed {request.speeds[0]:g}: {len(after):,} x {after.shape[1]}"] = after
    else:
        example.note = "Augmentation leaves this utterance as it is."
    longest, scale = max(len(before), len(after)), np.percentile(before, [1, 99.9])
    example.pictures = [
        (caption, _png(values, scale), round(100 * len(values) / longest, 1)) for caption, values in pictures.items()
    ]
    return example


def _features(data: SpeechDataModule, request: Request, training: bool) -> np.ndarray:
    source = data.source_with(data.train_rows(), training, None)  # global statistics would decode the whole corpus
    return source.receive(source.load(request)).to("cpu").features[0].numpy()


def _wav(samples: np.ndarray, rate: int) -> str:
    file = io.BytesIO()
    soundfile.write(file, samples[: _MAX_SECONDS * rate].clip(-1, 1), rate, format="WAV")
    return base64.b64encode(file.getvalue()).decode()


def _png(features: np.ndarray, scale: np.ndarray) -> str:
    starts = np.linspace(0, len(features), min(len(features), _MAX_COLUMNS), endpoint=False).astype(int)
    if features.shape[1] == 1:  # a waveform is drawn as its envelope
        peaks = np.maximum.reduceat(np.abs(features[:, 0]), starts)
        levels = 0.8 * (np.abs(np.linspace(-1, 1, _WAVE_ROWS))[:, None] * peaks.max() < peaks)
    else:
        levels = (features[starts].T[::-1] - scale[0]) / max(scale[1] - scale[0], 1e-6)
    pixels = np.stack([np.interp(levels, np.linspace(0, 1, len(_COLOURS)), c) for c in _COLOURS.T], -1).astype(np.uint8)
    lines = np.pad(pixels.reshape(len(pixels), -1), ((0, 0), (1, 0)))  # each starts with filter type 0
    header = struct.pack(">IIBBBBB", pixels.shape[1], len(pixels), 8, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(lines.tobytes()), b"IEND")
    body = b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + body).decode()

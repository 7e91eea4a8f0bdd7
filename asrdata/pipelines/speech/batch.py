"""The batch that a speech model receives, and how workers load it and compute its features."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from asrdata.augment.acoustics import Acoustics
from asrdata.augment.augment import Augment, Masks, apply_transforms, stretch
from asrdata.augment.effects import change_speed
from asrdata.batching.plan import Request
from asrdata.errors import DataError
from asrdata.features.pipeline import Cmvn, FeaturePipeline, as_float32
from asrdata.loading.batch import Batch, Source, pad_tokens
from asrdata.manifest.values import Column
from asrdata.pipelines.speech.labels import Labels, Member
from asrdata.pipelines.speech.readers import Reader, extract
from asrdata.pipelines.speech.rows import SpeechSplit

_SAMPLES_PER_MASK_FRAME = 160  # on waveforms, a time mask's frame is 10 ms at 16 kHz


class DeepSpeechBatch(NamedTuple):
    inputs: Tensor  # (B, 1, F, T)
    labels: list[list[int]]
    sizes: Tensor
    transcripts: list[str]
    label_count: int


@dataclass(kw_only=True)
class SpeechBatch(Batch):
    """Longest first. `features` are padded with 0, and `tokens`, which include the eos, with the `pad_id`.

    Every list has one entry per row, and `texts` are normalised. A packed row joins several utterances: its
    id is theirs joined by `+`, and it has a speaker or a column's value only where they all share it.

        loss = model(batch.features, batch.feature_lengths, batch.tokens, batch.label_lengths)
        accents = batch.columns["accent"]  # with corpus.columns=[accent]
    """

    features: Tensor  # (B, T, F) float32
    feature_lengths: Tensor
    tokens: Tensor  # (B, U) int64
    token_lengths: Tensor
    texts: list[str]
    speakers: list[str]
    intents: list[str] | None
    eos_id: int | None = None
    languages: list[str] = field(default_factory=list)  # empty text where a row has none
    columns: dict[str, list[Any]] = field(default_factory=dict)  # None where a row has no value
    members: list[list[str]] = field(default_factory=list)  # the ids in each row
    durations: list[float] = field(default_factory=list)  # seconds

    @property
    def label_lengths(self) -> Tensor:
        """The token lengths without the eos, as CTC needs them."""
        return self.token_lengths - int(self.eos_id is not None)

    def to_deepspeech(self) -> DeepSpeechBatch:
        """Return the batch as deepspeech.torch's loader does. The labels have no eos."""
        labels = [row[:length] for row, length in zip(self.tokens.tolist(), self.label_lengths.tolist(), strict=True)]
        inputs = self.features.mT[:, None].contiguous()
        return DeepSpeechBatch(inputs, labels, self.feature_lengths, self.texts, sum(map(len, labels)))


@dataclass
class Loaded:
    """One row of a batch, before it is finished and padded."""

    values: np.ndarray
    frames: int  # its feature length in the batch
    members: list[Member]
    speed: float
    rng: np.random.Generator | None


@dataclass(kw_only=True)
class SpeechSource(Source[SpeechSplit]):
    readers: Sequence[Reader]  # one for each split
    features: FeaturePipeline
    labels: Labels
    base_dim: int  # the extractor's size, before deltas
    columns: dict[str, list[Column]] = field(default_factory=dict)  # under each name, one for each split
    statistics: Cmvn | None = None
    augment: Augment = field(default_factory=Augment)
    acoustics: Acoustics | None = None
    stretches: bool = False  # whether speeds are applied to frames instead of samples

    def load(self, request: Request) -> Any:
        loaded = [self._load_row(request, indices) for indices in request.members()]
        return self._collate(request, sorted(loaded, key=lambda item: -item.frames))

    def augmented_wave(self, request: Request) -> tuple[np.ndarray, list[str]]:
        """Return the first utterance's samples as the extractor gets them, and the acoustic effects drawn for it."""
        return self._wave(request, 0, self._generator(request, 0), is_packed=False)

    def _load_row(self, request: Request, indices: list[int]) -> Loaded:
        first, speed = request.rows[indices[0]], request.speeds[indices[0]]
        number, row = self.rows.position(first)
        split, reader = self.rows.splits[number], self.readers[number]
        rngs = [self._generator(request, index) if self.augment.draws else None for index in indices]
        if reader.gives_waves:
            wave, members = self._joined(request, indices, rngs)
            return self._from_wave(Loaded(wave, 0, members, speed, rngs[0]))
        seconds = split.manifest.durations.item(row)
        return self._from_frames(Loaded(reader.read(row), 0, [Member(first, 0, seconds)], speed, rngs[0]))

    def _joined(
        self, request: Request, indices: list[int], rngs: list[np.random.Generator | None]
    ) -> tuple[np.ndarray, list[Member]]:
        """Return a row's samples: its utterances end to end, each augmented by itself."""
        rate, is_packed = self.features.sample_rate, len(indices) > 1
        waves = [self._wave(request, index, rng, is_packed)[0] for index, rng in zip(indices, rngs, strict=True)]
        edges = pairwise(accumulate(map(len, waves), initial=0))
        members = [Member(request.rows[p], a / rate, b / rate) for p, (a, b) in zip(indices, edges, strict=True)]
        return np.concatenate(waves) if is_packed else waves[0], members

    def _wave(
        self, request: Request, index: int, rng: np.random.Generator | None, is_packed: bool
    ) -> tuple[np.ndarray, list[str]]:
        rate, speed = self.features.sample_rate, 1 if self.stretches else request.speeds[index]
        number, row = self.rows.position(request.rows[index])
        wave = self.readers[number].read(row)
        clean_length, drawn = len(wave), list[str]()
        if is_packed:  # a declared duration may be rounded down, and the row was filled by those
            wave = wave[: round(self.rows.splits[number].manifest.durations[row] * rate)]
        if self.acoustics:  # evaluation is degraded in the same way for every model, whatever its seed
            when = (self.seed, request.epoch, request.copies[index]) if self.training else ("evaluation",)
            wave, drawn = self.acoustics.apply(wave, speed, clean_length, self.rows.id(request.rows[index]), *when)
        else:
            wave = change_speed(wave, speed)
        return apply_transforms(self.augment.waveform_transforms, wave, rng) if rng else wave, drawn

    def _from_wave(self, item: Loaded) -> Loaded:
        item.values = extract(self.features.extract, item.values, *self.rows.locate(item.members[0].row))
        return self._from_frames(item)

    def _from_frames(self, item: Loaded) -> Loaded:
        if (size := item.values.shape[1]) != self.base_dim:
            name = self.rows.id(item.members[0].row)
            raise DataError(f"{name} has features of size {size}, the others {self.base_dim}.")
        if self.stretches and item.speed != 1:
            item.values = stretch(as_float32(item.values), item.speed)
        item.frames = len(item.values)
        if self.features.padded_seconds:
            samples = round(item.members[-1].end * self.features.sample_rate)
            item.frames = int(self.features.num_frames(np.array(samples)))
        return item

    def _collate(self, request: Request, loaded: list[Loaded]) -> Any:
        shape = (len(loaded), max(len(item.values) for item in loaded), self.base_dim * (1 + self.features.deltas))
        features = np.empty(shape, np.float32)
        for padded, item in zip(features, loaded, strict=True):
            out = padded[: len(item.values)]
            padded[len(item.values) :] = 0
            self.features.finish(item.values, out, self.statistics)
            if item.rng and self.augment.feature_transforms:
                out[:] = apply_transforms(self.augment.feature_transforms, out, item.rng)
        if masks := self._masks(loaded):
            masks.apply(features)
        return self._batch(request, loaded, features)

    def _masks(self, loaded: list[Loaded]) -> Masks | None:
        frame_size = _SAMPLES_PER_MASK_FRAME if self.features.unit == "samples" else 1
        rows = [(item.frames, item.rng) for item in loaded if item.rng]
        stacked = getattr(self.features.extractor, "stacked_frames", 1)  # a band is masked in each of them
        return self.augment.masks(rows, self.base_dim // stacked, stacked * (1 + self.features.deltas), frame_size)

    def _batch(self, request: Request, loaded: list[Loaded], features: np.ndarray) -> SpeechBatch:
        epoch, tokenizer = request.epoch if self.training else None, self.labels.tokenizer
        tokens, lengths = pad_tokens([self.labels.tokens(item.members, epoch) for item in loaded], tokenizer.pad_id)
        indices = [self.rows.position(member.row) for item in loaded for member in item.members]
        spans = list(pairwise(accumulate((len(item.members) for item in loaded), initial=0)))

        def texts(name: str) -> list[str]:
            columns = [getattr(split.manifest, name) for split in self.rows.splits]
            return [columns[number].text(row) for number, row in indices]

        ids, intents = texts("ids"), _shared(texts("intents"), spans, "")
        members = [ids[start:stop] for start, stop in spans]
        return SpeechBatch(
            **self._common(request, list(map("+".join, members))),
            members=members,
            durations=[item.members[-1].end for item in loaded],
            features=torch.from_numpy(features),
            feature_lengths=torch.from_numpy(np.array([item.frames for item in loaded], np.int64)),
            tokens=tokens,
            token_lengths=lengths,
            eos_id=tokenizer.eos_id if tokenizer.appends_eos else None,
            texts=[self.labels.text(item.members) for item in loaded],
            speakers=_shared(texts("speakers"), spans, ""),
            languages=_shared(texts("languages"), spans, ""),
            intents=intents if any(intents) else None,
            columns={
                name: _shared([columns[number][row] for number, row in indices], spans, None)
                for name, columns in self.columns.items()
            },
        )


def _shared(values: list[Any], spans: list[tuple[int, int]], otherwise: Any) -> list[Any]:
    """From a value for each utterance to one for each row: that of its members, if they agree."""
    if len(values) == len(spans):
        return values
    return [values[a] if values[a:b].count(values[a]) == b - a else otherwise for a, b in spans]

"""Speech batches, from audio, from a store or from a corpus's own features."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from asrdata.audio import read_audio, resample
from asrdata.augment.augment import Augment, Spans, apply_transforms, perturbed_length, stretch
from asrdata.batching.plan import Request
from asrdata.corpora.listing import Listing
from asrdata.corpora.manifest import Manifest
from asrdata.errors import DataError
from asrdata.features.extractor import Extractor, Precomputed
from asrdata.features.pipeline import FeaturePipeline, Statistics, as_float32
from asrdata.loading.batch import SpeechBatch, pad_tokens
from asrdata.loading.source import Part, Source
from asrdata.stores.speech import INT16_SCALE
from asrdata.stores.store import Store
from asrdata.text.slots import SlotTokenizer
from asrdata.text.tokenized import Tokenized
from asrdata.text.tokenizer import Tokenizer

_SAMPLES_PER_MASK_FRAME = 160  # on waveforms, a time mask's frame is 10 ms at 16 kHz


@dataclass(kw_only=True)
class SpeechPart(Part):
    listing: Listing
    manifest: Manifest
    store: Store | None = None
    is_unchecked: bool = False  # a copied store stands in for audio that is not here
    tokenized: Tokenized | None = None

    def __len__(self) -> int:
        return len(self.manifest)

    def id(self, row: int) -> str:
        return self.manifest.ids.text(row)

    @property
    def has_waves(self) -> bool:
        return self.store.header["settings"]["dtype"] == "int16" if self.store else not self.manifest.holds_features

    def wave(self, row: int, sample_rate: int) -> np.ndarray:
        if self.store:
            return self.store.read(row) * np.float32(1 / INT16_SCALE)
        return read_audio(self.manifest.clip(row), sample_rate)

    def features(self, row: int, extractor: Extractor | Precomputed) -> np.ndarray:
        """Return the extractor's output, in whichever type it was stored."""
        if self.has_waves:
            assert not isinstance(extractor, Precomputed)
            return self.extract(row, extractor, self.wave(row, extractor.sample_rate))
        if self.store:
            return self.store.read(row)
        read = self.listing.corpus.read_features  # type: ignore[attr-defined]
        features = np.ascontiguousarray(read(self.manifest.paths.text(row), self.manifest.keys.text(row)), np.float32)
        if not np.isfinite(features).all():
            raise DataError(f"{self.manifest.paths.text(row)}: the features of {self.id(row)} are not all finite.")
        return features

    def extract(self, row: int, step: Any, wave: np.ndarray) -> np.ndarray:
        try:
            return np.asarray(step(wave), np.float32)
        except DataError as error:
            raise DataError(f"{self.manifest.paths.text(row)} ({self.id(row)}): {error}") from None


@dataclass
class Loaded:
    """One utterance, before it is finished and padded."""

    values: np.ndarray
    frames: int  # its feature length in the batch
    rng: np.random.Generator | None


@dataclass(kw_only=True)
class SpeechSource(Source[SpeechPart]):
    pipeline: FeaturePipeline
    tokenizer: Tokenizer
    base_dim: int  # the extractor's size, before deltas
    statistics: Statistics | None = None
    augment: Augment = field(default_factory=Augment)
    stretches: bool = False  # whether speeds are applied to frames instead of samples

    def load(self, request: Request) -> Any:
        loaded = [self._load_one(request, place) for place in range(len(request.rows))]
        order = sorted(range(len(loaded)), key=lambda place: -loaded[place].frames)
        return self._collate(request.only(order), [loaded[place] for place in order])

    def _load_one(self, request: Request, place: int) -> Loaded:
        part, row = self.rows.locate(request.rows[place])
        rng = self._generator(request, place) if self.augment.draws else None
        speed, extractor = request.speeds[place], self.pipeline.extractor
        if part.has_waves:
            assert not isinstance(extractor, Precomputed)
            wave = self._wave(part, row, speed, rng)
            features, samples = part.extract(row, extractor, wave), len(wave)
        else:
            features, samples = part.features(row, extractor), None
        if features.shape[1] != self.base_dim:
            raise DataError(f"{part.id(row)} has features of size {features.shape[1]}, the others {self.base_dim}.")
        if self.stretches and speed != 1:
            features = stretch(as_float32(features), speed)
        if self.pipeline.padded_seconds and not isinstance(extractor, Precomputed):
            samples = samples or round(part.manifest.durations[row] * extractor.sample_rate)
            return Loaded(features, int(extractor.num_frames(np.array(samples))), rng)
        return Loaded(features, len(features), rng)

    def _wave(self, part: SpeechPart, row: int, speed: float, rng: np.random.Generator | None) -> np.ndarray:
        assert not isinstance(self.pipeline.extractor, Precomputed)
        rate = self.pipeline.extractor.sample_rate
        wave = part.wave(row, rate)
        if speed != 1 and not self.stretches:
            wave = resample(wave, rate * speed, rate)[: perturbed_length(np.array(len(wave)), speed)]
        return apply_transforms(self.augment.waveform_transforms, wave, rng) if rng else wave

    def _collate(self, request: Request, loaded: list[Loaded]) -> Any:
        shape = (len(loaded), max(len(item.values) for item in loaded), self.base_dim * (1 + self.pipeline.deltas))
        features = np.empty(shape, np.float32)
        for padded, item in zip(features, loaded, strict=True):
            out = padded[: len(item.values)]
            padded[len(item.values) :] = 0
            self.pipeline.finish(item.values, out, self.statistics)
            if item.rng:
                if self.augment.feature_transforms:
                    out[:] = apply_transforms(self.augment.feature_transforms, out, item.rng)
                times, bins = self._masks(item)
                for start, stop in times:
                    out[start:stop] = 0
                for start, stop in bins:
                    out.reshape(len(out), -1, self.base_dim)[..., start:stop] = 0
        return self._batch(request, loaded, features)

    def _masks(self, item: Loaded) -> tuple[Spans, Spans]:
        frame_size = _SAMPLES_PER_MASK_FRAME if self.pipeline.unit == "samples" else 1
        return self.augment.masks(item.frames, self.base_dim, frame_size, item.rng) if item.rng else ([], [])

    def _batch(self, request: Request, loaded: list[Loaded], features: np.ndarray) -> SpeechBatch:
        places = [self.rows.locate(row) for row in request.rows]
        tokens, token_lengths = pad_tokens([part.tokenized.tokens[row] for part, row in places if part.tokenized])
        with_slots = isinstance(self.tokenizer, SlotTokenizer)
        intents = [part.manifest.intents.text(row) for part, row in places]
        return SpeechBatch(
            **self._common(request),
            features=torch.from_numpy(features),
            feature_lengths=torch.tensor([item.frames for item in loaded]),
            tokens=tokens,
            token_lengths=token_lengths,
            texts=[self.tokenizer.normalize(part.manifest.transcript(row, with_slots)) for part, row in places],
            speakers=[part.manifest.speakers.text(row) for part, row in places],
            intents=intents if any(intents) else None,
            eos_id=self.tokenizer.eos_id,
        )

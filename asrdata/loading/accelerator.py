"""Speech batches whose features are computed on the Trainer's device. Workers only decode and draw."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from asrdata.augment.augment import perturbed_length, stretch_points
from asrdata.batching.plan import Request
from asrdata.features.extractor import BatchedExtractor
from asrdata.features.pipeline import FeaturePipeline, Statistics
from asrdata.loading.batch import SpeechBatch, Tensors
from asrdata.loading.speech import Loaded, SpeechSource


@dataclass(kw_only=True)
class _Work(Tensors):
    batch: SpeechBatch  # with the padded waveforms, (B, samples), in place of its features
    time_mask: Tensor  # (B, T)
    bin_mask: Tensor  # (B, size before deltas)
    stretch: dict[str, Tensor]  # `before`, `after` and `weight`, each (B, T), or empty


class PendingBatch:
    """A batch without its features yet. The data module's `on_after_batch_transfer` completes it.

    It is no dataclass, so that Lightning's half-precision modes leave the waveforms alone.
    """

    def __init__(self, work: _Work) -> None:
        self._work = work

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        return type(self)(self._work.to(device, non_blocking))

    def pin_memory(self) -> Self:
        return type(self)(self._work.pin_memory())

    def complete(self, pipeline: FeaturePipeline, statistics: Statistics | None) -> SpeechBatch:
        assert isinstance(pipeline.extractor, BatchedExtractor)
        work, batch = self._work, self._work.batch
        with torch.no_grad(), torch.autocast(batch.features.device.type, enabled=False):
            features = pipeline.extractor.batched(batch.features)
            if work.stretch:
                rows = torch.arange(len(features), device=features.device)[:, None]
                before, after = features[rows, work.stretch["before"]], features[rows, work.stretch["after"]]
                features = before + work.stretch["weight"][..., None] * (after - before)
            lengths = batch.feature_lengths
            if pipeline.padded_seconds:
                lengths = torch.full_like(lengths, features.shape[1])
            features = pipeline.finish_batch(features, lengths, statistics)
            features[:, : work.time_mask.shape[1]].masked_fill_(work.time_mask[..., None], 0)
            features.masked_fill_(work.bin_mask.repeat(1, 1 + pipeline.deltas)[:, None], 0)
        return replace(batch, features=features.contiguous())


@dataclass(kw_only=True)
class _LoadedWave(Loaded):
    extracted_frames: int  # before any stretch


@dataclass(kw_only=True)
class WaveSource(SpeechSource):
    """Makes the same draws as `SpeechSource`, in the same order, so the model gets the same batch."""

    def _load_one(self, request: Request, place: int) -> Loaded:
        extractor = self.pipeline.extractor
        assert isinstance(extractor, BatchedExtractor)
        part, row = self.rows.locate(request.rows[place])
        rng = self._generator(request, place) if self.augment.draws else None
        wave = self._wave(part, row, request.speeds[place], rng)
        extracted = extractor.num_frames(np.array(len(wave)))
        frames = perturbed_length(extracted, request.speeds[place]) if self.stretches else extracted
        return _LoadedWave(part.extract(row, extractor.pad, wave), int(frames), rng, extracted_frames=int(extracted))

    def _collate(self, request: Request, loaded: list[Loaded]) -> PendingBatch:
        shape = len(loaded), loaded[0].frames
        waves = np.zeros((len(loaded), max(len(item.values) for item in loaded)), np.float32)
        masks = np.zeros(shape, bool), np.zeros((len(loaded), self.base_dim), bool)
        points = {"before": np.int64, "after": np.int64, "weight": np.float32} if self.stretches else {}
        stretch = {name: np.zeros(shape, dtype) for name, dtype in points.items()}
        for row, item in enumerate(loaded):
            assert isinstance(item, _LoadedWave)
            waves[row, : len(item.values)] = item.values
            for mask, spans in zip(masks, self._masks(item), strict=True):
                for start, stop in spans:
                    mask[row, start:stop] = True
            if stretch:
                drawn = stretch_points(item.extracted_frames, request.speeds[row])
                for padded, values in zip(stretch.values(), drawn, strict=True):
                    padded[row, : item.frames] = values
        return PendingBatch(
            _Work(
                batch=self._batch(request, loaded, waves),
                time_mask=torch.from_numpy(masks[0]),
                bin_mask=torch.from_numpy(masks[1]),
                stretch={name: torch.from_numpy(values) for name, values in stretch.items()},
            )
        )

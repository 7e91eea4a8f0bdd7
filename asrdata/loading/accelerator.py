"""Speech batches whose features are computed on the Trainer's device. Workers only decode and draw."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn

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

    def finish(
        self, pipeline: FeaturePipeline, statistics: Statistics | None, device: torch.device | str, non_blocking: bool
    ) -> SpeechBatch:
        assert isinstance(pipeline.extractor, BatchedExtractor)
        work = self.to(device, non_blocking)
        batch = work.batch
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


@dataclass
class PendingBatch:
    """Becomes a `SpeechBatch` when it is moved to a device, so neither the data module nor the model needs a hook.

    Lightning's true-precision modes cast every tensor that they can find before the move. They find only the
    empty `precision`, so the waveforms stay exact and the finished features get that type.
    """

    finish: Callable[[torch.device | str, bool], SpeechBatch]
    precision: Tensor

    def to(self, device: torch.device | str, non_blocking: bool = False) -> SpeechBatch:
        batch = self.finish(device, non_blocking)
        return replace(batch, features=batch.features.to(self.precision.dtype))

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"With features.compute_on=accelerator, a batch has no {name} before batch.to(device).")


@dataclass(kw_only=True)
class _LoadedWave(Loaded):
    extracted_frames: int  # before any stretch


@dataclass(kw_only=True)
class WaveSource(SpeechSource):
    """Makes the same draws as `SpeechSource`, in the same order, so the model gets the same batch."""

    def receive(self, loaded: _Work) -> PendingBatch:
        finish = partial(loaded.finish, self.pipeline, self.statistics)
        return PendingBatch(finish, torch.empty(0, dtype=torch.float32))

    def _load_one(self, request: Request, place: int) -> Loaded:
        extractor = self.pipeline.extractor
        assert isinstance(extractor, BatchedExtractor)
        part, row = self.rows.locate(request.rows[place])
        rng = self._generator(request, place) if self.augment.draws else None
        wave = self._wave(part, row, request.speeds[place], rng)
        extracted = extractor.num_frames(np.array(len(wave)))
        frames = perturbed_length(extracted, request.speeds[place]) if self.stretches else extracted
        return _LoadedWave(part.extract(row, extractor.pad, wave), int(frames), rng, extracted_frames=int(extracted))

    def _collate(self, request: Request, loaded: list[Loaded]) -> _Work:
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
        return _Work(
            batch=self._batch(request, loaded, waves),
            time_mask=torch.from_numpy(masks[0]),
            bin_mask=torch.from_numpy(masks[1]),
            stretch={name: torch.from_numpy(values) for name, values in stretch.items()},
        )

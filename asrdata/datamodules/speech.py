"""Speech with transcripts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from asrdata.augment.augment import Augment, perturbed_length
from asrdata.batching import Sizes
from asrdata.corpora.manifest import Manifest
from asrdata.corpora.manifest_files import ManifestFiles
from asrdata.corpora.scan import first_duplicate, scan
from asrdata.datamodules.statistics import global_statistics, stored_statistics
from asrdata.datamodules.storing import SpeechStores
from asrdata.datamodules.tokenizing import TokenizingDataModule
from asrdata.errors import ConfigError, DataError
from asrdata.features import FeaturePipeline, Precomputed
from asrdata.features.pipeline import Statistics
from asrdata.loading.accelerator import WaveSource
from asrdata.loading.source import Rows
from asrdata.loading.speech import SpeechPart, SpeechSource
from asrdata.stores import LmdbStore
from asrdata.stores.build import Blueprint
from asrdata.text import DictionaryTokenizer
from asrdata.text.tokenized import Tokenized, tokenize


class SpeechDataModule(TokenizingDataModule[SpeechPart]):
    """Gives `SpeechBatch`es."""

    def __init__(
        self,
        *,
        features: FeaturePipeline | None = None,
        augment: Augment | None = None,
        store: LmdbStore | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.features, self.augment, self.store = features or FeaturePipeline(), augment or Augment(), store
        if not isinstance(self.augment, Augment):
            raise ConfigError("Name your own transform in augment.waveform_transforms or augment.feature_transforms.")
        self._stores = SpeechStores(store, self.features, self.cache) if store else None
        self._check_augmentation()

    @property
    def feature_dim(self) -> int:
        return self._base_dim * (1 + self.features.deltas)

    @property
    def feature_unit(self) -> str:
        return self.features.unit

    @cached_property
    def statistics(self) -> Statistics | None:
        """What `features.normalize=global` or `stored` uses. `task=eval` sets those of its checkpoint."""
        if self.features.normalize == "global":
            rows = self.train_rows()
            self._attach_stores(rows)
            return global_statistics(rows, self.selection.kept, self.features, self.cache)
        if self.features.normalize == "stored":
            return stored_statistics(self.corpus, self.features, self.feature_dim)
        return None

    def sizes(self, rows: Rows[SpeechPart], training: bool) -> Sizes:
        extractor = self.features.extractor
        tokens = np.concatenate([self._tokenized(part).tokens.lengths() for part in rows.parts])
        if isinstance(extractor, Precomputed):
            extents = np.concatenate([part.manifest.frames for part in rows.parts]).astype(np.int64)
            lengths = extents * extractor.frame_shift_ms / 1000
        else:
            lengths = np.concatenate([part.manifest.durations for part in rows.parts])
            extents = np.asarray(extractor.num_frames(np.round(lengths * extractor.sample_rate).astype(np.int64)))
        padded = self.features.padded_seconds
        return Sizes(lengths=lengths, extents=extents, unit=self.features.unit, tokens=tokens, padded_length=padded)

    def source(self, rows: Rows[SpeechPart], training: bool) -> SpeechSource:
        if training and len(rows.parts) > 1:
            _check_distinct_ids(rows)
        self._attach_stores(rows)
        return self.source_with(rows, training, self.statistics if rows.parts else None)

    def source_with(self, rows: Rows[SpeechPart], training: bool, statistics: Statistics | None) -> SpeechSource:
        """Return a source that reads whatever is there already, building no store and no statistics."""
        for part in rows.parts:
            self._tokenized(part)
        return (WaveSource if self.features.compute_on == "accelerator" else SpeechSource)(
            rows=rows,
            training=training,
            seed=self.seed,
            pipeline=self.features,
            tokenizer=self.tokenizer,
            base_dim=self._base_dim,
            statistics=statistics,
            augment=self.augment if training else Augment(),
            stretches=self._stretches,
        )

    def check_early(self, roles: Sequence[str]) -> None:
        for part in self.rows("train").parts if "train" in roles else ():
            if not self._tokenized(part).ctc_frames.any():
                raise DataError(f"Every transcript of {part.name} is empty. Is corpus.text_column right?")
        roles = [role for role in roles if role != "train" or self.loader.on_error == "stop"]
        for part in (part for part in self.parts(roles) if part.store is None):
            if missing := [file for file in part.manifest.files() if not Path(file).exists()]:
                is_listed = isinstance(part.listing.corpus, ManifestFiles)
                raise DataError(
                    f"The audio file {missing[0]} does not exist ({len(missing):,} of {part.name} are missing). "
                    f"Relative paths start from {'the manifest, or corpus.audio_dir' if is_listed else 'corpus.root'}."
                )

    def facts(self, roles: Sequence[str]) -> dict[str, str]:
        features = self.features
        facts = {
            "features": f"{type(features.extractor).__name__} of size {self.feature_dim}, {features.deltas} deltas, "
            f"normalisation: {features.normalize}, computed on: {features.compute_on}"
        }
        for part in self.parts(roles):
            if part.store:
                unchecked = "; its freshness was not checked, as the audio is not here" if part.is_unchecked else ""
                facts[f"store of {part.name}"] = f"{part.store.folder}{unchecked}"
        return facts | super().facts(roles)

    def blueprint(self, part: SpeechPart) -> Blueprint | None:
        return self._stores.blueprint(part) if self._stores and not part.is_unchecked else None

    def _open(self, entry: str) -> SpeechPart:
        name, listing = self.splits.name(entry), self.listing(entry)
        manifest, copy = self._stores.open_split(name, listing) if self._stores else (scan(listing, self.cache), None)
        manifest.require_transcripts()
        if manifest.holds_features != isinstance(self.features.extractor, Precomputed):
            held, remedy = ("features", "precomputed") if manifest.holds_features else ("audio", "fbank")
            raise ConfigError(f"The split {name} holds {held}, which these features cannot use. Set features={remedy}.")
        return SpeechPart(
            name=name,
            fingerprint=manifest.fingerprint,
            excluded=manifest.table.meta["excluded"],
            listing=listing,
            manifest=manifest,
            store=copy,
            is_unchecked=copy is not None,
        )

    def _attach_stores(self, rows: Rows[SpeechPart]) -> None:
        if self._stores:
            self._stores.attach(rows)

    def _texts(self, entry: str) -> tuple[str, Iterable[str]]:
        part = self.part(entry)
        return part.fingerprint, self._transcripts(part.manifest)

    def _any_manifest(self) -> Manifest:
        return self.any_part().manifest

    def _tokenized(self, part: SpeechPart) -> Tokenized:
        if part.tokenized is None:
            labels, tokenizer = part.manifest.labels, self.tokenizer
            texts: Iterable[str | np.ndarray] = self._transcripts(part.manifest)
            if is_stored := isinstance(tokenizer, DictionaryTokenizer) and len(labels.values) > 0:
                if labels.values.max() >= tokenizer.vocab_size:
                    row = int(labels.offsets.searchsorted(labels.values.argmax(), "right")) - 1
                    raise DataError(
                        f"{part.id(row)} has the stored label {labels.values.max()}, but the dictionary has only "
                        f"{tokenizer.vocab_size} symbols. Set tokenizer.path to the database's dictionary."
                    )
                texts = (labels[row] for row in range(len(labels)))
            part.tokenized = tokenize(
                part.name, enumerate(texts, 1), [part.fingerprint, is_stored], tokenizer, self.cache
            )
        return part.tokenized

    def _ctc_frames(self, rows: Rows[SpeechPart]) -> np.ndarray:
        return np.concatenate([self._tokenized(part).ctc_frames for part in rows.parts])

    def _speeds(self) -> Sequence[float]:
        return self.augment.speed_factors

    def _perturb(self, sizes: Sizes, speeds: np.ndarray) -> Sizes:
        extractor = self.features.extractor
        if self._stretches or isinstance(extractor, Precomputed):
            return replace(sizes, lengths=sizes.lengths / speeds, extents=perturbed_length(sizes.extents, speeds))
        samples = perturbed_length(np.round(sizes.lengths * extractor.sample_rate), speeds)
        return replace(sizes, lengths=samples / extractor.sample_rate, extents=extractor.num_frames(samples))

    def _quicker_loading(self) -> str:
        return "store=lmdb" if self.store is None else ""

    @cached_property
    def _base_dim(self) -> int:
        extractor = self.features.extractor
        if isinstance(extractor, Precomputed):
            return self.any_part().features(0, extractor).shape[1]
        return extractor(np.zeros(extractor.sample_rate, np.float32)).shape[1]

    @property
    def _stretches(self) -> bool:
        """Samples, and frames that are padded to a fixed length, are always resampled instead."""
        has_plain_frames = self.features.unit == "frames" and not self.features.padded_seconds
        return self.augment.use_speed and self.augment.speed_method == "stretch" and has_plain_frames

    def _check_augmentation(self) -> None:
        augment, is_precomputed = self.augment, isinstance(self.features.extractor, Precomputed)
        resamples = set(augment.speed_factors) != {1} and not self._stretches
        lacks_waves = is_precomputed or (self._stores and not self._stores.wave_rate)
        if (resamples or augment.waveform_transforms) and lacks_waves:
            what = "augment.waveform_transforms" if augment.waveform_transforms else "Speed perturbation"
            remedies = [] if is_precomputed else ["store.content=waveforms"]
            remedies += [
                "augment.waveform_transforms=[]" if augment.waveform_transforms else "augment.speed_method=stretch"
            ]
            raise ConfigError(f"{what} needs the waveform, but only features are stored. Set {' or '.join(remedies)}.")
        if augment.feature_transforms and self.features.compute_on == "accelerator":
            raise ConfigError("augment.feature_transforms run in the workers. Set features.compute_on=cpu.")


def _check_distinct_ids(rows: Rows[SpeechPart]) -> None:
    if (row := first_duplicate(np.concatenate([part.manifest.id_hashes for part in rows.parts]))) is not None:
        raise DataError(
            f"The id {rows.id(row)} of {rows.locate(row)[0].name} is a duplicate of one in another training split. "
            "Give them ids of their own, or use corpus=mix, which prefixes them."
        )

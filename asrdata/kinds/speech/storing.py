"""Which stores a speech pipeline reads, and what goes into them."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from asrdata.cache import Cache
from asrdata.corpora.listing import Listing
from asrdata.corpora.manifest import Manifest
from asrdata.corpora.scan import scan
from asrdata.errors import AbsentError, ConfigError
from asrdata.features import FeaturePipeline, Waveform
from asrdata.fingerprints import settings_of
from asrdata.kinds.speech.readers import Reader, StoreReader, corpus_reader, read_frames
from asrdata.kinds.speech.rows import SpeechSplit
from asrdata.own_classes import Unknown
from asrdata.stores import LmdbStore
from asrdata.stores.build import Blueprint, finished_store
from asrdata.stores.speech import find_copied_store, speech_blueprint
from asrdata.stores.store import Store
from asrdata.tables import Table


@dataclass(frozen=True)
class SpeechStores:
    settings: LmdbStore
    features: FeaturePipeline
    cache: Cache
    needs_waves: bool = False  # whatever `settings.content` says
    _stores: dict[str, Store] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.holds_waves and isinstance(digest := self.features.digest, Unknown):
            raise ConfigError(
                f"The features of {self.features.name} cannot be stored: there is no telling when its "
                f"{digest.attribute} changes. Build it from plain settings by features._target_, or set "
                "store.content=waveforms."
            )

    @property
    def holds_waves(self) -> bool:
        features = self.features
        takes_waves = self.needs_waves or features.unit == "samples" or features.compute_on == "accelerator"
        return features.needs_audio and (takes_waves or self.settings.content == "waveforms")

    def open_split(self, name: str, listing: Listing) -> tuple[Manifest, Store | None]:
        """Return the split's manifest and, if its audio is not here, the copied store that stands in for it."""
        # Only from a folder that the user named: in the cache, a mistyped root would find another corpus.
        if not self.settings.dir:
            return scan(listing, self.cache), None
        manifest = None
        try:
            manifest = scan(listing, self.cache)
            if any(Path(file).exists() for file in manifest.files()):
                return manifest, None
            raise AbsentError(f"The audio of {name} is not here: {manifest.paths.text(0)} does not exist.")
        except AbsentError as absence:
            home = self.settings.folder(self.cache)
            copy = find_copied_store(home, name, listing, self._record_settings(), manifest, absence)
            return Manifest(Table(copy.folder / "manifest")), copy

    def blueprint(self, split: SpeechSplit) -> Blueprint:
        reader = corpus_reader(split, self.features)
        compute = reader.read if self.holds_waves else partial(read_frames, split, reader, features=self.features)
        settings = self._record_settings()
        return speech_blueprint(split.name, split.listing, split.manifest, settings, compute, self.cache)

    def reader(self, split: SpeechSplit) -> Reader:
        """Return the reader of the split's store, which is built first if need be."""
        if split.name not in self._stores:
            self._stores[split.name] = split.stand_in or finished_store(
                self.blueprint(split), self.settings, self.cache
            )
        return StoreReader(self._stores[split.name])

    def facts(self, splits: list[SpeechSplit]) -> dict[str, str]:
        """Return the summary's lines on the stores that are in use."""
        unchecked = "; its freshness was not checked, as the audio is not here"
        return {
            f"store of {split.name}": f"{store.folder}{unchecked if split.stand_in else ''}"
            for split in splits
            if (store := split.stand_in or self._stores.get(split.name))
        }

    def _record_settings(self) -> dict[str, Any]:
        if self.holds_waves:
            return {"features": settings_of(Waveform(sample_rate=self.features.sample_rate)), "dtype": "int16"}
        own_code = {"code": digest} if (digest := self.features.digest) else {}
        return {"features": self.features.extractor_settings | own_code, "dtype": self.settings.dtype}

"""Which stores a speech pipeline reads, and what goes into them."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from asrdata.core.cache import Cache
from asrdata.core.custom_classes import Unknown
from asrdata.core.fingerprints import settings_of
from asrdata.errors import AbsentError, ConfigError, DataError
from asrdata.features import FeaturePipeline, Waveform
from asrdata.manifest.freshness import staleness_check
from asrdata.manifest.listing import Listing
from asrdata.manifest.manifest import Manifest
from asrdata.manifest.scan import scan
from asrdata.pipelines.speech.readers import Reader, StoreReader, SubsetReader, corpus_reader, read_frames
from asrdata.pipelines.speech.rows import SpeechSplit
from asrdata.stores import LmdbStore
from asrdata.stores.build import StoreSpec, finished_store
from asrdata.stores.speech import StoreRequest, speech_spec
from asrdata.stores.store import Store
from asrdata.stores.version1 import source_digest
from asrdata.stores.without_audio import find_without_audio, is_absence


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
        """Return the split's manifest and, if its audio is not here, the copied store that is used without it."""
        # Only from a folder that the user named: in the cache, a mistyped root would find another corpus.
        if not self.settings.dir:
            return scan(listing, self.cache), None
        try:
            manifest = scan(listing, self.cache)
        except DataError as error:
            if not is_absence(error):
                raise
            return find_without_audio(self._wanted(name, listing), self.settings.trust, error)
        found = staleness_check(manifest, self.cache)
        if found.missing < found.count:
            return manifest, None
        absence = AbsentError(f"The audio of {name} is not here: {found.first_missing} does not exist.")
        try:
            return find_without_audio(self._wanted(name, listing), self.settings.trust, absence)
        except AbsentError:
            if found.count:
                raise
            return manifest, None  # its commands name no file, and may need none

    def spec(self, split: SpeechSplit) -> StoreSpec | None:
        if split.copied_store:
            return None
        reader = corpus_reader(split, self.features)
        compute = reader.read if self.holds_waves else partial(read_frames, split, reader, features=self.features)
        return speech_spec(self._wanted(split.name, split.listing), split.uncorrected or split.manifest, compute)

    def reader(self, split: SpeechSplit) -> Reader:
        """Return the reader of the split's store, which is built first if need be."""
        if split.name not in self._stores:
            spec = self.spec(split)
            store = finished_store(spec, self.settings, self.cache) if spec else split.copied_store
            assert store is not None
            self._stores[split.name] = store
        return StoreReader(self._stores[split.name])

    def facts(self, splits: list[SpeechSplit]) -> dict[str, str]:
        """Return the summary's lines on the stores that are in use."""
        unchecked = "; its freshness was not checked, as the audio is not here"
        return {
            f"store of {split.name}": f"{store.folder}{unchecked if split.copied_store else ''}"
            for split in splits
            if (store := split.copied_store or self._stores.get(split.name))
        }

    def _wanted(self, name: str, listing: Listing) -> StoreRequest:
        return StoreRequest(
            name=name,
            listing=listing,
            settings=self._record_settings(self.features.digest),
            version1_settings=self._record_settings(self.features.digest and source_digest(type(self.features.built))),
            store_dir=self.settings.folder(self.cache),
            cache=self.cache,
        )

    def _record_settings(self, code: str | None) -> dict[str, Any]:
        if self.holds_waves:
            return {"features": settings_of(Waveform(sample_rate=self.features.sample_rate)), "dtype": "int16"}
        own_code = {"code": code} if code else {}
        return {"features": self.features.extractor_settings | own_code, "dtype": self.settings.dtype}


@dataclass(frozen=True)
class Readers:
    """Chooses between a split's store and its corpus."""

    features: FeaturePipeline
    stores: SpeechStores | None

    def prepared(self, split: SpeechSplit) -> Reader:
        """Return the reader for batches. A store is built first if need be."""
        if split.parents and (self.stores or not self.features.needs_audio):
            return SubsetReader(split.manifest, list(map(self.prepared, split.parents)))
        return self.stores.reader(split) if self.stores else corpus_reader(split, self.features)

    def direct(self, split: SpeechSplit) -> Reader:
        """Return a reader for a few rows, which builds nothing."""
        return self.prepared(split) if split.copied_store else corpus_reader(split, self.features)

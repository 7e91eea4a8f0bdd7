"""Which stores a speech data module reads, and what goes into them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from asrdata.cache import Cache
from asrdata.corpora.listing import Listing
from asrdata.corpora.manifest import Manifest
from asrdata.corpora.scan import scan
from asrdata.errors import AbsentError
from asrdata.features import FeaturePipeline, Precomputed, Waveform
from asrdata.fingerprints import code_digest, settings_of
from asrdata.loading.source import Rows
from asrdata.loading.speech import SpeechPart
from asrdata.stores import LmdbStore
from asrdata.stores.build import Blueprint, finished_store
from asrdata.stores.speech import find_copied_store, speech_blueprint
from asrdata.stores.store import Store
from asrdata.tables import Table


@dataclass(frozen=True)
class SpeechStores:
    settings: LmdbStore
    pipeline: FeaturePipeline
    cache: Cache

    @property
    def wave_rate(self) -> int | None:
        """The sample rate of the stored waveforms, or None where features are stored."""
        extractor = self.pipeline.extractor
        if isinstance(extractor, Precomputed):
            return None
        needs_waves = isinstance(extractor, Waveform) or self.pipeline.compute_on == "accelerator"
        return extractor.sample_rate if needs_waves or self.settings.content == "waveforms" else None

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

    def blueprint(self, part: SpeechPart) -> Blueprint:
        plain, rate = replace(part, store=None), self.wave_rate

        def compute(row: int) -> np.ndarray:
            return plain.wave(row, rate) if rate else plain.features(row, self.pipeline.extractor)

        return speech_blueprint(part.name, part.listing, part.manifest, self._record_settings(), compute, self.cache)

    def attach(self, rows: Rows[SpeechPart]) -> None:
        for part in rows.parts:
            part.store = part.store or finished_store(self.blueprint(part), self.settings, self.cache)

    def _record_settings(self) -> dict[str, Any]:
        if self.wave_rate:
            return {"features": settings_of(Waveform(sample_rate=self.wave_rate)), "dtype": "int16"}
        extractor = self.pipeline.extractor
        own_code = {"code": digest} if (digest := code_digest(extractor)) else {}
        return {"features": settings_of(extractor) | own_code, "dtype": self.settings.dtype}

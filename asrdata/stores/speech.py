"""Stores of a speech split's features or waveforms."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from asrdata.core.cache import Cache
from asrdata.core.fingerprints import fingerprint, settings_of
from asrdata.core.parallel import map_threads
from asrdata.core.tables import Table, write_table
from asrdata.errors import DataError
from asrdata.io import are_mostly_urls, bare, is_url, joined
from asrdata.io.spool import current_spool
from asrdata.manifest.corpus import HasRoot
from asrdata.manifest.freshness import ABSENT, some_files, staleness_check
from asrdata.manifest.listing import Listing
from asrdata.manifest.manifest import Manifest
from asrdata.stores import agreement, version1
from asrdata.stores.build import StoreSpec
from asrdata.stores.decoding import DECODING_VERSION, decodes_as_before
from asrdata.stores.sources import sources_of
from asrdata.stores.store import Store, list_stores

INT16_SCALE = 32768
_PATH_KEYS = ("root", "audio_dir", "cache_dir")


@dataclass(frozen=True, kw_only=True)
class StoreRequest:
    """The store that a split asks for."""

    name: str
    listing: Listing
    settings: dict[str, Any]  # of the records
    version1_settings: dict[str, Any]  # the same as version 1 wrote them, which left out some of a custom extractor
    store_dir: Path
    cache: Cache

    @property
    def corpus(self) -> dict[str, Any]:
        return {key: value for key, value in settings_of(self.listing.corpus).items() if key not in _PATH_KEYS}

    @property
    def excluded(self) -> str:
        return fingerprint(sorted(self.listing.excluded_ids))

    def is_named_like(self, store: Store) -> bool:
        """A split's name has more folders where another split has the same stem."""
        return Path(store.header.get("split", "")).name == Path(self.name).name

    def accepts(self, store: Store) -> bool:
        """Whether the store has this split's name, corpus settings and feature settings."""
        settings = [self.settings, self.version1_settings] if store.version == 1 else [self.settings]
        is_same_split = self.is_named_like(store) and store.header.get("corpus") == self.corpus
        return is_same_split and store.header.get("settings") in settings


def speech_spec(wanted: StoreRequest, manifest: Manifest, compute: Callable[[int], np.ndarray]) -> StoreSpec:
    """A store that has the split's rows serves it, whatever excluded rows it has besides."""
    cache, stores = wanted.cache, list_stores(wanted.store_dir)
    if (found := staleness_check(manifest, cache)).missing:
        raise DataError(f"Cannot store {wanted.name}: {found.first_missing} does not exist. task=check lists all such.")
    sources = sources_of(manifest, found, filter(wanted.is_named_like, stores), cache)

    def rows_digest() -> str:
        if (are_absent := sources.array("contents") == ABSENT).any():
            raise DataError(f"Cannot store {wanted.name}: {manifest.paths.text(are_absent.argmax())} does not exist.")
        fields = manifest.arrays(manifest.compared_fields())
        return fingerprint(manifest.fingerprint, sources.array("contents"), *fields)

    def record(row: int) -> np.ndarray:
        return _narrow(compute(row), wanted.settings["dtype"], manifest.ids.text(row))

    def produce(rows: Sequence[int]) -> Iterator[np.ndarray]:
        """Each chunk is fetched once, and leaves the spool after its last row."""
        for index, array in enumerate(map_threads(record, rows, chunk_size=4)):
            is_last = index + 1 == len(rows) or manifest.chunks[rows[index + 1]] != manifest.chunks[rows[index]]
            if is_last and manifest.is_chunked and (location := manifest.location(rows[index])).chunk:
                current_spool().drop([(location.path, location.chunk)])
            yield array

    identity = {"corpus": wanted.corpus, "settings": wanted.settings, "decoding": DECODING_VERSION}
    about = {"excluded": wanted.excluded, "fingerprint": manifest.fingerprint, "origin": origin_of(wanted.listing)}
    spec = StoreSpec(
        split=wanted.name,
        key=fingerprint(identity, cache.value("digests", ["rows", sources.folder.name], rows_digest)),
        rows=len(manifest),
        description=identity | about,
        produce=produce,
        tables={"manifest": manifest.table.folder, "sources": sources.folder},
        chunks=manifest.chunks if manifest.is_chunked else None,
        seconds=float(np.nansum(manifest.durations)),
        inputs=some_files([manifest]),
        is_remote=are_mostly_urls(manifest.paths.texts()),
    )
    folder = spec.folder_in(wanted.store_dir)
    sizes = range(len(manifest), len(manifest) + len(wanted.listing.excluded_ids) + 1)
    for store in sorted(stores, key=lambda store: (not store.finished, store.folder != folder, store.rows)):
        if store.folder == folder:
            break
        if (
            wanted.accepts(store)
            and store.rows in sizes
            and (old := _matched(store, wanted, manifest, sources, record))
            and ("decoding" in store.header or decodes_as_before(manifest, found.digest, cache))
        ):
            return replace(spec, existing=old)
    return spec


def origin_of(listing: Listing) -> dict[str, Any]:
    """`place` is the split's location, and `nearby` the same from the working directory, if it is within that."""
    origin = {"entry": bare(listing.split), "prefix": listing.id_prefix, "place": None, "nearby": None}
    if isinstance(listing.corpus, HasRoot):
        location = bare(joined(listing.corpus.root, listing.split))
        origin["place"] = location if is_url(location) else os.path.normpath(location)
        if not is_url(location) and Path(location).is_relative_to(Path.cwd()):
            origin["nearby"] = Path(os.path.relpath(location)).as_posix()
    return origin


def _matched(
    store: Store, wanted: StoreRequest, manifest: Manifest, sources: Table, record: Callable[[int], np.ndarray]
) -> Store | None:
    """Return the store with the record of each of the split's rows, if it has them all."""

    def matching_records() -> np.ndarray:
        records = agreement.records_without(kept := agreement.kept_manifest(store), wanted.listing.excluded_ids)
        agreement.check_rows(store, kept, records, manifest)
        if store.version > 1:
            stored = Table(store.folder / "sources").array("contents")[records]
            agreement.require_equal(stored == sources.array("contents"), manifest, "recording")
        else:
            version1.check_contents(store, kept, records, manifest, sources.array("contents"))
            if store.header["settings"] != wanted.settings:
                version1.check_by_computing(store, records, manifest, record)
        return records

    def build(folder: Path) -> None:
        try:
            write_table(folder, {"records": matching_records()})
        except agreement.StoreMismatch:
            write_table(folder, {"records": np.empty(0, np.int64)})

    key = [store.stamps(), store.finished, sources.folder.name, wanted.excluded, wanted.settings]
    row_map = Table(wanted.cache.folder("matches", key, build))
    return Store(store.folder, row_map) if len(row_map) else None


def _narrow(values: np.ndarray, dtype: str, name: str) -> np.ndarray:
    if dtype == "int16":
        return np.round(values * INT16_SCALE).clip(-INT16_SCALE, INT16_SCALE - 1).astype(np.int16)
    if dtype == "float16" and not np.abs(values).max() <= np.finfo(np.float16).max:
        raise DataError(f"The features of {name} do not fit float16. Set store.dtype=float32.")
    return values.astype(dtype)

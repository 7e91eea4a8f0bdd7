"""Stores of a speech split's features or waveforms."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from asrdata.cache import Cache
from asrdata.corpora.listing import Listing
from asrdata.corpora.manifest import Manifest
from asrdata.errors import AbsentError, DataError
from asrdata.fingerprints import fingerprint, settings_of
from asrdata.parallel import map_threads
from asrdata.stores.build import Blueprint
from asrdata.stores.store import Store, list_stores

INT16_SCALE = 32768
_PLACES = ("root", "audio_dir", "cache_dir")


def speech_blueprint(
    name: str,
    listing: Listing,
    manifest: Manifest,
    settings: dict[str, Any],
    compute: Callable[[int], np.ndarray],
    cache: Cache,
) -> Blueprint:
    """The key covers the audio's bytes, not its paths or times, so a moved corpus keeps its store."""
    files = manifest.files()
    audio = cache.contents_digest(files)
    numbers = {path: number for number, path in enumerate(files)}
    placement = [numbers.get(path, path) for path in manifest.paths.texts()]
    details = [list(column.texts()) for column in (manifest.speakers, manifest.intents, manifest.keys)]
    identity = _identity(listing) | {"settings": settings}
    key = fingerprint(identity, manifest.fingerprint, audio, placement, details, manifest.offsets, manifest.channels)

    def produce(rows: Sequence[int]) -> Iterator[np.ndarray]:
        def stored(row: int) -> np.ndarray:
            return _narrow(compute(row), settings["dtype"], manifest.ids.text(row))

        return map_threads(stored, rows, f"Storing {name}", chunk_size=4)

    description = identity | {"fingerprint": manifest.fingerprint}
    return Blueprint(
        split=name,
        key=key,
        rows=len(manifest),
        description=description,
        produce=produce,
        manifest=manifest.table.folder,
    )


def find_copied_store(
    home: Path, name: str, listing: Listing, settings: dict[str, Any], manifest: Manifest | None, absence: AbsentError
) -> Store:
    """Choose a store by its split and settings alone, for a machine that lacks the audio."""
    wanted = _identity(listing) | {"split": name, "settings": settings}
    if manifest is not None:
        wanted["fingerprint"] = manifest.fingerprint
    stores = [store for store in list_stores(home) if store.finished]
    found = [store for store in stores if all(store.header.get(key) == value for key, value in wanted.items())]
    if not found:
        raise AbsentError(
            f"{absence} Nor is any of the {len(stores)} finished stores in {home} for the split {name!r} with "
            "these corpus, features and store settings. task=stores lists them."
        )
    if len(found) > 1:
        raise DataError(
            f"Without the audio there is no telling which of {', '.join(s.folder.name for s in found)} in {home} "
            "is current. Remove the others with task=stores task.remove=NAME."
        )
    return found[0]


def _identity(listing: Listing) -> dict[str, Any]:
    corpus = {key: value for key, value in settings_of(listing.corpus).items() if key not in _PLACES}
    return {"corpus": corpus, "excluded": fingerprint(sorted(listing.excluded_ids))}


def _narrow(values: np.ndarray, dtype: str, name: str) -> np.ndarray:
    if dtype == "int16":
        return np.round(values * INT16_SCALE).clip(-INT16_SCALE, INT16_SCALE - 1).astype(np.int16)
    if dtype == "float16" and not np.abs(values).max() <= np.finfo(np.float16).max:
        raise DataError(f"The features of {name} do not fit float16. Set store.dtype=float32.")
    return values.astype(dtype)

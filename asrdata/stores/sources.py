"""A hash of the file that each row's audio comes from, which says whether its record is still right."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import cast

import numpy as np

from asrdata.cache import Cache
from asrdata.corpora.freshness import Survey
from asrdata.corpora.manifest import Manifest
from asrdata.fingerprints import fingerprint
from asrdata.parallel import map_threads
from asrdata.seeding import hash_text
from asrdata.storage import bare, is_url, stamp
from asrdata.storage.files import digest, local_errors
from asrdata.stores.store import Store
from asrdata.tables import Table, write_table

ABSENT = 0


def sources_of(manifest: Manifest, found: Survey, stores: Iterable[Store], cache: Cache) -> Table:
    """Return the columns `contents` and `stamps`. A file that one of the stores has seen as it is now is not read.

    `contents` is of the bytes, and not of paths or times, so a moved corpus keeps its store. A file behind a URL is
    known by its address and version instead, or it would be fetched twice.
    """

    def build(folder: Path) -> None:
        seen = [Table(s.folder / "sources") for s in stores if "sources_digest" in s.header and s.has_intact_tables()]
        firsts, numbers, stamps = _files(manifest)
        contents = np.full(len(stamps), ABSENT, np.uint64)
        for table in seen:
            known, places = np.unique(table.array("stamps"), return_index=True)
            at = known.searchsorted(stamps).clip(max=len(known) - 1)
            contents = np.where(known[at] == stamps, table.array("contents")[places[at]], contents)
        new = np.flatnonzero((contents == ABSENT) & (stamps != ABSENT))
        new = new[np.argsort(firsts[new])]
        hashed = map_threads(lambda n: _contents(manifest, firsts[n]), cast(list[int], new), "Fingerprinting", 4)
        contents[new] = np.fromiter(hashed, np.uint64)
        write_table(folder, {"contents": contents[numbers], "stamps": stamps[numbers]})

    return Table(cache.folder("sources", [manifest.table.folder, found.digest], build))


def stamps_of(manifest: Manifest, found: Survey, cache: Cache) -> str:
    """Hash the names, sizes and times of the manifest's files. A new signature in a URL changes nothing."""

    def compute() -> str:
        _, numbers, stamps = _files(manifest)
        return fingerprint(stamps[numbers])

    return cache.value("digests", ["stamps", manifest.table.folder, found.digest], compute)


def _files(manifest: Manifest) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each file's first row, each row's file, and each file's stamp."""
    paths = np.fromiter(map(hash, manifest.paths.texts()), np.int64, len(manifest))
    _, firsts, numbers = np.unique(paths, return_index=True, return_inverse=True)
    stamps = map_threads(lambda row: _stamp(manifest, row), cast(list[int], firsts), "Looking at the files")
    return firsts, numbers, np.fromiter(stamps, np.uint64)


def _stamp(manifest: Manifest, row: int) -> int:
    place = manifest.place(row)
    if is_url(place.path) and not place.is_command:
        size, version = place.chunk.shard[1:3] if place.chunk else stamp(place.path)
        return hash_text(f"{bare(place.path)} {size} {version or digest(place.path)}")
    with local_errors(place.path), suppress(FileNotFoundError, NotADirectoryError):
        statuses = map(os.stat, place.files())
        return hash_text(f"{place.path} {[(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses]}")
    return ABSENT


def _contents(manifest: Manifest, row: int) -> int:
    place = manifest.place(row)
    if place.is_command:
        return int(fingerprint(place.path, list(map(digest, place.files()))), 16)
    return _stamp(manifest, row) if is_url(place.path) else int(digest(place.path), 16)

"""Building a store: once among all the jobs that want it, and from where an earlier build stopped."""

import logging
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
from filelock import FileLock

from asrdata.cache import Cache, write_json
from asrdata.errors import DataError
from asrdata.fingerprints import folder_digest
from asrdata.formats.databases import close_databases, used_bytes
from asrdata.stores.records import encode_record
from asrdata.stores.settings import LmdbStore
from asrdata.stores.store import FORMAT_VERSION, Store, done_file
from asrdata.stores.writer import open_for_writing, stored_rows, write_records

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    """What a store is to hold. `key` is the fingerprint of everything that its records depend on."""

    split: str
    key: str
    rows: int
    description: dict[str, Any]
    produce: Callable[[Sequence[int]], Iterable[np.ndarray]]  # the arrays of the given rows, in order
    manifest: Path | None = None  # a table to keep a copy of

    def place(self, home: Path) -> Path:
        return home / f"{re.sub(r'[^A-Za-z0-9_-]+', '_', self.split)[-60:]}-{self.key}"


def build_store(blueprint: Blueprint, settings: LmdbStore, home: Path) -> Store:
    """Build what is missing. A finished store is only read, so its file system may be read-only."""
    folder = blueprint.place(home)
    with writing(folder):
        if not folder.is_dir():
            _create(folder, blueprint, settings.shards)
        store = Store(folder)
        for number, shard in enumerate(store.shards):
            if settings.shard in (None, number % settings.shards) and not done_file(shard).exists():
                with FileLock(shard.with_suffix(".lock")):
                    if not done_file(shard).exists():
                        _fill(store, number, blueprint, settings.compress)
    return store


def finished_store(blueprint: Blueprint, settings: LmdbStore, cache: Cache) -> Store:
    """Return the store with all of its shards, whichever one `settings.shard` names."""
    return build_store(blueprint, replace(settings, shard=None), settings.folder(cache))


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, lmdb.Error) as error:
        raise DataError(
            f"Cannot write the store {folder}: {error}. If the disk is full, free some space and run again: "
            "the build goes on from where it stopped. Or set store.dir to another folder."
        ) from None


def _create(folder: Path, blueprint: Blueprint, shards: int) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = folder.with_name(f".{folder.name}.partial")
    with FileLock(partial.with_suffix(".lock")):
        if folder.is_dir():
            return
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        header = {"format": "asrdata-store", "version": FORMAT_VERSION, "split": blueprint.split}
        header |= {"rows": blueprint.rows, "shards": shards, **blueprint.description}
        if blueprint.manifest:
            header["manifest_digest"] = folder_digest(shutil.copytree(blueprint.manifest, partial / "manifest"))
        write_json(partial / "store.json", header)
        partial.rename(folder)


def _fill(store: Store, number: int, blueprint: Blueprint, compress: bool) -> None:
    shard, rows = store.shards[number], store.rows_of(number)
    close_databases()
    try:
        environment = open_for_writing(shard)
    except lmdb.InvalidError:  # the last build stopped within the file's first pages
        shutil.rmtree(shard)
        environment = open_for_writing(shard)
    with environment:
        kept = stored_rows(environment)
        missing = [row for row in rows if row not in kept]
        log.info("Storing %d of the %d records of %s", len(missing), len(rows), shard)
        arrays = zip(missing, blueprint.produce(missing), strict=True)
        write_records(environment, ((row, encode_record(row, array, compress)) for row, array in arrays))
        used = used_bytes(environment)
    # LMDB need not write pages that it freed at the end, and readers take a short file for a truncated one.
    with (shard / "data.mdb").open("r+b") as file:
        file.truncate(used)
    done_file(shard).touch()

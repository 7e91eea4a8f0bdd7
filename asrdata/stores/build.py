"""Building and repairing a store: once among all the jobs that want it, resuming any earlier build."""

import logging
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import lmdb
import numpy as np

from asrdata.core.cache import Cache
from asrdata.core.disk import full_disk, locked, publish, replacing, write_json
from asrdata.core.engine import Done, Engine, Report, Stage, reported
from asrdata.core.fingerprints import folder_digest
from asrdata.core.tables import Table
from asrdata.errors import DataError
from asrdata.formats.databases import close_databases
from asrdata.stores.shard import check_shard, encode_record, write_records
from asrdata.stores.store import FORMAT_VERSION, LmdbStore, Store, done_file

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class StoreSpec:
    """What a store is to hold. `key` is the fingerprint of everything that its records depend on."""

    split: str
    key: str
    rows: int
    description: dict[str, Any]
    produce: Callable[[Sequence[int]], Iterable[np.ndarray]]  # the arrays of the given rows, in order
    tables: Mapping[str, Path] = field(default_factory=dict)  # to keep copies of
    chunks: np.ndarray | None = None  # each row's, where rows are read together
    existing: Store | None = None  # a store under another key that has these rows, and perhaps more
    seconds: float = 0.0  # of its audio, if it has any
    inputs: Sequence[str] = ()  # some of the local files that `produce` reads
    is_remote: bool = False  # whether it fetches from a server

    @property
    def row_size(self) -> float:
        """What a row counts for in the progress bar."""
        return self.seconds / self.rows if self.seconds else 1

    def folder_in(self, store_dir: Path) -> Path:
        return store_dir / f"{name_prefix(self.split)}-{self.key}"


def name_prefix(split: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", split)[-60:]


def build_store(spec: StoreSpec, settings: LmdbStore, store_dir: Path, engine: Engine | None = None) -> Store:
    """Build the shards that are missing, each as a chunk. A finished store is only read, and may be read-only."""
    folder = spec.existing.folder if spec.existing else spec.folder_in(store_dir)
    with _writing(folder):
        if not folder.is_dir():
            _create(folder, spec, settings.shards)
        store = spec.existing or Store(folder)
        own = (number for number in range(len(store.shards)) if settings.shard in (None, number % settings.shards))
        numbers = [number for number in own if not store.is_ready(number)]
        stage = Stage(
            description=f"Storing {spec.split}",
            work=partial(_build_shards, store, spec, settings.compress),
            chunks=numbers,
            sizes=[len(store.rows_of(number)) * spec.row_size for number in numbers],
            unit="" if spec.seconds else "records",
            name=lambda chunk: str(store.shards[numbers[chunk]]),
            folder=folder,
            inputs=spec.inputs,
            is_remote=spec.is_remote,
        )
        (engine or Engine()).run(stage)
    return store


def finished_store(spec: StoreSpec, settings: LmdbStore, cache: Cache) -> Store:
    """Return the store with all of its shards, whichever one `settings.shard` names."""
    return build_store(spec, replace(settings, shard=None), settings.folder(cache))


def damaged_rows(store: Store) -> dict[int, list[int]]:
    """Read every record of the finished shards. Return the split's damaged rows, by shard."""
    found: dict[int, list[int]] = {}
    for number in filter(store.is_ready, range(len(store.shards))):
        intact, _ = check_shard(store.shards[number], records := store.rows_of(number))
        rows = (store.row_of(record) for record in records if record not in intact)
        found[number] = [row for row in rows if row is not None]
    return {number: rows for number, rows in found.items() if rows}


def discard_damage(store: Store, shards: Iterable[int], tables: Mapping[str, Path]) -> None:
    """Mark the shards as unfinished, so that the next build replaces them, and copy the tables again."""
    with _writing(store.folder):
        if not store.has_intact_tables():
            write_json(store.folder / "store.json", store.header | _copy_tables(tables, store.folder))
        for number in shards:
            done_file(store.shards[number]).unlink(missing_ok=True)


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, lmdb.Error) as error:
        # LMDB reports a write that was cut short as an I/O error.
        if cause := full_disk(error, folder):
            advice = f"{cause}. Free some space"
        else:
            advice = f"{getattr(error, 'strerror', None) or error}. If the disk is full, free some space"
        raise DataError(
            f"Cannot write the store {folder}: {advice} and run again: the build resumes where it stopped. "
            "Or set store.dir to another folder."
        ) from None


def _copy_tables(tables: Mapping[str, Path], folder: Path) -> dict[str, str]:
    """Return the copies' digests, for the header."""
    for name, table in tables.items():
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir()
        for file in Table(table).files():
            shutil.copyfile(file, folder / name / file.name)
    return {f"{name}_digest": folder_digest(folder / name) for name in tables}


def _create(folder: Path, spec: StoreSpec, shards: int) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = folder.with_name(f".{folder.name}.partial")
    with locked(draft.with_suffix(".lock"), f"starting the store {folder.name}"):
        if folder.is_dir():
            return
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        header = {"format": "asrdata-store", "version": FORMAT_VERSION, "split": spec.split}
        header |= {"rows": spec.rows, "shards": shards, **spec.description}
        if spec.chunks is not None:
            header["starts"] = _starts(spec.chunks, shards)
        write_json(draft / "store.json", header | _copy_tables(spec.tables, draft))
        publish(draft, folder)


def _starts(chunks: np.ndarray, shards: int) -> list[int]:
    """Cut the rows into even runs that divide no chunk, so that only one shard's job reads it."""
    cuts = np.append(0, np.flatnonzero((chunks[1:] != chunks[:-1]) | (chunks[1:] < 0)) + 1)
    return cuts[cuts.searchsorted(np.arange(shards) * len(chunks) // shards, "right") - 1].tolist()


def _build_shards(store: Store, spec: StoreSpec, compress: bool, numbers: Sequence[int], report: Report) -> None:
    for number in numbers:
        with locked(store.shards[number].with_suffix(".lock"), f"building the store {store.folder.name}"):
            if store.is_ready(number):
                report(Done(len(store.rows_of(number)) * spec.row_size))
            else:
                _fill(store, number, spec, compress, report)


def _fill(store: Store, number: int, spec: StoreSpec, compress: bool, report: Report) -> None:
    shard, records = store.shards[number], store.rows_of(number)
    close_databases()
    kept, is_sound = check_shard(shard, records) if shard.exists() else (set(), True)
    if not is_sound:
        log.warning("%s is damaged, and is built again.", shard)
        shutil.rmtree(shard)
    lacking = {record: store.row_of(record) for record in records if not (is_sound and record in kept)}
    missing = {record: row for record, row in lacking.items() if row is not None}
    log.info("Storing %d of the %d records of %s", len(missing), len(records), shard)
    report(Done((len(records) - len(missing)) * spec.row_size))
    produced = reported(spec.produce(list(missing.values())), [spec.row_size] * len(missing), report)
    arrays = zip(missing, produced, strict=True)
    write_records(shard, ((record, encode_record(record, array, compress)) for record, array in arrays))
    with replacing(done_file(shard)) as file:
        file.writelines(b"%d\n" % record for record in lacking if record not in missing)

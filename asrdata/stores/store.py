"""A store on disk, as its readers see it."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from asrdata.errors import DataError, suggest
from asrdata.formats.databases import close_databases, read_value
from asrdata.stores.records import decode_record, is_intact, record_key

FORMAT_VERSION = 1
REPAIR = "Run task=prepare task.verify=true to rebuild what is damaged."


class Store:
    """Row `i` is in shard `i % shards`. A shard counts only once its `.done` file exists."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.header: dict[str, Any] = json.loads((folder / "store.json").read_text(encoding="utf-8"))
            if self.header["version"] > FORMAT_VERSION:
                raise DataError(f"The store {folder} is from a newer asrdata. Upgrade asrdata.")
            self.rows: int = self.header["rows"]
            self.shards = [folder / f"shard-{number:03}" for number in range(self.header["shards"])]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DataError(f"{folder / 'store.json'} is damaged ({error}). Delete {folder}.") from None

    @property
    def finished(self) -> bool:
        return all(done_file(shard).exists() for shard in self.shards)

    @property
    def size_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())

    def rows_of(self, shard: int) -> range:
        return range(shard, self.rows, len(self.shards))

    def read(self, row: int) -> np.ndarray:
        """Return a row's read-only array, checked against its checksum."""
        try:
            record = read_value(self.shards[row % len(self.shards)], record_key(row))
        except DataError as error:
            raise DataError(f"{error} {REPAIR}") from None
        if record is None or not is_intact(row, record):
            raise DataError(f"Record {row} of the store {self.folder} is damaged. {REPAIR}")
        return decode_record(record)


def done_file(shard: Path) -> Path:
    return shard.with_suffix(".done")


def list_stores(folder: Path) -> list[Store]:
    return [Store(header.parent) for header in sorted(folder.glob("[!.]*/store.json"))]


def remove_store(folder: Path, name: str) -> None:
    names = [header.parent.name for header in folder.glob("[!.]*/store.json")]
    if name not in names:
        raise DataError(f"{folder} has no store named {name!r}.{suggest(name, names)} task=stores lists them.")
    close_databases()
    try:
        # Out of sight first, so that a removal that is cut short leaves nothing that looks finished.
        shutil.rmtree((folder / name).rename(folder / f".{name}.removed"))
    except OSError as error:
        raise DataError(f"Cannot remove {folder / name}: {error.strerror}.") from None

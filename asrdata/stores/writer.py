"""Appending records to one shard."""

from collections.abc import Iterable
from pathlib import Path

import lmdb

from asrdata.stores.records import record_key

_FIRST_MAP_BYTES = 1 << 24
# A killed build loses at most one commit.
_COMMIT_BYTES = 1 << 25
_COMMIT_RECORDS = 64


def open_for_writing(shard: Path) -> lmdb.Environment:
    """The caller holds the shard's file lock, so LMDB's own, which network file systems break, is off."""
    return lmdb.open(str(shard), map_size=_FIRST_MAP_BYTES, lock=False)


def stored_rows(environment: lmdb.Environment) -> set[int]:
    with environment.begin() as transaction:
        return {int.from_bytes(key, "big") for key in transaction.cursor().iternext(values=False)}


def write_records(environment: lmdb.Environment, records: Iterable[tuple[int, bytes]]) -> None:
    pending: list[tuple[bytes, bytes]] = []
    size = 0
    for row, record in records:
        pending.append((record_key(row), record))
        size += len(record)
        if size >= _COMMIT_BYTES or len(pending) >= _COMMIT_RECORDS:
            _commit(environment, pending)
            pending, size = [], 0
    _commit(environment, pending)


def _commit(environment: lmdb.Environment, pairs: list[tuple[bytes, bytes]]) -> None:
    while True:
        try:
            with environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(pairs)
            return
        except lmdb.MapFullError:
            environment.set_mapsize(2 * environment.info()["map_size"])

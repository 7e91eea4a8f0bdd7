"""A program that prints a shard's intact rows and, given a second folder, copies them there.

It is a process of its own because LMDB trusts its pages: a damaged one can crash the reader.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import lmdb

from asrdata.stores.records import is_intact, record_key
from asrdata.stores.writer import open_for_writing, write_records


def _intact_records(shard: str, rows: range) -> Iterator[tuple[int, bytes]]:
    with suppress(lmdb.Error), lmdb.open(shard, readonly=True, lock=False, create=False) as environment:
        for row in rows:
            with suppress(lmdb.Error, MemoryError), environment.begin() as transaction:
                record = transaction.get(record_key(row))
                if record is not None and is_intact(row, record):
                    yield row, record


def main(shard: str, start: str, stop: str, step: str, copy: str | None = None) -> None:
    records = _intact_records(shard, range(int(start), int(stop), int(step)))
    if copy is None:
        for row, _ in records:
            print(row, flush=True)
    else:
        with open_for_writing(Path(copy)) as environment:
            write_records(environment, records)


if __name__ == "__main__":
    main(*sys.argv[1:])

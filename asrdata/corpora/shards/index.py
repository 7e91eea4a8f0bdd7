"""A shard's index: where each recording lies, and what the shard says of it. It is a stored format.

The file is gzipped JSON Lines: a header, then a line for each chunk. It names no folder, host or login, so
machines can share it through `corpus.index_dir`.
"""

import gzip
import json
import logging
import shutil
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

from asrdata.audio import Clip, probe
from asrdata.audio.decode import count_tracks
from asrdata.core.disk import locked, replacing
from asrdata.errors import DataError, ItemError
from asrdata.io import is_file, is_url, open_binary, parent_of
from asrdata.io.remote import request
from asrdata.io.urls import is_http, without_secrets

FORMAT_VERSION = 2  # version 1 has a list for each row, where this has one for each field
CHUNK_ROWS = 100  # of a plain shard, which has no chunks of its own
CHUNK_BYTES = 32 << 20
_to_json = json.JSONEncoder(separators=(",", ":"), default=str).encode


class Row(NamedTuple):
    member: str  # what the shard calls the recording, if anything
    start: int  # as in `Location.span`; -1 where the shard lacks the audio, so that `member` is its path or empty
    size: int
    frames: int = 0  # 0 where the header was not read
    rate: int = 0
    fault: tuple[str, str] | None = None  # its kind, and a message
    record: dict[str, Any] = {}  # noqa: RUF012 (never changed)
    name: str = ""  # its id, unless the record has one


class RowColumns(NamedTuple):
    """Rows as one list for each field of `Row`. Records that all have the same keys are in `cells`, by key."""

    member: list[str]
    start: list[int]
    size: list[int]
    frames: list[int]
    rate: list[int]
    fault: list[tuple[str, str] | None]
    record: list[dict[str, Any]]
    name: list[str]
    cells: dict[str, list[Any]]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "RowColumns":
        return cls._make([*([row[field] for row in rows] for field in range(len(Row._fields))), {}])

    def extend(self, more: "RowColumns") -> None:
        """`more` has the same keys in `cells`."""
        for field in Row._fields:
            getattr(self, field).extend(getattr(more, field))
        for key, values in more.cells.items():
            self.cells.setdefault(key, []).extend(values)

    def records(self) -> list[dict[str, Any]]:
        if not self.cells:
            return self.record
        return list(map(dict, map(zip, repeat(list(self.cells)), zip(*self.cells.values(), strict=True))))

    def each(self) -> list[Row]:
        return list(map(Row._make, zip(*self._replace(record=self.records())[:-1], strict=True)))


class Run(NamedTuple):
    """A chunk, and its rows."""

    kind: str
    column: str
    start: int
    size: int
    unpacked: int
    rows: RowColumns


def measured(row: Row, data: bytes | memoryview) -> Row:
    """Return the row with what its header says, or with what is wrong with it."""
    try:
        frames, rate = probe(clip := Clip(row.member or "The audio", data=data))
        if count_tracks(clip) > 1:  # the row's language will choose one
            return row
    except DataError as error:
        return row._replace(fault=(error.kind if isinstance(error, ItemError) else "unreadable_audio", str(error)))
    return row._replace(frames=frames, rate=rate)


def plain_runs(rows: Iterable[Row]) -> Iterator[Run]:
    """Cut rows, in the order of their bytes, into chunks. That depends on nothing but the shard."""
    some: list[Row] = []
    start = stop = -1
    for row in rows:
        if len(some) == CHUNK_ROWS or (start >= 0 and row.start + row.size - start > CHUNK_BYTES):
            yield Run("plain", "", max(start, 0), stop - start, stop - start, RowColumns.of(some))
            some, start, stop = [], -1, -1
        some.append(row)
        if row.start >= 0:
            start, stop = row.start if start < 0 else start, row.start + row.size
    if some:
        yield Run("plain", "", max(start, 0), stop - start, stop - start, RowColumns.of(some))


def write_index(path: Path, runs: Iterable[Run]) -> None:
    with gzip.open(path, "wt", 1, encoding="ascii") as file:
        file.write(_to_json({"format": "asrdata-index", "version": FORMAT_VERSION}) + "\n")
        for run in runs:
            if "://" in (line := _to_json(run)):
                line = _to_json(without_secrets(json.loads(line)))
            file.write(line + "\n")


def read_index(path: Path) -> Iterator[Run]:
    try:
        with gzip.open(path, "rt", encoding="ascii") as file:
            header = json.loads(file.readline())
            if header not in [{"format": "asrdata-index", "version": version} for version in (1, FORMAT_VERSION)]:
                raise ValueError(f"it may be from a newer asrdata, as its header is {str(header)[:80]}")
            for line in file:
                kind, column, start, size, unpacked, rows = json.loads(line)
                yield Run(
                    kind,
                    column,
                    start,
                    size,
                    unpacked,
                    RowColumns.of(rows) if header["version"] == 1 else RowColumns(*rows),
                )
    except (OSError, EOFError, zlib.error, ValueError, TypeError, IndexError) as error:
        raise DataError(f"The index {path} is damaged ({error}). Delete it to have it built again.") from None


log = logging.getLogger(__name__)


def obtain_index(shared: str, local: Path, build: Callable[[], None]) -> None:
    """Copy the index `shared` to `local`, or have `build` write it there and publish that.

    A bucket has no locks, so there jobs that start together may each build it, which costs only time.
    """
    if _copied(shared, local):
        return
    with ExitStack() as lock:
        if not is_url(shared):
            with suppress(OSError, DataError):  # `publish_index` reports a folder that cannot be written
                Path(shared).parent.mkdir(parents=True, exist_ok=True)
                lock.enter_context(locked(f"{shared}.lock", "building that index", quiet_seconds=5))
            if _copied(shared, local):
                return
        build()
        publish_index(local, shared)


def publish_index(local: Path, shared: str) -> None:
    try:
        if is_http(shared):
            raise DataError("http and https are only read.")
        if is_url(shared):
            request(shared, lambda filesystem, address: filesystem.pipe_file(address, local.read_bytes()), "write")
        else:
            Path(shared).parent.mkdir(parents=True, exist_ok=True)
            with replacing(Path(shared)) as file:
                file.write(local.read_bytes())
    except (OSError, DataError) as error:
        log.warning("An index could not be kept in corpus.index_dir, %s: %s", parent_of(shared), error)


def _copied(shared: str, local: Path) -> bool:
    if not is_file(shared):
        return False
    with open_binary(shared) as source, local.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    try:
        deque(read_index(local), 0)
    except DataError:
        log.warning("The index %s is damaged, and is built again.", shared)
        return False
    return True

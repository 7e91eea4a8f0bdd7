"""What all corpora of shards share: an index for each shard, built once."""

import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress, groupby
from pathlib import Path
from typing import BinaryIO, ClassVar, NamedTuple

import xxhash

from asrdata.audio import probe
from asrdata.core.cache import Cache
from asrdata.core.engine import Done, Report, Stage, active_engine
from asrdata.core.fingerprints import fingerprint
from asrdata.core.local import LocalEngine
from asrdata.core.parallel import ThreadPool, map_waiting
from asrdata.corpora.lists.columns import NO_COLUMN, ColumnOptions
from asrdata.corpora.lists.mismatches import ListCorpus
from asrdata.corpora.lists.records import RecordReader, by_column, grouping_ids
from asrdata.corpora.paths import on_disk
from asrdata.corpora.shards.index import Row, RowColumns, Run, obtain_index, publish_index, read_index, write_index
from asrdata.errors import AbsentError, DataError, ItemError, check_range
from asrdata.io import (
    Chunk,
    Shard,
    are_mostly_urls,
    bare,
    is_file,
    is_url,
    joined,
    name_of,
    parent_of,
    redacted_url,
    stamp,
)
from asrdata.io.files import Stamp, local_errors, remote_stamps
from asrdata.io.remote import NotThere, Unreachable
from asrdata.io.unpacking import opened
from asrdata.manifest.blocks import READ_ROWS, Block, Utterances
from asrdata.manifest.corpus import Utterance
from asrdata.manifest.listing import Listing
from asrdata.manifest.writing import Seen

_REQUESTS_AT_ONCE = 8
_END_BYTES = 1 << 16
_KEY_VERSION = 1  # in the name of an index, which is the same for every format that can be read


class Indexed(NamedTuple):
    """A shard whose index is in the cache."""

    path: str
    stamp: Stamp
    index_file: Path

    def runs(self) -> Iterator[tuple[RowColumns, Chunk]]:
        for run in read_index(self.index_file):
            yield run.rows, Chunk(Shard(run.kind, *self.stamp, run.column), run.start, run.size, run.unpacked)

    def rows(self) -> Iterator[tuple[Row, Chunk]]:
        return ((row, chunk) for rows, chunk in self.runs() for row in rows.each())

    def header(self, row: Row, chunk: Chunk) -> tuple[int, int]:
        """Return the frame count and the sample rate of the row's audio."""
        if row.fault or row.start < 0:
            kind, message = row.fault or ("missing_audio", "it has no audio.")
            raise ItemError(f"{self.path}: {message}", kind)
        if row.frames:
            return row.frames, row.rate
        return probe(self.attach(Utterance(id="", audio=None, text=None), row, chunk).clip())

    def attach(self, utterance: Utterance, row: Row, chunk: Chunk) -> Utterance:
        """Point the utterance at the row's audio."""
        utterance.audio, utterance.span, utterance.member = self.path, (row.start, row.size), row.member
        utterance.chunk = chunk
        if row.fault and not utterance.fault:
            utterance.fault = ItemError(f"{utterance.origin}: {row.fault[1]}", row.fault[0])
        return utterance


@dataclass(frozen=True, kw_only=True)
class Sharded(ABC):
    """A split is a file, a folder, a glob, a brace range, a URL, or a split's name under `root`.

    Indexes are kept in the cache and, for other machines, in `index_dir`. With `index_job`, `task=prepare`
    builds only that one of `index_jobs` shares of them.
    """

    root: str | Path | None = None
    index_dir: str | Path | None = field(default=None, compare=False)
    index_jobs: int = field(default=1, compare=False)
    index_job: int | None = field(default=None, compare=False)
    cache_dir: str | Path | None = field(default=None, compare=False)

    index_kind: ClassVar[str]  # corpora of one kind share their indexes

    def __post_init__(self) -> None:
        check_range("corpus.index_jobs", self.index_jobs, 1)
        check_range("corpus.index_job", self.index_job, 0, self.index_jobs - 1)

    @abstractmethod
    def shards(self, split: str) -> list[str]: ...

    @abstractmethod
    def runs(self, file: BinaryIO, path: str) -> Iterable[Run]:
        """Read one shard for its index."""

    def index_settings(self) -> object:
        """Return the settings that `runs` depends on."""
        return None

    def sources(self, split: str) -> list[str]:
        return self.shards(split)

    def indexed(self, shards: Sequence[str]) -> list[Indexed]:
        """Index the shards that are not yet, several at a time. A kill loses only those under way."""
        stamped = list(zip(shards, _stamps(shards), strict=True))
        cache, found = Cache(self.cache_dir), dict[str, Indexed]()
        new = [shard for shard in stamped if not cache.has("indexes", self._keys(*shard)[1])]

        def keep(result: tuple[Indexed, bytes]) -> None:
            """A worker on another machine has another cache."""
            indexed, data = result
            is_here = indexed.index_file.is_relative_to(cache.root) and indexed.index_file.exists()
            found[indexed.path] = indexed if is_here else self._index(indexed[:2], data)

        stage = Stage(
            description="Indexing",
            work=self._index_all,
            chunks=new,
            sizes=[1] * len(new),
            unit="shards",
            name=lambda number: new[number][0],
            inputs=[path for path, _ in new[:1] if not is_url(path)],
            is_remote=are_mostly_urls(shards),
            bundle_size=_REQUESTS_AT_ONCE,
        )
        (active_engine() or LocalEngine()).run(stage, keep)
        return list(map_waiting(lambda shard: found.get(shard[0]) or self._index(shard), stamped))

    def _index_all(self, stamped: Sequence[tuple[str, Stamp]], report: Report) -> None:
        """Waiting for a server suits threads, and parsing local files does not."""
        with ThreadPool(_REQUESTS_AT_ONCE if any(is_url(path) for path, _ in stamped) else 1) as pool:
            try:
                for indexed in pool.map(self._index, stamped):
                    report(Done(1, (indexed, indexed.index_file.read_bytes())))
            finally:
                pool.shutdown(cancel_futures=True)

    def _keys(self, path: str, known: Stamp) -> tuple[object, object]:
        """Return the index's key in `index_dir`, and in the cache."""
        key = [_KEY_VERSION, self.index_kind, self.index_settings(), known]
        return key, [key, _address(path), None if is_url(path) else Path(path).stat().st_ctime_ns]

    def _index(self, stamped: tuple[str, Stamp], data: bytes | None = None) -> Indexed:
        """`data` is the index, if a worker has built it."""
        path, known = stamped
        key, cached = self._keys(path, known)
        shared = self.index_dir and joined(self.index_dir, _shared_name(path, key))

        def write(index: Path) -> None:
            if data:
                index.write_bytes(data)
                return
            with opened(path, known) as file:
                write_index(index, self.runs(file, path))

        def build(folder: Path) -> None:
            index = folder / "index.jsonl.gz"
            obtain_index(shared, index, partial(write, index)) if shared else write(index)
            built.append(index)

        built: list[Path] = []
        index = Cache(self.cache_dir).folder("indexes", cached, build) / "index.jsonl.gz"
        if shared and not built and not is_file(shared):
            publish_index(index, shared)
        return Indexed(path, known, index)


def index_share(listings: Iterable[Listing]) -> int | None:
    """Index the shards that fall to this job and return how many they are, or None if no share was named."""
    counts = []
    for listing in listings:
        if isinstance(corpus := listing.corpus, Sharded) and corpus.index_job is not None:
            counts.append(len(corpus.indexed(corpus.shards(listing.split)[corpus.index_job :: corpus.index_jobs])))
    return sum(counts) if counts else None


def _stamps(shards: Sequence[str]) -> list[Stamp]:
    """Raise unless every shard exists."""
    urls = list(filter(is_url, shards))
    found = dict(zip(urls, remote_stamps(urls), strict=True))
    stamps, missing = [], []
    for shard in shards:
        with suppress(NotThere):
            found[shard] = found[shard] if is_url(shard) else stamp(shard)
        if isinstance(known := found.get(shard), Unreachable):
            raise known
        if known:
            stamps.append(known)
        else:
            missing.append(shard)
    if missing:
        count = f" ({len(missing):,} of {len(shards):,} are missing)" * (len(shards) > 1)
        error = DataError if stamps else AbsentError
        raise error(f"The shard {missing[0]} does not exist{count}. Check the split and corpus.root.")
    return stamps


def _address(path: str) -> str:
    """A new signature is no new shard. A query that leaves the name without a suffix may be what names it."""
    return bare(path) if "." in name_of(path) else path


def _shared_name(path: str, key: object) -> str:
    """Machines mount a folder in different places, so a local shard is known by its first and last bytes instead."""
    mark = _address(path)
    if not is_url(path):
        with local_errors(path), Path(path).open("rb") as file:
            head = file.read(_END_BYTES)
            file.seek(max(file.seek(0, os.SEEK_END) - _END_BYTES, 0))
            mark = xxhash.xxh3_64_hexdigest(head + file.read())
    return f"{re.sub(r'[^A-Za-z0-9_.-]+', '_', name_of(path))[-80:]}-{fingerprint(key, mark)}.index.gz"


log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Embedded(Sharded, ListCorpus):
    """Columns are found as in manifests. `audio_dir` is where the paths of rows that hold no audio start."""

    audio_dir: str | Path | None = None

    def __post_init__(self) -> None:
        Sharded.__post_init__(self)
        ColumnOptions.__post_init__(self)

    def read(self, split: str) -> Iterator[Utterance]:
        return Utterances(self._blocks(split))

    def _blocks(self, split: str) -> Iterator[Block]:
        shards = self.indexed(self.shards(split))
        options = replace(self, audio_column=NO_COLUMN)

        def rows() -> Iterator[Row]:
            return (row for shard in shards for row, _ in shard.rows())

        extras = grouping_ids(options, ((row.record, row.name or row.record) for row in rows()))
        reader = RecordReader(options, lambda: (row.record for row in rows()), extras)
        names, renamed = Seen(), 0
        for shard in shards:
            label, first = _label(shard), 0
            for some, in_chunks in _joined(shard.runs()):
                block = self._block(reader, shard, some, in_chunks, label, first)
                unnamed, ids = list(compress(range(len(block)), block["id_is_file_name"])), block["id"]
                for row in compress(unnamed, (~names.add(map(ids.__getitem__, unnamed))).tolist()):
                    ids[row], renamed = f"{ids[row]}@{label}-{first + row}", renamed + 1
                block.values.pop("id_is_file_name", None)
                first += len(block)
                yield block
        reader.check_chosen(f"The split {redacted_url(split)!r}")
        if renamed:
            log.warning(
                "In %s, %d names recur. Their ids have the shard and the row added.", redacted_url(split), renamed
            )

    def _block(
        self, reader: RecordReader, shard: Indexed, rows: RowColumns, chunks: list[Chunk], label: str, first: int
    ) -> Block:
        """`first` numbers the first of the rows within their shard."""
        names = [name or f"{label}-{number}" for number, name in enumerate(rows.name, first)]
        cells, ragged = (rows.cells, set()) if rows.cells else by_column(rows.record)
        block, unusual = reader.block(cells, names)
        numbered = enumerate(zip(rows.member, rows.name, strict=True), first)
        block.values |= {
            "audio": [shard.path] * len(names),
            "member": [member or f"row {number}" for number, member in enumerate(rows.member, first)],
            "span": list(zip(rows.start, rows.size, strict=True)),
            "chunk": chunks,
            "origin": [f"{shard.path} ({member or name or f'row {number}'})" for number, (member, name) in numbered],
        }
        if "duration" not in block.values:
            block.values["duration"] = [n / rate if n else None for n, rate in zip(rows.frames, rows.rate, strict=True)]
        unusual |= ragged | {index for index, start in enumerate(rows.start) if start < 0}
        unusual |= set(compress(range(len(names)), rows.fault))
        each = rows.each() if unusual else []
        for index in sorted(unusual):
            number = first + index
            block.put(index, self._utterance(reader, shard, each[index], chunks[index], f"{label}-{number}", number))
        return block

    def _utterance(
        self, reader: RecordReader, shard: Indexed, row: Row, chunk: Chunk, fallback: str, number: int
    ) -> Utterance:
        origin, name = f"{shard.path} ({row.member or row.name or f'row {number}'})", row.name or fallback
        if row.start < 0 and row.member and not row.fault:
            audio = on_disk(joined(self.audio_dir or parent_of(shard.path), row.member))
            return reader.utterance(row.record, origin, audio=audio, name=name)
        header = partial(shard.header, row, chunk)
        utterance = reader.utterance(row.record, origin, audio=shard.path, name=name, header=header)
        shard.attach(utterance, row, chunk).member = row.member or f"row {number}"
        if row.start < 0:
            utterance.audio = utterance.span = utterance.chunk = None
        elif utterance.duration is None and row.frames and row.frames / row.rate > (utterance.offset or 0):
            utterance.duration = row.frames / row.rate - (utterance.offset or 0)
        return utterance


def _joined(runs: Iterable[tuple[RowColumns, Chunk]]) -> Iterator[tuple[RowColumns, list[Chunk]]]:
    """Yield the rows of several runs at a time, with each row's chunk."""
    for _, alike in groupby(runs, lambda run: list(run[0].cells)):
        joined, chunks = RowColumns.of([]), list[Chunk]()
        for rows, chunk in alike:
            joined.extend(rows)
            chunks += [chunk] * len(rows.name)
            if len(chunks) >= READ_ROWS:
                yield joined, chunks
                joined, chunks = RowColumns.of([]), []
        if chunks:
            yield joined, chunks


def _label(shard: Indexed) -> str:
    """Name a shard the same wherever it is, and not as the `0000.parquet` of another split."""
    first = next(read_index(shard.index_file), None)
    contents = [shard.stamp.size, first and first.size, first and first.rows.records()[:1] and first.rows.records()[0]]
    return f"{name_of(shard.path).partition('.')[0]}-{fingerprint(contents)[:6]}"

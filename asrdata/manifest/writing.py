"""Writing a manifest's table a block of rows at a time, from a corpus or from rows of other manifests."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from asrdata.core.fingerprints import fingerprint
from asrdata.core.tables import Ragged, Table, TableWriter
from asrdata.errors import DataError
from asrdata.manifest.fields import FIELDS, Columns, Fields, ManifestMeta

BLOCK_ROWS = 20_000
_ALWAYS_STORED = ("paths", "has_text", "is_first_of_file")  # any other column is left out if no row has a value


def write_manifest(folder: Path, blocks: Iterable[Columns], meta: Callable[[], Mapping[str, object]]) -> None:
    """Write the rows with their fingerprint and the columns that depend on their order. `meta` is called last."""
    with TableWriter(folder) as writer:
        for columns in _with_order_columns(blocks):
            writer.append(columns)
        writer.finish(**meta())
        written = Fields(Table(folder))
        microseconds = np.round(np.nan_to_num(written.durations) * 1e6).astype(np.int64)
        content = written.arrays(("ids", "texts", "slots", "labels", "frames"))
        digest = fingerprint(*content, microseconds)
        for name in [name for name in FIELDS if name not in _ALWAYS_STORED and not written.has(name)]:
            writer.drop(name)
        writer.finish(**{**meta(), "fingerprint": digest})


def write_subset(
    folder: Path,
    manifests: Sequence[Fields],
    chosen: Mapping[int, np.ndarray],
    changes: Columns | None = None,
    meta: ManifestMeta | None = None,
) -> None:
    """Write the rows that `chosen` gives under each manifest's index. `changes` replaces whole columns."""
    chosen = {number: rows for number, rows in chosen.items() if len(rows)}
    metas = [manifests[number].meta for number in chosen]
    first_shards = accumulate((len(one["shards"]) for one in metas), initial=0)
    lacking = [manifests[number] for number, rows in chosen.items() if not manifests[number].has_text[rows].all()]
    joined = metas[0] | (meta or {})
    joined |= {
        "column_names": list(dict.fromkeys(name for one in metas for name in one["column_names"])),
        "untranscribed": lacking[0].meta["untranscribed"] if lacking else "",
        "shards": [shard for one in metas for shard in one["shards"]],
        "is_chunked": any(one["is_chunked"] for one in metas),
        "has_urls": any(one["has_urls"] for one in metas),
        "speakers": 0,
    }

    def blocks() -> Iterator[Columns]:
        speakers, done = Seen(), 0
        for (number, rows), first_shard in zip(chosen.items(), first_shards, strict=False):
            parent = manifests[number]
            columns = parent.table.columns() | {name: getattr(parent, name) for name in FIELDS}
            for some in np.split(rows, range(BLOCK_ROWS, len(rows), BLOCK_ROWS)):
                taken = take_rows(columns, some) | take_rows(changes or {}, done + np.arange(len(some)))
                done += len(some)
                joined["speakers"] += int(speakers.add(filter(None, taken["speakers"].texts())).sum())
                yield taken | {
                    "shards": np.where(taken["shards"] < 0, -1, taken["shards"] + first_shard).astype(np.int32),
                    "parents": np.full(len(some), number, np.int32),
                    "parent_rows": some.astype(np.int64),
                }

    write_manifest(folder, blocks(), lambda: joined)
    subset = Fields(Table(folder))
    if (row := first_duplicate(subset.id_hashes)) is not None:
        name = subset.ids.text(row)
        raise DataError(
            f"The id {name} is in two places. Give the rows ids of their own, or use corpus=mix, which prefixes them."
        )


def take_rows(columns: Columns, rows: np.ndarray) -> dict[str, Any]:
    return {name: one.take(rows) if isinstance(one, Ragged) else one[rows] for name, one in columns.items()}


def first_duplicate(hashes: np.ndarray) -> int | None:
    """Return the first index that repeats an earlier one."""
    if ((ordered := np.sort(hashes))[1:] != ordered[:-1]).all():  # the usual case, at a third of the memory
        return None
    order = np.argsort(hashes, kind="stable")
    return int(order[1:][np.diff(hashes[order]) == 0].min())


class Seen:
    """A set of texts that costs 8 bytes for each, as sorted runs of their hashes."""

    def __init__(self) -> None:
        self._runs: list[np.ndarray] = []

    def add(self, texts: Iterable[str]) -> np.ndarray:
        """Return for each text whether this is its first time."""
        hashes = np.fromiter(map(hash, texts), np.int64)
        distinct, firsts = np.unique(hashes, return_index=True)
        for run in self._runs:
            is_new = run[run.searchsorted(distinct).clip(max=len(run) - 1)] != distinct
            distinct, firsts = distinct[is_new], firsts[is_new]
        while self._runs and len(self._runs[-1]) <= 2 * len(distinct):
            distinct = np.concatenate([self._runs.pop(), distinct])
            distinct.sort(kind="stable")
        if len(distinct):
            self._runs.append(distinct)
        marks = np.zeros(len(hashes), bool)
        marks[firsts] = True
        return marks


def _with_order_columns(blocks: Iterable[Columns]) -> Iterator[Columns]:
    """Add `is_first_of_file`, and `chunks`, which numbers each run of rows that lie in one chunk."""
    files, count, previous = Seen(), 0, (-1, -1)
    for columns in blocks:
        paths = columns["paths"]
        assert isinstance(paths, Ragged)
        if not len(paths):
            continue
        loose = np.full(len(paths), -1)  # a store of the first release has no such columns
        shards, starts = np.asarray(columns.get("shards", loose)), np.asarray(columns.get("chunk_starts", loose))
        is_new_shard = np.diff(shards, prepend=previous[0]) != 0
        opens_chunk = (is_new_shard | (np.diff(starts, prepend=previous[1]) != 0)) & (shards >= 0)
        numbers = count - 1 + np.cumsum(opens_chunk)
        count, previous = int(numbers[-1]) + 1, (shards[-1], starts[-1])
        is_first = is_new_shard | (shards < 0)
        firsts = paths.texts() if is_first.all() else map(paths.text, np.flatnonzero(is_first).tolist())
        is_first[is_first] = files.add(firsts)
        yield columns | {"chunks": np.where(shards < 0, -1, numbers).astype(np.int32), "is_first_of_file": is_first}

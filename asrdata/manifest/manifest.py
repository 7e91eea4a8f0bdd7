"""A split's utterances as flat columns."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from asrdata.audio import Clip
from asrdata.core.cache import Cache
from asrdata.core.tables import Ragged, Table, write_table
from asrdata.errors import DataError
from asrdata.io import Chunk, Location, Shard, read_bytes
from asrdata.io.urls import secrets
from asrdata.manifest.fields import FIELDS, Columns, Fields, columns_digest
from asrdata.manifest.words import WORDS
from asrdata.manifest.writing import BLOCK_ROWS, write_subset


class Span(NamedTuple):
    """A part of a row, in seconds from the row's own start."""

    start: float
    end: float
    channel: int | None = None  # None: the row's own


class Manifest(Fields):
    """A split's rows. `select`, `segment` and `with_values` return other manifests, which are kept in the cache."""

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.fingerprint, self.is_chunked = self.meta["fingerprint"], self.meta["is_chunked"]
        self.slot_names, self.column_names = self.meta["slot_names"], self.meta["column_names"]
        self._shards = [Shard(*shard) for shard in self.meta["shards"]]

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned process gets the secrets of redacted URLs this way, as no file may hold them."""
        return type(self), (self.table,), {"secrets": dict(secrets)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        secrets.update(state["secrets"])

    @property
    def holds_features(self) -> bool:
        return bool(self.frames[0])

    @cached_property
    def bytes_per_chunk(self) -> np.ndarray:
        """The bytes that are fetched for each chunk."""
        if not self._shards:
            return np.empty(0, np.int64)
        firsts = np.append(0, np.flatnonzero(self.chunks[1:] != self.chunks[:-1]) + 1)
        return self.chunk_sizes[firsts[self.chunks[firsts] >= 0]]

    def columns(self, row: int) -> dict[str, Any]:
        return json.loads(self.extras.text(row) or "{}")

    def column(self, name: str) -> Iterator[Any]:
        """Yield each row's value in an extra column, or None where it has none."""
        return (json.loads(text).get(name) if text else None for text in self.extras.texts())

    def require_transcripts(self) -> None:
        if fault := self.meta["untranscribed"]:
            raise DataError(fault)

    def start_seconds(self, row: int) -> float:
        """Where the row starts in its audio file."""
        return 0.0 if math.isnan(offset := self.offsets.item(row)) else offset

    def location(self, row: int) -> Location:
        size = int(self.span_sizes[row])
        span = None if size < 0 else (int(self.span_starts[row]), size)
        member, chunk = self.members.text(row) if span else "", None
        if span and (shard := self.shards[row]) >= 0:
            where = self.chunk_starts.item(row), self.chunk_sizes.item(row), self.chunk_unpacked.item(row)
            chunk = Chunk(self._shards[shard], *where)
        return Location(self.paths.text(row), span, member, bool(self.commands[row]), chunk)

    def clip(self, row: int) -> Clip:
        location, offset, channel = self.location(row), float(self.offsets[row]), int(self.channels[row])
        return Clip(
            str(location),
            None if math.isnan(offset) else offset,
            float(self.durations[row]),
            None if channel < 0 else channel,
            read_bytes(location),
            "" if self.assumed_languages[row] else self.languages.text(row),
        )

    def transcript(self, row: int, with_slots: bool) -> str:
        return f"{self.texts.text(row)}\t{self.slots.text(row)}" if with_slots else self.texts.text(row)

    def files(self) -> Iterator[str]:
        """Yield every file that the audio comes from, once each and in order."""
        if self.commands.any():
            yield from dict.fromkeys(file for row in range(len(self)) for file in self.location(row).files())
        elif "is_first_of_file" not in self.table:  # a store of the first release
            yield from dict.fromkeys(self.paths.texts())
        else:
            for first in range(0, len(self), BLOCK_ROWS):
                rows = first + np.flatnonzero(self.is_first_of_file[first : first + BLOCK_ROWS])
                yield from self.paths.take(rows).texts()

    def select(self, rows: Sequence[int] | np.ndarray, cache: Cache) -> "Manifest":
        """Return these rows, of which there is at least one, in this order. Its `parent_rows` is `rows`."""
        return _subset(self, np.asarray(rows, np.int64), {}, cache)

    def segment(
        self,
        spans: Mapping[int, Sequence[Span | tuple[float, float]]],
        cache: Cache,
        *,
        rows: Sequence[int] | np.ndarray | None = None,
        keep_texts: bool = True,
    ) -> "Manifest":
        """Return `rows`, or all rows, with each row in `spans` replaced by its segments.

        Segments are named by `segment_ids`, and their transcripts are empty. `parent_rows` tells where each came from.
        Without `keep_texts`, no row has a transcript.

            manifest.segment({3: [(0, 28.5), (28.5, 41)]}, cache)
        """
        found, taken = [], set(self.ids.texts() if spans else ())
        for row in range(len(self)) if rows is None else map(int, rows):
            name, offset, channel = self.ids.text(row), self.offsets.item(row), self.channels.item(row)
            if row not in spans:
                found.append((row, name, offset, self.durations.item(row), channel))
                continue
            for segment, span in zip(segment_ids(name, len(spans[row]), taken), spans[row], strict=True):
                start, end, own = Span(*span)
                first = start + (0 if math.isnan(offset) else offset)
                found.append((row, segment, round(first, 6), round(end - start, 6), channel if own is None else own))
        parents, ids, offsets, durations, channels = zip(*found, strict=True)
        chosen = np.array(parents, np.int64)
        values = {"ids": ids, "id_hashes": ids, "offsets": offsets, "durations": durations, "channels": channels}
        changes = {name: FIELDS[name].column(some) for name, some in values.items()}
        changes["has_text"] = self.has_text[chosen] & keep_texts
        for name in (name for name, field in FIELDS.items() if field.is_transcript):
            texts = getattr(self, name)
            kept = [texts.text(row) if keep_texts and row not in spans else "" for row in parents]
            changes[name] = Ragged.from_strings(kept)
        if WORDS in self.column_names:
            extras = [(self.columns(row), keep_texts and row not in spans) for row in parents]
            columns = [{name: cell for name, cell in own.items() if keeps or name != WORDS} for own, keeps in extras]
            changes["extras"] = FIELDS["extras"].column(columns)
        return _subset(self, chosen, changes, cache)

    def with_values(self, name: str, values: Sequence[Any], cache: Cache) -> "Manifest":
        """Return the same rows with other values in a field that `fingerprint` does not cover, such as `languages`."""
        changes = {name: FIELDS[name].column(values)}
        if name == "languages":
            changes["assumed_languages"] = self.assumed_languages | (self.languages.lengths() == 0)
        key = ["values", self.table.folder, name, columns_digest(changes)]
        columns = self.table.columns() | changes
        return Manifest(Table(cache.folder("manifests", key, lambda to: write_table(to, columns, **self.meta))))


def segment_ids(recording: str, count: int, taken: set[str]) -> list[str]:
    """Return ids that are not in `taken`, and add them to it.

    >>> segment_ids("talk", 2, {"talk"}), segment_ids("talk", 2, {"talk", "talk-0002"})
    (['talk-0001', 'talk-0002'], ['talk--0001', 'talk--0002'])
    """
    ids = [f"{recording}-{number:04}" for number in range(1, count + 1)]
    if not taken.isdisjoint(ids):
        return segment_ids(f"{recording}-", count, taken)
    taken.update(ids)
    return ids


def _subset(manifest: Manifest, rows: np.ndarray, changes: Columns, cache: Cache) -> Manifest:
    key = ["rows", manifest.table.folder, columns_digest(changes | {"rows": rows})]
    return Manifest(Table(cache.folder("manifests", key, lambda to: write_subset(to, [manifest], {0: rows}, changes))))

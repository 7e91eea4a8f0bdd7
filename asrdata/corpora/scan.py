"""From a corpus reader to a cached manifest."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from asrdata.audio import probe
from asrdata.cache import Cache
from asrdata.corpora.corpus import HasSlots, NamesSources, Utterance
from asrdata.corpora.listing import Listing
from asrdata.corpora.manifest import Manifest, to_columns
from asrdata.errors import AbsentError, DataError
from asrdata.fingerprints import code_digest, file_stamp, fingerprint, settings_of
from asrdata.parallel import chunks, map_threads, progress
from asrdata.tables import Ragged, Table, TableWriter

_CHUNK_ROWS = 20_000
Columns = dict[str, np.ndarray | Ragged]


@dataclass
class _Unpaired:
    """Rows that lack their audio, or their transcript."""

    first: str = ""
    count: int = 0

    def add(self, utterance: Utterance) -> None:
        self.first, self.count = self.first or pairing_fault(utterance) or "", self.count + 1

    def message(self) -> str:
        more = f" {self.count - 1:,} more are unpaired; task=check lists them." if self.count > 1 else ""
        return self.first and f"{self.first} Supply it, or use corpus.exclude.{more}"


@dataclass
class _Notes:
    """What is known of a listing only once it has been read to its end."""

    column_names: dict[str, object] = field(default_factory=dict)
    untranscribed: _Unpaired = field(default_factory=_Unpaired)


def scan(listing: Listing, cache: Cache, *, text_only: bool = False) -> Manifest:
    """Return the split's manifest, reading the headers of the files whose durations are not declared.

    The listing is read again unless the corpus names its `sources`, and the headers are read again if any
    file's size or times changed. With `text_only`, audio is neither needed nor opened.
    """
    listed = _list(listing, cache, text_only)
    rows = np.flatnonzero(np.isnan(listed.durations) & (listed.frames == 0))
    if text_only or not len(rows):
        return listed
    places = [listed.place(row) for row in rows.tolist()]
    stamps = []
    for place in places:
        for file in place.files():
            with suppress(OSError):
                stamps.append(file_stamp(file))
    if not stamps and not places[0].is_command:
        raise AbsentError(f"The audio file {places[0].path} does not exist, nor does any other of its split.")

    def build(folder: Path) -> None:
        durations = listed.durations.copy()
        label = f"Scanning {Path(listing.split).name}"
        durations[rows] = list(map_threads(partial(_measure, listed), rows.tolist(), label))
        columns = listed.table.columns() | {"durations": durations}
        _write(folder, [columns], lambda: listed.table.meta)

    return Manifest(Table(cache.folder("manifests", [listed.table.folder.name, stamps], build)))


def pairing_fault(utterance: Utterance) -> str | None:
    if utterance.text is None:
        hint = f" If one of the columns {list(utterance.columns)[:8]} holds it, set corpus.text_column."
        fault = f"{utterance.origin or utterance.audio}: the audio of {utterance.id} has no transcript."
        return fault + hint * bool(utterance.columns)
    if utterance.audio is None:
        return f"{utterance.origin}: {utterance.id} has a transcript but no audio file."
    return None


def first_duplicate(hashes: np.ndarray) -> int | None:
    """Return the first place that repeats an earlier one."""
    order = np.argsort(hashes, kind="stable")
    repeats = order[1:][np.diff(hashes[order]) == 0]
    return int(repeats.min()) if len(repeats) else None


def _list(listing: Listing, cache: Cache, text_only: bool) -> Manifest:
    corpus = listing.corpus
    excluded: list[str] = []
    notes = _Notes()
    checked = _checked(listing.utterances(excluded.append), listing.split, text_only, notes)
    parts: Iterable[Columns] = map(to_columns, chunks(checked, _CHUNK_ROWS))

    def meta() -> dict[str, object]:
        return {
            "excluded": len(excluded),
            "excluded_ids": sorted(set(excluded)),
            "slot_names": corpus.slot_names() if isinstance(corpus, HasSlots) else [],
            "column_names": list(notes.column_names),
            "untranscribed": notes.untranscribed.message(),
        }

    if isinstance(corpus, NamesSources):
        stamps = [file_stamp(path) for path in corpus.sources(listing.split)]
        options = [listing.split, listing.id_prefix, sorted(listing.excluded_ids), text_only, Path.cwd()]
        key: object = [settings_of(corpus), code_digest(corpus), stamps, options]
    else:
        parts = list(parts)
        key = [[fingerprint(*_arrays(columns.values())) for columns in parts], meta()]

    def build(folder: Path) -> None:
        _write(folder, parts, meta)
        manifest = Manifest(Table(folder))
        if (row := first_duplicate(manifest.id_hashes)) is not None:
            name = manifest.ids.text(row)
            places = [u.origin or str(u.audio) for u in listing.utterances() if u.id == name]
            raise DataError(f"The id {name} is a duplicate: it is at {' and at '.join(places[:2])}.")

    return Manifest(Table(cache.folder("manifests", key, build)))


def _checked(utterances: Iterator[Utterance], split: str, text_only: bool, notes: _Notes) -> Iterator[Utterance]:
    silent, good, has_audio = _Unpaired(), 0, False
    first = list(islice(utterances, 1))  # a download or the demo has its own bar, which ends before this one
    for utterance in progress(chain(first, utterances), f"Listing {Path(split).name}", unit=" utterances", delay=1):
        if utterance.fault:
            raise utterance.fault
        has_audio |= utterance.audio is not None
        if text_only:
            if utterance.text is None:
                continue
            utterance.audio = utterance.duration = utterance.offset = None
        elif utterance.audio is None:
            silent.add(utterance)
            continue
        elif utterance.text is None:
            notes.untranscribed.add(utterance)
        notes.column_names.update(utterance.columns)
        good += 1
        yield utterance
    if silent.count:
        raise (DataError if has_audio else AbsentError)(silent.message())
    if not good:
        raise DataError(f"The split {split!r} is empty: it has no utterances. Check its name and corpus.root.")


def _measure(manifest: Manifest, row: int) -> float:
    frames, rate = probe(clip := manifest.clip(row))
    if (seconds := frames / rate - (clip.offset or 0)) <= 0:
        raise DataError(f"{clip.path} ends before the offset {clip.offset} s.")
    return seconds


def _write(folder: Path, parts: Iterable[Columns], meta: Callable[[], dict[str, object]]) -> None:
    with TableWriter(folder) as writer:
        for columns in parts:
            writer.append(columns)
        writer.finish(**meta())
        written = Manifest(Table(folder))
        microseconds = np.round(np.nan_to_num(written.durations) * 1e6).astype(np.int64)
        content: list[np.ndarray | Ragged] = [
            written.ids,
            written.texts,
            written.slots,
            written.labels,
            written.frames,
            microseconds,
        ]
        writer.finish(**meta() | {"fingerprint": fingerprint(*_arrays(content))})


def _arrays(columns: Iterable[np.ndarray | Ragged]) -> Iterator[np.ndarray]:
    for column in columns:
        yield from (column.values, column.offsets) if isinstance(column, Ragged) else (column,)

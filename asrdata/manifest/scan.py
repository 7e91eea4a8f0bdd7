"""From a corpus reader to a cached manifest."""

import gc
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import cast

import numpy as np

from asrdata.audio import probe
from asrdata.core.cache import Cache
from asrdata.core.custom_classes import code_digest
from asrdata.core.fingerprints import settings_of
from asrdata.core.parallel import map_threads, map_waiting, progress
from asrdata.core.tables import Table
from asrdata.errors import AbsentError, DataError
from asrdata.io import Shard, is_url, name_of, redacted_url
from asrdata.io.urls import seals_of, secrets
from asrdata.manifest.blocks import READ_ROWS, Block
from asrdata.manifest.corpus import HasSlots, KeepsIndexes, Utterance
from asrdata.manifest.fields import Columns, ManifestMeta, columns_digest
from asrdata.manifest.freshness import sources_digest, staleness_check
from asrdata.manifest.listing import Findings, Listing
from asrdata.manifest.manifest import Manifest
from asrdata.manifest.writing import first_duplicate, write_manifest

_MOST_SEALS = 100
_LAYOUT = 7  # raise it when the columns, or what a reader makes of a corpus, change
_TRAINING_RISKS = ("evaluation_folder",)


@dataclass
class _Unpaired:
    """Rows that lack their audio, or their transcript."""

    first: str = ""
    count: int = 0

    def add(self, utterance: Utterance, corpus: object = None) -> None:
        self.first, self.count = self.first or pairing_fault(utterance, corpus) or "", self.count + 1

    def message(self) -> str:
        more = f" {self.count - 1:,} more are unpaired; task=check lists them." if self.count > 1 else ""
        return self.first and f"{self.first} Supply it, or use corpus.exclude.{more}"


@dataclass
class _Notes:
    """What is known of a listing only once it has been read to its end."""

    column_names: dict[str, None] = field(default_factory=dict)
    untranscribed: _Unpaired = field(default_factory=_Unpaired)
    lacks_durations: bool = False
    has_urls: bool = False
    seals: dict[str, None] = field(default_factory=dict)  # what stands for the logins and queries of audio URLs

    def see(self, block: Block, corpus: object) -> None:
        for row in (row for row in block if row.text is None) if None in block["text"] else ():
            self.untranscribed.add(row, corpus)
        if None in (durations := block["duration"]):
            self.lacks_durations |= (None, 0) in zip(durations, block["frames"], strict=True)
        self.column_names.update(dict.fromkeys(chain.from_iterable(block["columns"])))
        for url in filter(is_url, dict.fromkeys(block["audio"])):
            self.has_urls = True
            if len(self.seals) < _MOST_SEALS:
                self.seals.update(dict.fromkeys(seals_of(redacted_url(url))))


def scan(listing: Listing, cache: Cache, *, text_only: bool = False) -> Manifest:
    """Return the split's manifest, reading the headers of the files whose durations are not declared.

    The listing is read again unless the corpus names its `sources` or `folders`, and the headers are read again
    if a file has changed. With `text_only`, audio is neither needed nor opened.
    """
    listed = listed_rows(listing, cache, text_only)
    if text_only or not listed.meta["lacks_durations"]:
        return listed
    found = staleness_check(listed, cache)
    if found.missing == found.count and not listed.commands.any():
        raise AbsentError(f"The audio file {found.first_missing} does not exist, nor does any other of its split.")

    def build(folder: Path) -> None:
        durations, rows = listed.durations.copy(), np.flatnonzero(np.isnan(listed.durations) & (listed.frames == 0))
        measure, label = partial(_measure, listed), f"Scanning {name_of(listing.split)}"
        unknown = cast(Sequence[int], rows)
        if listed.meta["has_urls"] and not listed.is_chunked:
            measured: Iterable[float] = progress(map_waiting(measure, unknown), label, total=len(rows))
        else:
            measured = map_threads(measure, unknown, label)
        durations[rows] = np.fromiter(measured, np.float64)
        write_manifest(folder, [listed.table.columns() | {"durations": durations}], lambda: listed.table.meta)

    return Manifest(Table(cache.folder("manifests", [listed.table.folder.name, found.digest], build)))


def pairing_fault(utterance: Utterance, corpus: object = None) -> str | None:
    if utterance.text is None:
        has_setting = corpus is None or hasattr(corpus, "text_column")
        columns = [name for name in utterance.columns if name != "folder" and has_setting]
        hint = f" If one of the columns {columns[:8]} holds it, set corpus.text_column."
        fault = f"{utterance.origin or utterance.audio}: the audio of {utterance.id} has no transcript."
        return fault + hint * bool(columns)
    if utterance.audio is None:
        return f"{utterance.origin}: {utterance.id} has a transcript but no audio file."
    return None


def listed_rows(listing: Listing, cache: Cache, text_only: bool) -> Manifest:
    corpus = listing.corpus
    excluded: list[str] = []
    notes, findings = _Notes(), Findings()
    checked = _checked(listing.blocks(excluded.append, None if text_only else findings), listing, text_only, notes)
    shards: dict[tuple[str, Shard], int] = {}
    blocks: Iterable[Columns] = (block.columns(shards) for block in checked)

    def meta() -> ManifestMeta:
        return {
            "excluded": len(excluded),
            "excluded_ids": sorted(set(excluded)),
            "slot_names": corpus.slot_names() if isinstance(corpus, HasSlots) else [],
            "column_names": list(notes.column_names),
            "untranscribed": notes.untranscribed.message(),
            "warnings": findings.warnings,
            "risks": [found for found in findings.risks if found[0] not in _TRAINING_RISKS],
            "training_risks": [found for found in findings.risks if found[0] in _TRAINING_RISKS],
            "is_provisional": findings.is_provisional,
            "shards": [shard for _, shard in shards],
            "is_chunked": any(shard.is_chunked_at(path) for path, shard in shards),
            "lacks_durations": notes.lacks_durations,
            "has_urls": notes.has_urls,
            "seals": list(notes.seals),
        }

    if (sources := sources_digest(listing, cache)) is not None:
        options = [listing.split, listing.id_prefix, sorted(listing.excluded_ids), text_only, Path.cwd()]
        kept_in = corpus.index_dir if isinstance(corpus, KeepsIndexes) else None
        key: object = [_LAYOUT, settings_of(corpus), code_digest(corpus), sources, options, kept_in]
    else:
        blocks = list(blocks)
        key = [_LAYOUT, list(map(columns_digest, blocks)), meta()]

    def build(folder: Path) -> None:
        with _collecting_seldom():
            write_manifest(folder, blocks, meta)
        written = Manifest(Table(folder))
        if (row := first_duplicate(written.id_hashes)) is not None:
            name = written.ids.text(row)
            twins = [u for u in listing.kept() if u.id == name]
            origins, has_column = [u.origin or str(u.audio) for u in twins], hasattr(corpus, "id_column")
            hint = " To name the rows by their files, set corpus.id_column=none."
            hint *= has_column and len({u.location() for u in twins}) > 1 and not twins[0].id_is_file_name
            raise DataError(f"The id {name} is a duplicate: it is at {' and at '.join(origins[:2])}.{hint}")

    manifest = Manifest(Table(cache.folder("manifests", key, build)))
    if manifest.meta["is_provisional"] and not findings.is_provisional:
        deque(listing.utterances(), 0)  # the audio may be there now, and show that the rows are misread
    if len(seals := manifest.meta["seals"]) >= _MOST_SEALS or not secrets.keys() >= set(seals):
        deque(listing.utterances(), 0)  # the rows' signatures are in the user's list alone
    return manifest


def _checked(blocks: Iterator[Block], listing: Listing, text_only: bool, notes: _Notes) -> Iterator[Block]:
    silent, good, has_audio, split = _Unpaired(), 0, False, listing.split
    first = list(islice(blocks, 1))  # a download or the demo has its own bar, which ends before this one
    with progress(None, f"Listing {name_of(split)}", unit=" utterances", delay=1) as bar:
        for block in chain(first, blocks):
            bar.update(len(block))
            if fault := next(filter(None, block["fault"]), None):
                raise fault
            has_audio = has_audio or block["audio"].count(None) < len(block)
            if None in (needed := block["text" if text_only else "audio"]):
                for row in (row for row in block if row.audio is None and not text_only):
                    silent.add(row)
                block = block.take([index for index, value in enumerate(needed) if value is not None])
            for name in ("audio", "duration", "offset", "chunk") if text_only else ():
                block.values.pop(name, None)
            notes.see(block, listing.corpus)
            good += len(block)
            yield block
    if silent.count:
        raise (DataError if has_audio else AbsentError)(silent.message())
    if not good:
        raise DataError(
            f"The split {redacted_url(split)!r} is empty: it has no utterances. Check its name and corpus.root."
        )


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """A block's rows outlive Python's young generations, and so would set off a full collection every few blocks."""
    thresholds = gc.get_threshold()
    gc.set_threshold(50 * READ_ROWS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _measure(manifest: Manifest, row: int) -> float:
    frames, rate = probe(clip := manifest.clip(row))
    if (seconds := frames / rate - (clip.offset or 0)) <= 0:
        raise DataError(f"{clip.path} ends before the offset {clip.offset} s.")
    return seconds

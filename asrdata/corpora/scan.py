"""From a corpus reader to a cached manifest."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np

from asrdata.audio import Clip, probe
from asrdata.cache import Cache
from asrdata.corpora.corpus import Utterance
from asrdata.corpora.listing import Listing
from asrdata.corpora.manifest import Manifest, to_columns
from asrdata.errors import AbsentError, DataError
from asrdata.fingerprints import code_digest, file_stamp, fingerprint, settings_of
from asrdata.parallel import chunks, map_threads, progress
from asrdata.tables import Ragged, Table, TableWriter

_CHUNK_ROWS = 20_000
Columns = dict[str, np.ndarray | Ragged]


def scan(listing: Listing, cache: Cache, *, text_only: bool = False) -> Manifest:
    """Return the split's manifest, reading the headers of the files whose durations are not declared.

    The listing is read again unless the corpus names its `sources`, and the headers are read again if any
    file's size or times changed. With `text_only`, audio is neither needed nor opened.
    """
    listed = _list(listing, cache, text_only)
    rows = np.flatnonzero(np.isnan(listed.durations) & (listed.frames == 0))
    if text_only or not len(rows):
        return listed
    clips = [listed.clip(row) for row in rows.tolist()]
    stamps = []
    for clip in clips:
        for file in clip.files():
            with suppress(OSError):
                stamps.append(file_stamp(file))
    if not stamps and not clips[0].is_command:
        raise AbsentError(f"The audio file {clips[0].path} does not exist, nor does any other of its split.")

    def build(folder: Path) -> None:
        durations = listed.durations.copy()
        durations[rows] = list(map_threads(_measure, clips, f"Scanning {Path(listing.split).name}"))
        columns = listed.table.columns() | {"durations": durations}
        _write(folder, [columns], lambda: listed.table.meta)

    return Manifest(Table(cache.folder("manifests", [listed.table.folder.name, stamps], build)))


def pairing_fault(utterance: Utterance) -> str | None:
    if utterance.text is None:
        return f"{utterance.origin or utterance.audio}: the audio of {utterance.id} has no transcript."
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
    checked = _checked(listing.utterances(excluded.append), listing.split, text_only)
    parts: Iterable[Columns] = map(to_columns, chunks(checked, _CHUNK_ROWS))

    def meta() -> dict[str, object]:
        return {"excluded": len(excluded), "slot_names": getattr(corpus, "slot_names", list)()}

    if hasattr(corpus, "sources"):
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


def _checked(utterances: Iterator[Utterance], split: str, text_only: bool) -> Iterator[Utterance]:
    faults, good, has_audio = [], 0, False
    first = list(islice(utterances, 1))  # a download or the demo has its own bar, which ends before this one
    for utterance in progress(chain(first, utterances), f"Listing {Path(split).name}", unit=" utterances", delay=1):
        if utterance.fault:
            raise utterance.fault
        has_audio |= utterance.audio is not None
        if text_only:
            utterance.audio = utterance.duration = utterance.offset = None
        if not text_only and (fault := pairing_fault(utterance)):
            faults.append(fault)
        elif utterance.text is not None:
            good += 1
            yield utterance
    if faults:
        more = f" {len(faults) - 1:,} more are unpaired; task=check lists them." if len(faults) > 1 else ""
        raise (DataError if has_audio else AbsentError)(f"{faults[0]} Supply it, or use corpus.exclude.{more}")
    if not good:
        raise DataError(f"The split {split!r} is empty: it has no utterances. Check its name and corpus.root.")


def _measure(clip: Clip) -> float:
    frames, rate = probe(clip)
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

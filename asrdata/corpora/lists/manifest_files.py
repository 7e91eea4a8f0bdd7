"""Users' own lists of audio: JSON, CSV and TSV, and the lists of other toolkits.

This uses os.path, because pathlib would take most of the time on a list of millions of rows.
"""
# ruff: noqa: PTH112, PTH113, PTH118

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from itertools import repeat
from pathlib import Path

from asrdata.audio import MEDIA_SUFFIXES
from asrdata.audio.likeness import distinct_recordings
from asrdata.core.parallel import chunks
from asrdata.corpora.lists.list_file import ListFile, fairseq_labels
from asrdata.corpora.lists.mismatches import ListCorpus
from asrdata.corpora.lists.records import Record, RecordReader, by_column, grouping_ids
from asrdata.corpora.paths import by_stem, find_entry, on_disk, unicode_forms, visible_names
from asrdata.corpora.transcript_rows import TranscriptRows, audio_folders, is_transcript_split
from asrdata.errors import AbsentError, DataError, ItemError
from asrdata.formats.delimited import column_key
from asrdata.io import is_url, joined, name_of, parent_of, split_span
from asrdata.manifest.blocks import READ_ROWS, Block, Utterances, blocks_of
from asrdata.manifest.corpus import Utterance, bad_row, stem_of

_DATA_ROOT = re.compile(r"^(\$data_(root|folder)|\{data_(root|folder)\})[/\\]")  # SpeechBrain's placeholder
_AUDIO_FOLDERS = ("wavs", "wav", "audio", "audios", "clips")
_SUFFIX = re.compile(r"\.3?[a-z][a-z0-9]{1,4}$", re.IGNORECASE)
_PLAIN_PATH = re.compile(r"((?:.*/)?)((\w[\w .,+=()-]*)\.[A-Za-z][A-Za-z0-9]{1,4})", re.ASCII)  # folder, name, stem


@dataclass(frozen=True, kw_only=True)
class ManifestFiles(ListCorpus):
    """Each split is a file or a URL, found from `root` or the working directory.

    Relative audio paths start from `audio_dir`. By default that is the file's own folder, or the `clips`
    folder beside a Common Voice list. Every column becomes a field of the utterance or one of its `columns`.

        texts = [utterance.text for utterance in ManifestFiles(text_column="Satz").read("train.csv")]
    """

    root: str | Path | None = None
    audio_dir: str | Path | None = None
    tier: str | Sequence[str] | None = None  # of a split that is a transcript file

    def sources(self, split: str) -> list[str]:
        path = self._find(split)
        return [path, *filter(None, [fairseq_labels(path)])]

    def read(self, split: str) -> Iterator[Utterance]:
        return Utterances(self._blocks(split))

    def _blocks(self, split: str) -> Iterator[Block]:
        path = self._find(split)
        if not is_url(path) and is_transcript_split(Path(path)):
            rows = TranscriptRows.for_corpus(self, self.tier)
            yield from blocks_of(rows.split(Path(path), audio_folders(Path(path), self.root, self.audio_dir)))
            return
        file = ListFile(path, self)

        def records() -> Iterator[Record]:
            return (record for _, record in file.records() if not isinstance(record, DataError))

        paths_from, options = cache(partial(_AudioPaths, split=stem_of(path))), self
        # `datasets` reads an AudioFolder by `file_name`, and a `path` beside it tells where the audio once was.
        if not self.audio_column and stem_of(path).lower() == "metadata" and not is_url(path):
            first = next(records(), {})
            paths = paths_from(self._audio_dir(path, tuple(first), file.audio_root))
            found = [key for key in first if key.endswith("file_name") and paths.has(first[key])]
            if len(found) == 1 and not paths.has(first.get(self.layout(first).fields.get("audio", ""))):
                options = replace(self, audio_column=found[0])
        reader = RecordReader(options, records, grouping_ids(options, zip(records(), repeat(None))))
        paths_of = cache(lambda columns: paths_from(self._audio_dir(path, columns, file.audio_root)))
        for some in chunks(file.records(), READ_ROWS):
            yield self._block([path + position for position, _ in some], [row for _, row in some], reader, paths_of)
        reader.check_chosen(path)

    def _find(self, split: str) -> str:
        path = joined(self.root, split)
        return path if is_url(path) else str(find_entry(None, path))

    def _audio_dir(self, path: str, columns: tuple[str, ...], audio_root: str) -> str:
        if self.audio_dir is not None:
            return joined(None, str(self.audio_dir if is_url(self.audio_dir) else Path(self.audio_dir)))
        folder = parent_of(path)
        if audio_root:
            return folder if audio_root == "." else joined(folder, audio_root)
        names, clips = set(map(column_key, columns)), joined(folder, "clips")
        has_clips = "client_id" in names if is_url(path) else os.path.isdir(clips)
        return clips if {"path", "sentence"} <= names and has_clips else folder

    def _block(
        self,
        origins: list[str],
        records: list[Record | DataError],
        reader: RecordReader,
        paths_of: Callable[[tuple[str, ...]], "_AudioPaths"],
    ) -> Block:
        readable = [{} if isinstance(record, DataError) else record for record in records]
        cells, ragged = by_column(readable)
        written = cells.get(reader.layout(readable[0]).fields.get("audio", ""), [None] * len(records))
        paths, stems = paths_of(tuple(cells)).find_all(written)
        block, unusual = reader.block(cells, stems)
        block.values |= {"audio": paths, "origin": origins}
        for row in sorted(unusual.union(ragged, (row for row, path in enumerate(paths) if not path))):
            if isinstance(record := records[row], DataError):
                block.put(row, bad_row(record, origins[row]))
            else:
                block.put(row, self._utterance(reader.lifted(record), origins[row], reader, paths_of(tuple(record))))
        return block

    def _utterance(self, record: Record, origin: str, reader: RecordReader, paths: "_AudioPaths") -> Utterance:
        fields = reader.layout(record).fields
        column = fields.get("audio", self.audio_column or "audio_filepath")
        if not isinstance(written := record.get(column), str) or not (written := written.strip()):
            others = "" if "audio" in fields else f" If it is one of {list(record)[:8]}, set corpus.audio_column."
            return bad_row(
                ItemError(f"{origin}: {column!r} is missing or is not text.{others}", "missing_audio"), origin
            )
        written, span = split_span(written)
        if span:
            audio = paths.find(written, origin)[0]
            return reader.utterance(record, origin, audio=audio, name=f"{stem_of(audio)}-{span[0]}", span=span)
        audio, absence = paths.find(written, origin)
        if absence and "text" in fields and not str(record[fields["text"]] or "").strip():
            cause = f"{origin}: {written[:40]!r} is no audio file and has no text. Is it a total row?"
            return bad_row(DataError(cause), origin)
        name = written.replace("\\", "/").rpartition("/")[2] if absence else stem_of(audio)
        if not name.isascii():  # as the list spells it, so that it is the same on every machine
            name = next((form for form in unicode_forms(name) if form in written), name)
        utterance = reader.utterance(record, origin, audio=audio, name=name)
        utterance.fault = absence or utterance.fault
        return utterance


class _AudioPaths:
    """Finds the audio of a list whose relative paths start from `folder`, or else from `wavs` or the like in it."""

    def __init__(self, folder: str, split: str) -> None:
        self._folder = folder
        usual = () if is_url(folder) else (os.path.join(folder, name) for name in (f"audio/{split}", *_AUDIO_FOLDERS))
        self._inner = list(filter(os.path.isdir, usual))
        self._holds = lru_cache(1024)(lambda name: os.path.lexists(on_disk(os.path.join(folder, name))))
        # Some lists of Common Voice's clips name that folder too.
        self._is_clips = name_of(folder) == "clips" and not (is_url(folder) or os.path.isdir(f"{folder}/clips"))
        self._audio_in = lru_cache(1024)(_audio_in)
        self._prefix = lru_cache(1024)(self._find_prefix)

    def find_all(self, cells: Iterable[object]) -> tuple[list[str], list[str]]:
        """Return the paths and their stems. Both are empty for a cell that needs `find`."""
        matches = [_PLAIN_PATH.fullmatch(cell) if type(cell) is str else None for cell in cells]
        prefixes = [match and self._prefix(match[1]) for match in matches]
        paths = [prefix + match[2] if prefix and match else "" for prefix, match in zip(prefixes, matches, strict=True)]
        return paths, [match[3] if match else "" for match in matches]

    def _find_prefix(self, folder: str) -> str:
        """Return what `find` puts before every file's name in a folder, if that does not depend on the name."""
        if folder != folder.lstrip() or (self._inner and not (folder and self._holds(folder.partition("/")[0]))):
            return ""
        path = self.find(f"{folder}a.wav", "")[0]
        return path.removesuffix("a.wav") if path.endswith("/a.wav") and path.isascii() and "?" not in path else ""

    def has(self, cell: object) -> bool:
        """Whether a cell names a recording that is there."""
        path = self.find(cell.strip(), "")[0] if isinstance(cell, str) else ""
        return is_url(path) or (path.lower().endswith(MEDIA_SUFFIXES) and os.path.isfile(path))

    def find(self, written: str, origin: str) -> tuple[str, DataError | None]:
        """Return the path, and a fault if it has no suffix and is not the stem of exactly one recording."""
        if is_url(written):
            return joined(None, written), None
        name = _DATA_ROOT.sub("", written).replace("\\", "/")
        path = on_disk(joined(self._folder, name.removeprefix("clips/") if self._is_clips else name))
        if self._inner and not self._holds(name.partition("/")[0]):
            found = list(filter(os.path.isfile, (on_disk(joined(folder, name)) for folder in self._inner)))
            if twins := [other for other in found[1:] if not Path(other).samefile(found[0])]:
                cause = f"{origin}: {written!r} could be {found[0]} or {twins[0]}. Set corpus.audio_dir."
                return path, ItemError(cause, "unreadable_row")
            path = found[0] if found else path
        if _SUFFIX.search(name[-6:]) or is_url(path) or os.path.isfile(path):
            return path, None
        folder, stem = os.path.split(path)
        folders = [on_disk(folder), *(os.path.join(on_disk(folder), name) for name in _AUDIO_FOLDERS)]
        for location in folders:
            if forms := next(filter(None, map(self._audio_in(location).get, unicode_forms(stem))), None):
                path = os.path.join(location, forms[0])
                if forms[1:] and (others := distinct_recordings(Path(location, name) for name in forms)[1:]):
                    cause = f"{origin}: {written!r} could be {path} or {others[0].name}, which differ. Add the suffix."
                    return path, ItemError(cause, "unreadable_row")
                return path, None
        cause = f"{origin}: {written[:80]!r} is no audio file in {folder}, with or without a suffix."
        if any(map(self._audio_in, folders)):
            return path, ItemError(cause, "missing_audio")
        return path, AbsentError(f"{cause} corpus.audio_dir names the folder.")


def _audio_in(folder: str) -> dict[str, list[str]]:
    return by_stem(visible_names(Path(folder)), MEDIA_SUFFIXES) if os.path.isdir(folder) else {}

"""Kaldi data folders."""

import math
import re
import shlex
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from asrdata.corpora.lists.columns import NAMES
from asrdata.corpora.lists.mismatches import check_rows
from asrdata.corpora.paths import find_entry, on_disk, visible_names
from asrdata.errors import DataError, ItemError
from asrdata.formats.kaldi_io import Cursor, KaldiError, audio_span, open_archive, read_scp, reading
from asrdata.formats.kaldi_matrix import Matrix, parse_range, read_matrix
from asrdata.formats.lines import read_keyed_lines
from asrdata.io import is_url, joined
from asrdata.io.reading import forget_output
from asrdata.manifest.blocks import Block
from asrdata.manifest.corpus import Utterance, bad_row
from asrdata.manifest.listing import Findings, Listing

_MAX_CHANNELS = 1024  # libsndfile's
_IN_ARCHIVE = re.compile(r"(.+):(\d{1,18})")
_COLUMN_FILE = re.compile(r"(utt|spk|reco)2([^.~]+)")  # and no backup of one
_NOT_COLUMNS = ("utt2spk", "spk2utt", "utt2dur", "utt2num_frames", "utt2num_samples", "reco2dur", "reco2num_frames")
Entries = dict[str, tuple[str, str]]  # key -> (the rest of its line, the file and line)


@dataclass(frozen=True, kw_only=True)
class KaldiData:
    """Each split is a folder with `wav.scp` or, if `precomputed`, `feats.scp`, and as a rule with `text`.

    A file such as `utt2accent`, `spk2gender` or `reco2room` is an extra column, and `utt2lang` the language.

    Relative paths start from `root`, by default the working directory, as they do in Kaldi. An entry of
    `wav.scp` that is a shell command runs only with `allow_commands`.
    """

    root: str | Path | None = None
    precomputed: bool = False
    allow_commands: bool = field(default=False, compare=False)

    def read(self, split: str) -> Iterator[Utterance]:
        folder = find_entry(self.root, split)
        names = visible_names(folder)
        if not {"text", "wav.scp", "feats.scp"}.intersection(names):
            raise DataError(f"{folder} is no Kaldi data folder: it has no wav.scp, feats.scp or text.")
        texts = (yield from _entries(folder / "text")) if "text" in names else {}
        speakers = (yield from _entries(folder / "utt2spk")) if "utt2spk" in names else {}
        columns = _Columns(folder, names)
        unclaimed = dict(texts)
        for utterance in self._features(folder) if self.precomputed else self._audio(folder):
            unclaimed.pop(utterance.id, None)
            if utterance.id in texts and not utterance.fault:
                utterance.text = texts[utterance.id][0]
            utterance.speaker = speakers.get(utterance.id, ("",))[0]
            columns.fill(utterance)
            yield utterance
        for name, (text, origin) in unclaimed.items():
            yield Utterance(id=name, audio=None, text=text, origin=origin)

    def checked(self, listing: Listing, rows: Iterator[Block], findings: Findings) -> Iterator[Block]:
        """Without `segments`, two transcripts for one file are a fault."""
        return check_rows(listing, rows, findings)

    def read_features(self, path: str, key: str) -> np.ndarray:
        offset, _, chosen = key.partition(" ")
        matrix, (rows, columns) = _matrix(path, int(offset), chosen, "a matrix")
        return np.require(matrix.decode_rows(rows)[:, columns], requirements="A")

    def _root(self) -> Path:
        return Path(self.root or ".").expanduser().absolute()

    def _features(self, folder: Path) -> Iterator[Utterance]:
        for number, name, archive, offset, chosen in read_scp(folder / "feats.scp", self._root()):
            origin = f"{folder / 'feats.scp'}:{number}"
            if not archive.is_file():
                origin += f" ({archive} does not exist; relative paths start from corpus.root)"
                yield Utterance(id=name, audio=None, text=None, origin=origin)
                continue
            try:
                _, (rows, _) = _matrix(str(archive), offset, chosen, name)
            except DataError as error:
                yield bad_row(error, origin, name)
            else:
                key, frames = f"{offset} {chosen}", rows.stop - rows.start
                yield Utterance(id=name, audio=archive, text=None, key=key, frames=frames, origin=origin)

    def _audio(self, folder: Path) -> Iterator[Utterance]:
        if not (folder / "wav.scp").exists():
            if (folder / "feats.scp").exists():
                raise DataError(f"{folder} has no wav.scp. To train on its feats.scp, set features=precomputed.")
            return
        is_segmented = (folder / "segments").exists()
        recordings = yield from _entries(folder / "wav.scp", of_utterances=not is_segmented)
        for location, _ in recordings.values():
            if location.endswith("|"):
                forget_output(self._command(location))
        if not is_segmented:
            yield from (self._recording(name, *entry) for name, entry in recordings.items())
            return
        segments = yield from _entries(folder / "segments")
        for name, (line, origin) in segments.items():
            try:
                recording, start, duration, channel = _segment(line, recordings)
            except DataError as error:
                yield bad_row(DataError(f"{origin}: {error}"), origin, name)
            else:
                whole = self._recording(name, *recordings[recording])
                yield replace(
                    whole,
                    offset=start,
                    duration=duration,
                    channel=channel,
                    origin=whole.origin if whole.audio is None else origin,
                )

    def _recording(self, name: str, location: str, origin: str) -> Utterance:
        if is_url(location) and not location.endswith("|"):
            return Utterance(id=name, audio=joined(None, location), text=None, origin=origin)
        if (match := _IN_ARCHIVE.fullmatch(location)) and not (self._root() / location).is_file():
            return _in_archive(name, self._root() / match[1], int(match[2]), origin)
        if not location.endswith("|"):
            audio = Path(on_disk(str(self._root() / location))) if location else None
            return Utterance(id=name, audio=audio, text=None, origin=origin)
        if not self.allow_commands:
            raise DataError(
                f"{origin}: the entry is a shell command. If you trust this file, set corpus.allow_commands=true."
            )
        return Utterance(id=name, audio=self._command(location), is_command=True, text=None, origin=origin)

    def _command(self, location: str) -> str:
        return f"cd {shlex.quote(str(self._root()))} && {location.removesuffix('|').strip()}"


class _Columns:
    """The folder's files of one value for each utterance, speaker or recording."""

    def __init__(self, folder: Path, names: list[str]) -> None:
        # The utterance's own value comes last, and so counts.
        matches = [match for name in names if name not in _NOT_COLUMNS and (match := _COLUMN_FILE.fullmatch(name))]
        self._tables = [(m[1], m[2], _values(folder / m[0])) for m in matches if (folder / m[0]).is_file()]
        needs_recordings = "segments" in names and any(match[1] == "reco" for match in matches)
        self._segments = _values(folder / "segments") if needs_recordings else {}

    def fill(self, utterance: Utterance) -> None:
        if not self._tables:
            return
        recording = (self._segments.get(utterance.id) or utterance.id).split()[0]
        keys = {"utt": utterance.id, "spk": utterance.speaker, "reco": recording}
        found = {name: values[keys[owner]] for owner, name, values in self._tables if keys[owner] in values}
        languages = [found.pop(name) for name in NAMES["language"] if name in found]
        utterance.language, utterance.columns = next(iter(languages), ""), found


def _values(path: Path) -> dict[str, str]:
    values: dict[str, str] = {}
    for number, key, rest in read_keyed_lines(path):
        if values.setdefault(key, rest) != rest:
            raise DataError(f"{path}:{number}: {key} has another value on an earlier line. Keep one.")
    return values


def _in_archive(name: str, archive: Path, offset: int, origin: str) -> Utterance:
    if not archive.is_file():
        origin += f" ({archive} does not exist; relative paths start from corpus.root)"
        return Utterance(id=name, audio=None, text=None, origin=origin)
    try:
        span = audio_span(open_archive(archive), offset)
    except KaldiError as error:
        return bad_row(DataError(f"{origin}: at byte {offset} of {archive}, {error}."), origin, name)
    return Utterance(id=name, audio=archive, span=span, text=None, origin=origin)


def _entries(path: Path, of_utterances: bool = True) -> Generator[Utterance, None, Entries]:
    """Return a file's lines by key, yielding a bad row for each that repeats a key."""
    entries: Entries = {}
    for number, key, rest in read_keyed_lines(path):
        origin = f"{path}:{number}"
        if key in entries:
            fault = ItemError(f"{origin}: the id {key} is a duplicate of {entries[key][1]}.", "duplicate_id")
            yield bad_row(fault, origin, key if of_utterances else "")
        entries.setdefault(key, (rest, origin))
    return entries


def _segment(line: str, recordings: Entries) -> tuple[str, float, float | None, int | None]:
    """Return the recording, offset, duration and channel."""
    try:
        recording, first, last, *channels = line.split()
        start, end, channel = float(first), float(last), int(channels[0]) if channels else None
    except ValueError:
        raise DataError("expected `utterance recording start end`.") from None
    if not (0 <= start < math.inf and (start < end < math.inf or end == -1)):
        raise DataError(f"a segment from {start:g} to {end:g} s is impossible.")
    if not 0 <= (channel or 0) < _MAX_CHANNELS:
        raise DataError(f"the channel {channel} is impossible.")
    if recording not in recordings:
        raise DataError(f"the recording {recording} is not in wav.scp.")
    return recording, start, None if end == -1 else round(end - start, 9), channel


def _matrix(path: str, offset: int, chosen: str, name: str) -> tuple[Matrix, tuple[slice, slice]]:
    cursor = Cursor(open_archive(path), offset)
    with reading(cursor, path, name):
        cursor.begin_object()
        matrix = read_matrix(cursor)
        if not matrix.shape[0]:
            raise KaldiError("the matrix is empty")
        return matrix, parse_range(chosen, matrix.shape)

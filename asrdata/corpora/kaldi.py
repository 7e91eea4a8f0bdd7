"""Kaldi data folders."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from asrdata.corpora.corpus import Utterance, find_entry
from asrdata.errors import DataError
from asrdata.formats.kaldi_io import Cursor, Damaged, open_archive, read_scp, reading
from asrdata.formats.kaldi_matrix import Matrix, parse_range, read_matrix
from asrdata.formats.lines import read_keyed_lines

Entries = dict[str, tuple[str, str]]  # key -> (the rest of its line, the file and line)


@dataclass(frozen=True, kw_only=True)
class KaldiData:
    """Each split is a folder with `text` and `wav.scp` or, if `precomputed`, `feats.scp`.

    Relative paths start from `root`, by default the working directory, as they do in Kaldi. An entry of
    `wav.scp` that is a shell command runs only with `allow_commands`.
    """

    root: str | Path | None = None
    precomputed: bool = False
    allow_commands: bool = field(default=False, compare=False)

    def read(self, split: str) -> Iterator[Utterance]:
        folder = find_entry(self.root, split)
        texts = _entries(folder / "text")
        speakers = _entries(folder / "utt2spk") if (folder / "utt2spk").exists() else {}
        unclaimed = dict(texts)
        for utterance in self._features(folder) if self.precomputed else self._audio(folder):
            unclaimed.pop(utterance.id, None)
            utterance.text = texts[utterance.id][0] if utterance.id in texts else None
            utterance.speaker = speakers.get(utterance.id, ("",))[0]
            yield utterance
        for name, (text, origin) in unclaimed.items():
            yield Utterance(id=name, audio=None, text=text, origin=origin)

    def read_features(self, path: str, key: str) -> np.ndarray:
        offset, _, chosen = key.partition(" ")
        matrix, cut = _matrix(path, int(offset), chosen, "a matrix")
        return matrix.decode()[cut]

    def _root(self) -> Path:
        return Path(self.root or ".").expanduser().absolute()

    def _features(self, folder: Path) -> Iterator[Utterance]:
        for number, name, archive, offset, chosen in read_scp(folder / "feats.scp", self._root()):
            utterance = Utterance(id=name, audio=None, text=None, origin=f"{folder / 'feats.scp'}:{number}")
            if archive.is_file():
                _, (rows, _) = _matrix(str(archive), offset, chosen, name)
                utterance.audio, utterance.key, utterance.frames = (
                    archive,
                    f"{offset} {chosen}",
                    rows.stop - rows.start,
                )
            else:
                utterance.origin += f" ({archive} does not exist; relative paths start from corpus.root)"
            yield utterance

    def _audio(self, folder: Path) -> Iterator[Utterance]:
        if not (folder / "wav.scp").exists():
            if (folder / "feats.scp").exists():
                raise DataError(f"{folder} has no wav.scp. To train on its feats.scp, set features=precomputed.")
            return
        recordings = _entries(folder / "wav.scp")
        if not (folder / "segments").exists():
            yield from (self._recording(name, *entry) for name, entry in recordings.items())
            return
        for name, (line, origin) in _entries(folder / "segments").items():
            try:
                recording, *times = line.split()
                start, end, *channel = map(float, times)
            except ValueError:
                raise DataError(f"{origin}: expected `utterance recording start end`.") from None
            if not (0 <= start < math.inf and (start < end < math.inf or end == -1)):
                raise DataError(f"{origin}: a segment from {start:g} to {end:g} s is impossible.")
            if recording not in recordings:
                raise DataError(f"{origin}: the recording {recording} is not in wav.scp.")
            utterance = self._recording(name, *recordings[recording])
            utterance.offset, utterance.origin = start, origin
            utterance.duration = None if end == -1 else round(end - start, 9)
            utterance.channel = int(channel[0]) if channel else None
            yield utterance

    def _recording(self, name: str, location: str, origin: str) -> Utterance:
        if not location.endswith("|"):
            return Utterance(id=name, audio=self._root() / location if location else None, text=None, origin=origin)
        if not self.allow_commands:
            raise DataError(
                f"{origin}: the entry is a shell command. If you trust this file, set corpus.allow_commands=true."
            )
        command = f"cd {shlex.quote(str(self._root()))} && {location.removesuffix('|').strip()}"
        return Utterance(id=name, audio=command, is_command=True, text=None, origin=origin)


def _entries(path: Path) -> Entries:
    entries: Entries = {}
    for number, key, rest in read_keyed_lines(path):
        if key in entries:
            raise DataError(f"{path}:{number}: the id {key} is a duplicate of {entries[key][1]}.")
        entries[key] = rest, f"{path}:{number}"
    return entries


def _matrix(path: str, offset: int, chosen: str, name: str) -> tuple[Matrix, tuple[slice, slice]]:
    cursor = Cursor(open_archive(path), offset)
    with reading(cursor, path, name):
        cursor.begin_object()
        matrix = read_matrix(cursor)
        if not matrix.shape[0]:
            raise Damaged("the matrix is empty")
        return matrix, parse_range(chosen, matrix.shape)

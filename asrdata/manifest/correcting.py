"""Applying `corpus.corrections`.

An excluded row is left out of the listing, as by `corpus.exclude`, so it need not be readable. New texts go into a copy
of the manifest that has the same rows, so a store of the uncorrected one still serves.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from asrdata.core.cache import Cache
from asrdata.core.fingerprints import fingerprint
from asrdata.core.tables import Ragged, Table
from asrdata.errors import DataError
from asrdata.formats.delimited import column_key
from asrdata.manifest.corpus import Utterance
from asrdata.manifest.corrections import AudioIdentity, Correction, CorrectionFile
from asrdata.manifest.fields import FIELDS
from asrdata.manifest.listing import Listing
from asrdata.manifest.manifest import Manifest
from asrdata.manifest.scan import listed_rows
from asrdata.manifest.words import WORDS
from asrdata.manifest.writing import write_manifest

CONFIRMED, CORRECTED = 1, 2  # in a manifest's `reviewed`


@dataclass
class Corrector:
    """`listings` gives all of the corpus's splits, as several may use one id for different audio."""

    file: CorrectionFile
    listings: Callable[[], list[Listing]]
    cache: Cache
    _listed: dict[tuple[str, str], dict[str, AudioIdentity]] = field(default_factory=dict)
    _applied: dict[int, tuple[str, AudioIdentity]] = field(default_factory=dict)  # by line: what it did, and to what

    def listing(self, listing: Listing) -> Listing:
        """Return it without the excluded rows."""
        names = (line.id for lines in self.file.by_id.values() for line in lines if line.exclude)
        ids = {listing.id_prefix + name.removeprefix(listing.id_prefix) for name in names}
        if ids and (rows := self._rows_of(listing)) is not None:
            lines = {name: self._line(listing.id_prefix, name, rows[name]) for name in sorted(ids & rows.keys())}
            ids = {name for name, line in lines.items() if line and line.exclude}
        return replace(listing, excluded_ids=frozenset({*listing.excluded_ids, *ids}))

    def manifest(self, listing: Listing, manifest: Manifest) -> Manifest:
        """Return the same rows with their corrected texts."""
        texts = {}
        for row in self.file.rows_in(manifest, listing.id_prefix):
            name, old = manifest.ids.text(row), manifest.texts.text(row) if manifest.has_text[row] else None
            if manifest.paths.text(row):
                audio = AudioIdentity.of_row(manifest, row)
            else:  # as in data=text
                audio = (self._rows_of(listing) or {}).get(name, AudioIdentity())
            line = self._line(listing.id_prefix, name, audio, old)
            if line and line.text is not None:
                if (slots := manifest.slots.text(row).split()) and len(slots) != len(line.text.split()):
                    raise DataError(
                        f"{self.file.path}:{line.line}: {name} has a slot label for each of its {len(slots)} words, so "
                        "a correction must keep their number. Exclude the row, or correct the corpus."
                    )
                texts[row] = line.text
        if not texts:
            return manifest
        key = ["corrected", manifest.table.folder, fingerprint(list(texts.items()))]
        return Manifest(Table(self.cache.folder("manifests", key, lambda to: _write(to, manifest, texts))))

    def utterance(self, listing: Listing, row: Utterance) -> Utterance:
        """For `task=check`, which reads rows that no manifest could hold."""
        if self.file.lines_for(row.id, listing.id_prefix):
            line = self._line(listing.id_prefix, row.id, AudioIdentity.of_utterance(row), row.text)
            if line and line.text is not None and line.text != row.text:
                return replace(row, text=line.text, labels=())
        return row

    def line_for_output(self, name: str, audio: AudioIdentity, text: str | None) -> Correction | None:
        """Return the line that counts for a row that a task has made, which may have the id of one of the corpus's."""
        if line := self._find("", name, audio, text):
            self._applied.setdefault(line.line, (_effect(line, text), audio))
        return line

    def summary(self) -> str:
        """Say what became of the lines, in the splits that are open."""
        counts = Counter(effect for effect, _ in self._applied.values())
        words = ", ".join(f"{counts[effect]:,} {effect}" for effect in ("corrected", "confirmed", "excluded"))
        return "; ".join(filter(None, [words, self.unmatched()]))

    def unmatched(self) -> str:
        lines = (line for lines in self.file.by_id.values() for line in lines if not line.is_undo)
        if rest := [line for line in lines if line.line not in self._applied]:
            return f"{len(rest):,} are for no row of these splits, such as {rest[0].id!r} in line {rest[0].line}"
        return ""

    def _line(self, prefix: str, name: str, audio: AudioIdentity, text: str | None = None) -> Correction | None:
        """Find the line for one of the corpus's rows, and raise if it has been applied to another."""
        if line := self._find(prefix, name, audio, text):
            _, other = self._applied.get(line.line, ("", audio))
            if not (line.is_undo or audio == AudioIdentity() or other.matches(audio)):
                raise DataError(
                    f"{self.file.path}:{line.line}: two rows have the id {line.id}: {other}, and {audio}. Make the "
                    "correction in task=review, which records the row."
                )
            self._applied[line.line] = _effect(line, text), audio
        return line

    def _find(self, prefix: str, name: str, audio: AudioIdentity, text: str | None) -> Correction | None:
        """Return the line that counts for a row, or raise if the id has come to mean other audio."""
        lines = self.file.lines_for(name, prefix)
        if line := next((line for line in lines if audio == AudioIdentity() or line.fits(audio)), None):
            return line
        for line in lines:
            assert line.audio
            if not (line.is_undo or line.is_baked_into(audio, text) or self._fits_another_split(line)):
                now = "another recording" if str(audio) == str(line.audio) else audio
                raise DataError(
                    f"{self.file.path}:{line.line} was made for other audio: {name} was {line.audio}, and is now "
                    f'{now}. Use the corpus that was reviewed, or review the rows with the status "other audio" again '
                    'in task=review. If the speech is the same, remove the lines\' key "audio".'
                )
        return None

    def _fits_another_split(self, line: Correction) -> bool:
        for listing in self.listings():
            name = listing.id_prefix + line.id.removeprefix(listing.id_prefix)
            if (audio := (self._rows_of(listing) or {}).get(name)) and line.fits(audio):
                return True
        return False

    def _rows_of(self, listing: Listing) -> dict[str, AudioIdentity] | None:
        """Identify the rows that the file names. None where the split cannot be listed, as with only its store."""
        key = listing.id_prefix, listing.split
        with suppress(DataError):
            if key not in self._listed:
                self._listed[key] = dict(self._identities(listing))
        return self._listed.get(key)

    def _identities(self, listing: Listing) -> Iterator[tuple[str, AudioIdentity]]:
        try:
            listed = listed_rows(listing, self.cache, text_only=False)
        except DataError:  # perhaps because of a row that is excluded
            rows = (row for row in listing.kept() if self.file.lines_for(row.id, listing.id_prefix))
            return ((row.id, AudioIdentity.of_utterance(row)) for row in rows)
        numbers = self.file.rows_in(listed, listing.id_prefix)
        return ((listed.ids.text(row), AudioIdentity.of_row(listed, row)) for row in numbers)


def _effect(line: Correction, text: str | None) -> str:
    if line.text is not None and line.text == text:
        return "confirmed"
    return "undone" if line.is_undo else "excluded" if line.exclude else "corrected"


def _write(folder: Path, manifest: Manifest, texts: Mapping[int, str]) -> None:
    """A new text loses the word times and the stored labels of the old one."""
    changed = {row for row, text in texts.items() if not manifest.has_text[row] or text != manifest.texts.text(row)}
    reviewed = np.zeros(len(manifest), np.int8)
    reviewed[list(texts)], reviewed[list(changed)] = CONFIRMED, CORRECTED

    def extras(row: int) -> dict[str, Any]:
        kept = {name: cell for name, cell in manifest.columns(row).items() if name != WORDS or row not in changed}
        return kept | {name: _false_like(kept[name]) for name in kept if column_key(name) == "model_labelled"}

    values: dict[str, Mapping[int, Any]] = {
        "texts": texts,
        "extras": {row: extras(row) for row in texts},
        "labels": dict.fromkeys(sorted(changed), ()),
    }
    columns = manifest.table.columns() | {name: _replaced(manifest, name, some) for name, some in values.items()}
    columns |= {"has_text": (has_text := manifest.has_text | (reviewed > 0)), "reviewed": reviewed}
    fault = manifest.meta["untranscribed"]
    if (has_text != manifest.has_text).any():
        lacking = np.flatnonzero(~has_text)
        fault = "".join(
            f"{len(lacking):,} row(s) have no transcript, such as {manifest.ids.text(row)}. Type them in task=review, "
            "or use corpus.exclude."
            for row in lacking[:1]
        )
    write_manifest(folder, [columns], lambda: manifest.table.meta | {"untranscribed": fault})


def _false_like(flag: object) -> object:
    """A column keeps its type, which is text in a CSV file."""
    return json.dumps(False) if isinstance(flag, str) else type(flag)() if isinstance(flag, int | float) else False


def _replaced(manifest: Manifest, name: str, values: Mapping[int, Any]) -> Ragged:
    """Return a column with other values in some rows, which ascend. The others are copied in runs."""
    old, new = getattr(manifest, name), FIELDS[name].column(list(values.values()))
    assert isinstance(new, Ragged)
    pieces, lengths, start = [], old.lengths(), 0
    for number, row in enumerate(values):
        pieces += [old.values[start : old.offsets[row]], new[number]]
        lengths[row], start = len(new[number]), old.offsets[row + 1]
    return Ragged(np.concatenate([*pieces, old.values[start:]]), np.append(0, lengths.cumsum()))

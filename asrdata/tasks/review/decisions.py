"""What has been decided about each row. The file is the only record, whoever writes to it."""

from pathlib import Path
from typing import TypedDict

import numpy as np

from asrdata.core.disk import locked
from asrdata.errors import DataError
from asrdata.manifest.corrections import AudioIdentity, CorrectionFile
from asrdata.tasks.review.index import RowIndex

STATUSES = ("open", "confirmed", "corrected", "excluded", "other audio")


class Decision(TypedDict):
    text: str | None
    exclude: bool


class Conflict(Exception):
    """The row is no longer as the page last saw it."""


class Decisions:
    """`statuses` has an index into `STATUSES` for each position, and `texts` the corrected ones' new texts."""

    def __init__(self, path: Path, index: RowIndex) -> None:
        self.path, self._index, self._stamp = path, index, tuple[int, ...]()
        self.refresh()

    def refresh(self) -> None:
        """Read the file if another server or an editor has changed it."""
        if (stamp := self._current_stamp()) != self._stamp:
            self._file = CorrectionFile(self.path)
            self.statuses, self.texts = np.zeros(len(self._index), np.int8), dict[int, str]()
            marks, rows = np.zeros(len(self._index.rows), bool), self._index.rows
            for split, span in zip(rows.splits, rows.spans, strict=True):
                marks[span.start : span.stop][self._file.rows_in(split.manifest, split.listing.id_prefix)] = True
            for position in self._index.positions(marks).tolist():
                self._update(position)
            self._stamp = stamp

    def counts(self) -> dict[str, int]:
        return dict(zip(STATUSES, np.bincount(self.statuses, minlength=len(STATUSES)).tolist(), strict=True))

    def of(self, position: int) -> Decision:
        status, (split, row) = STATUSES[self.statuses[position]], self._index.locate(position)
        text = split.manifest.texts.text(row) if status == "confirmed" else self.texts.get(position)
        return {"text": text, "exclude": status == "excluded"}

    def save(self, position: int, decision: Decision, seen: Decision) -> None:
        """Return once the decision is on the disk. `seen` is the one that it is meant to replace."""
        split, row = self._index.locate(position)
        if (text := decision["text"]) is not None and text != split.manifest.texts.text(row):
            text = " ".join(text.splitlines()).strip()
        try:
            with locked(self.path.with_name(f".{self.path.name}.lock"), "saving a correction"):
                self.refresh()
                if self.of(position) not in (seen, decision):
                    raise Conflict
                self._file.append(split.id(row), text, decision["exclude"], AudioIdentity.of_row(split.manifest, row))
                self._stamp = self._current_stamp()
        except OSError as error:
            raise DataError(f"Cannot write {self.path}: {error.strerror or error}.") from None
        for twin in np.flatnonzero(self._index.having("id", split.id(row))).tolist():
            self._update(twin)

    def _update(self, position: int) -> None:
        split, row = self._index.locate(position)
        manifest, lines = split.manifest, self._file.lines_for(split.id(row), split.listing.id_prefix)
        audio = AudioIdentity.of_row(manifest, row)
        line = next((line for line in lines if line.fits(audio)), None)
        self.texts.pop(position, None)
        if line is None:
            text = manifest.texts.text(row)
            status = "open" if all(one.is_undo or one.is_baked_into(audio, text) for one in lines) else "other audio"
        elif line.text is None:
            status = "excluded" if line.exclude else "open"
        elif manifest.has_text[row] and line.text == manifest.texts.text(row):
            status = "confirmed"
        else:
            status, self.texts[position] = "corrected", line.text
        self.statuses[position] = STATUSES.index(status)

    def _current_stamp(self) -> tuple[int, ...]:
        try:
            status = self.path.stat()
        except OSError as error:
            raise DataError(f"Cannot read {self.path}: {error.strerror}.") from None
        return status.st_ino, status.st_size, status.st_mtime_ns

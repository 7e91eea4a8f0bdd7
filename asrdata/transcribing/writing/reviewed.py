"""`corpus.corrections`, applied to the rows that a task makes on their way into subtitles."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from asrdata.errors import DataError
from asrdata.formats.lines import read_json_lines
from asrdata.formats.segments import Segment
from asrdata.io import split_span
from asrdata.manifest.corpus import Utterance
from asrdata.manifest.correcting import Corrector
from asrdata.manifest.corrections import AudioIdentity, Correction

log = logging.getLogger(__name__)

_Row = Mapping[str, Any]


class ReviewedOutput:
    """Make it before the manifest at `path` is replaced: a typed line was meant for the row that is there now.

    A line for other audio stops the job only in `finish`, so that the new rows are there to be reviewed.
    """

    def __init__(self, corrector: Corrector | None, path: Path) -> None:
        self._corrector, self._fault = corrector, ""
        self._earlier: dict[str, AudioIdentity] = {}
        if corrector and path.is_file():
            for _, row in read_json_lines(path):
                if isinstance(row, dict) and (name := str(row.get("id"))) in corrector.file.by_id:
                    self._earlier[name] = _identity(row)

    def apply(self, rows: Sequence[_Row], segments: Sequence[Segment]) -> list[Segment]:
        """Return the rows' segments with their new texts, and without the excluded ones."""
        kept = []
        for row, segment in zip(rows, segments, strict=True):
            try:
                line = self._line(row)
            except DataError as error:
                line, self._fault = None, self._fault or str(error)
            if not (line and line.exclude):
                kept.append(replace(segment, text=line.text) if line and line.text is not None else segment)
        return kept

    def finish(self) -> None:
        if self._fault:
            raise DataError(self._fault)
        if self._corrector:
            log.info("Corrections: %s.", self._corrector.summary())

    def _line(self, row: _Row) -> Correction | None:
        if not self._corrector or (name := str(row["id"])) not in self._corrector.file.by_id:
            return None
        line = self._corrector.line_for_output(name, audio := _identity(row), row.get("text"))
        if line and not (line.audio or line.is_undo or self._earlier.get(name, audio).matches(audio)):
            raise DataError(
                f"{self._corrector.file.path}:{line.line} was typed for other audio: {name} was {self._earlier[name]}, "
                f"and is now {audio}. Correct the line's id, or remove the line, before you use the file again."
            )
        return line


def _identity(row: _Row) -> AudioIdentity:
    """The user may have edited the row."""
    path, span = split_span(str(row.get("audio_filepath") or ""))
    numbers = {key: row[key] for key in ("offset", "duration", "channel") if isinstance(row.get(key), int | float)}
    return AudioIdentity.of_utterance(Utterance(id="", audio=path, text=None, span=span, **numbers))

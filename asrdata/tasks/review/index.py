"""The rows under review as cached columns of numbers, which sort, filter and search without an object per row."""

import json
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from asrdata.core.cache import Cache
from asrdata.core.parallel import chunks, progress
from asrdata.core.tables import Ragged, Table, TableWriter
from asrdata.errors import DataError
from asrdata.loading.rows import Rows
from asrdata.pipelines.speech.rows import SpeechSplit
from asrdata.tasks.review.scores import scored_rows

_LAYOUT = 2
_MAX_COLUMNS = 60
_SEARCHED_ROWS = 4096  # at a time, so that the masks stay in the processor's cache
_FIELDS = {"id": "ids", "text": "texts", "speaker": "speakers", "language": "languages"}
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_RESERVED = {*_FIELDS, "duration", "rate", "status"}


class RowIndex:
    """A position numbers the rows under review: all of the splits', or those in the file `scores`.

    A column of text is kept as its distinct values, folded and sorted, and for each position which of those it has.
    """

    def __init__(self, rows: Rows[SpeechSplit], scores: str | None, cache: Cache) -> None:
        if scores and not Path(scores).is_file():
            raise DataError(f"task.scores: {scores} is not a file.")
        splits = [[split.name, split.manifest.table.folder] for split in rows.splits]
        key = [_LAYOUT, splits, scores and cache.contents_digest([scores])]
        self.rows, self.table = rows, Table(cache.folder("review", key, lambda folder: _write(folder, rows, scores)))
        self.row_numbers = self.table.array("rows")
        names = {name: str(number) for number, name in enumerate(self.table.meta["columns"])}
        self.keys = {name: self.table.array(file) for name, file in names.items()}  # by which each column sorts
        self.values = {
            name: self.table.ragged(f"{f}-values") for name, f in names.items() if f"{f}-values" in self.table
        }

    def __len__(self) -> int:
        return len(self.row_numbers)

    def locate(self, position: int) -> tuple[SpeechSplit, int]:
        return self.rows.locate(self.row_numbers.item(position))

    def positions(self, marks: np.ndarray) -> np.ndarray:
        """From a mark on each of the splits' rows to the marked positions."""
        return np.flatnonzero(marks[self.row_numbers])

    def record(self, position: int) -> dict[str, Any]:
        """Return all that is known of a row, as the corpus has it."""
        (split, row), scores = self.locate(position), self.table.ragged("scores").text(position)
        own = {name: split.manifest.value(field, row) for name, field in _FIELDS.items()}
        own["text"] = split.manifest.texts.text(row) if split.manifest.has_text[row] else None
        numbers = {name: self.keys[name].item(position) for name in ("duration", "rate") if name in self.keys}
        return {"split": split.name} | split.manifest.columns(row) | json.loads(scores or "{}") | own | numbers

    def having(self, name: str, value: str) -> np.ndarray:
        """Mark the positions with this value in a column of text."""
        values, wanted = self.values[name], folded(value)
        at = bisect_left(range(len(values)), wanted, key=values.text)
        return self.keys[name] == (at if at < len(values) and values.text(at) == wanted else -1)

    def search(self, text: str) -> np.ndarray:
        """Mark the positions that have the text in any column, in either case."""
        marks = np.zeros(len(self), bool)
        for name, values in self.values.items():
            marks |= containing(values, folded(text))[self.keys[name]]
        return marks


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())


def containing(column: Ragged, text: str) -> np.ndarray:
    """Mark the rows that contain the text, which is not empty.

    >>> containing(Ragged.from_strings(["ab", "", "cab", "a", "b"]), "ab").tolist()
    [True, False, True, False, False]
    """
    wanted, marks = text.encode(errors="surrogateescape"), np.zeros(len(column), bool)
    for first in range(0, len(column), _SEARCHED_ROWS):
        offsets = column.offsets[first : first + _SEARCHED_ROWS + 1]
        block, offsets = column.values[offsets[0] : offsets[-1]], offsets - offsets[0]
        count = max(len(block) - len(wanted) + 1, 0)
        # The first and the last byte, as in most scripts the first says little.
        starts = np.flatnonzero((block[:count] == wanted[0]) & (block[len(wanted) - 1 :][:count] == wanted[-1]))
        for step, byte in enumerate(wanted[1:-1], 1):
            if len(starts):
                starts = starts[block[starts + step] == byte]
        ends = starts.searchsorted(offsets[1:] - len(wanted), "right")
        marks[first : first + _SEARCHED_ROWS] = ends > starts.searchsorted(offsets[:-1])
    return marks


def _write(folder: Path, rows: Rows[SpeechSplit], path: str | None) -> None:
    scores = scored_rows(path, rows) if path else {}
    chosen, names = np.fromiter(scores, np.int64) if scores else np.arange(len(rows)), list[str]()
    lines = Ragged.from_strings([json.dumps(record) for record in scores.values()])
    with TableWriter(folder) as writer:
        writer.append({"rows": chosen, "scores": lines})
        for name, cells in _columns(rows, chosen, scores):
            if encoded := _encoded(cells, is_text=name in (*_FIELDS, "split", "hypothesis", "reference")):
                writer.append({f"{len(names)}{suffix}": column for suffix, column in encoded.items()})
                names.append(name)
        writer.rows = len(chosen)
        writer.finish(columns=names)


def _columns(
    rows: Rows[SpeechSplit], chosen: np.ndarray, scores: dict[int, dict[str, Any]]
) -> Iterator[tuple[str, Sequence[Any] | np.ndarray]]:
    """Yield the columns in the order of the page's table."""
    manifests = [split.manifest for split in rows.splits]

    def cells(field: str) -> Iterable[str]:
        if not scores:
            return chain.from_iterable(getattr(manifest, field).texts() for manifest in manifests)
        return (getattr(split.manifest, field).text(row) for split, row in map(rows.locate, scores))

    yield "id", list(cells("ids"))
    yield "text", (texts := list(cells("texts")))
    characters = np.fromiter((len(text) - text.count(" ") for text in texts), float, len(texts))
    del texts

    extras: dict[str, list[Any]] = {}
    blocks = (json.loads(f"[{','.join(text or '{}' for text in some)}]") for some in chunks(cells("extras"), 256))
    records = zip(chain.from_iterable(blocks), scores.values() if scores else [{}] * len(chosen), strict=True)
    for position, (own, more) in enumerate(progress(records, "Indexing", total=len(chosen), delay=1)):
        for name, cell in (own | more).items():
            if name not in extras and name not in _RESERVED and len(extras) < _MAX_COLUMNS:
                extras[name] = [None] * len(chosen)
            if name in extras and not isinstance(cell, list | dict):
                extras[name][position] = cell
    if "hypothesis" in extras:  # then it is the text again
        extras.pop("reference", None)
    if "split" not in extras:
        extras["split"] = np.repeat(np.array([s.name for s in rows.splits], object), list(map(len, manifests)))[chosen]
    durations = np.concatenate([manifest.durations for manifest in manifests])[chosen]
    yield from extras.items()
    yield "duration", durations
    yield "rate", np.where(characters > 0, characters, np.nan) / np.where(durations > 0, durations, np.nan)
    for name in ("speaker", "language"):
        if any(manifest.has(_FIELDS[name]) for manifest in manifests):
            yield name, list(cells(_FIELDS[name]))


def _encoded(cells: Sequence[Any] | np.ndarray, is_text: bool) -> dict[str, np.ndarray | Ragged]:
    """Return a column's arrays, or none if it is empty. A CSV file's numbers are text, and still count as numbers."""
    if not is_text and not any(isinstance(cell, bool) for cell in cells[:1000]):
        try:
            numbers = np.array(cells if isinstance(cells, np.ndarray) else _with_points(cells), float)
            return {"": np.where(np.abs(numbers) < 1e300, numbers, np.nan)} if np.isfinite(numbers).any() else {}
        except (ValueError, OverflowError):
            pass
    texts = ["" if cell is None else folded(str(cell)) for cell in cells]
    if not any(texts):
        return {}
    codes = {value: code for code, value in enumerate(sorted(set(texts)))}
    return {"": np.fromiter(map(codes.__getitem__, texts), np.int32), "-values": Ragged.from_strings(list(codes))}


def _with_points(cells: Sequence[Any]) -> list[Any]:
    """A comma is a decimal comma, unless each one could mark thousands."""
    if not all(_THOUSANDS.fullmatch(cell) for cell in cells if isinstance(cell, str) and "," in cell):
        cells = [cell.replace(",", ".") if isinstance(cell, str) else cell for cell in cells]
    return [None if cell == "" else cell for cell in cells]

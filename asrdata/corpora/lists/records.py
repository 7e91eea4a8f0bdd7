"""From one record of a list, a table or a shard to an utterance."""

import math
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from functools import cache, lru_cache, partial
from itertools import islice, repeat
from operator import itemgetter
from typing import Any

from asrdata.audio import probe
from asrdata.corpora.lists.columns import NO_COLUMN, ColumnOptions, Layout
from asrdata.corpora.lists.nested import inner_fields
from asrdata.corpora.lists.times import Header, RowTimes, parse_time, plain_seconds
from asrdata.errors import DataError, ItemError, suggest
from asrdata.formats.delimited import column_key
from asrdata.manifest.blocks import Block
from asrdata.manifest.corpus import Utterance
from asrdata.manifest.words import WORDS, is_word_list, literal

Record = Mapping[str, Any]
_CHANNELS = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1, "": None, "-1": None, "average": None}
_SPREADSHEET_ERRORS = ("#NAME?", "#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#ERROR!")
_MAX_CHANNEL = 1023
_ROWS_SEARCHED = 10_000  # for an id that recurs


class RecordReader:
    """Reads the records of one list. No column is lost: each is a field of the utterance or in its `columns`.

    `records` gives the same records again. It is called at most once, if a row's times are whole numbers, to see
    whether another's have a fraction. `extras` are columns that are no fields, whatever their names.

        reader = RecordReader(ColumnOptions(time_unit="ms"))
        reader.utterance({"text": "yes", "start": 500, "end": 900}, "a.tar (x.json)", audio="x.wav", name="x")
    """

    def __init__(
        self, options: ColumnOptions, records: Callable[[], Iterable[Record]] = tuple, extras: Sequence[str] = ()
    ) -> None:
        self._options, self._extras = options, extras
        self._layouts: dict[tuple[str, ...], Layout] = {}
        self._without = cache(lambda keys, key: options.layout(keys, [*extras, key]))
        self._dotted = {column_key(name) for name in options.chosen().values() if "." in name}
        self._has_fractions = cache(lambda: any(map(self._has_fraction, records())))
        self._header = lru_cache(4096)(
            lambda audio, span: probe(Utterance(id="", audio=audio, text=None, span=span).clip())
        )

    def layout(self, record: Record) -> Layout:
        """`words` is the transcript only where it is text, and not a list or a count beside the transcript."""
        if (keys := tuple(record)) not in self._layouts:
            self._layouts[keys] = self._options.layout(keys, self._extras)
        layout = self._layouts[keys]
        if (key := layout.fields.get("text", "")).strip().lower() != WORDS or self._options.text_column:
            return layout
        cell, other = record[key], self._without(keys, key)
        is_text = (isinstance(cell, str) and cell.strip()) or "text" not in other.fields
        return layout if is_text and not is_word_list(cell) else other

    def lifted(self, record: Record) -> Record:
        """Add the inner fields that the user named as columns."""
        if not self._dotted:
            return record
        return {**{name: cell for name, cell in inner_fields(record) if column_key(name) in self._dotted}, **record}

    def utterance(
        self,
        record: Record,
        origin: str,
        *,
        audio: str,
        name: str,
        header: Header | None = None,
        span: tuple[int, int] | None = None,
    ) -> Utterance:
        """Return the record's utterance, with what is wrong with it in `fault`. Its audio column is not read.

        `name` is the id of a record that has none. `header` stands in for the header of the file `audio`, which
        only times in samples, and times that may not be this file's, need.
        """
        layout = self.layout(record := self.lifted(record))
        row = {field: value for field, key in layout.fields.items() if (value := record[key]) is not None}
        columns = {key.strip(): _plain(record[key]) for key in layout.extras}
        if isinstance(columns.get(WORDS), str):
            columns[WORDS] = literal(columns[WORDS])
        utterance = Utterance(
            id=_label(row.get("id", "")),
            audio=audio,
            span=span,
            text=None,
            speaker=unicodedata.normalize("NFC", _label(row.get("speaker", ""))),
            language=_label(row.get("language", "")),
            columns=columns,
            origin=origin,
        )
        if not utterance.language:  # lists that were joined may have it under two names
            others = (record[key] for key in layout.spare_languages)
            utterance.language = next(filter(None, map(_label, others)), "")
        try:
            utterance.text = _text(row.get("text"), layout, origin)
            if (utterance.text or "").strip() in _SPREADSHEET_ERRORS:
                raise ItemError(
                    f"{origin}: the transcript is a spreadsheet's error, {utterance.text}.", "unreadable_row"
                )
            if "channel" in row:
                columns |= self._set_channel(utterance, row["channel"], layout)
            times = RowTimes(
                self._options, layout, row, origin, header or partial(self._header, audio, span), self._has_fractions
            )
            columns |= _set_times(utterance, times)
        except ItemError as fault:
            utterance.fault = fault
        if not utterance.id:
            utterance.id, utterance.id_is_file_name = _named(name, utterance.offset, utterance.channel), True
        return utterance

    def block(self, columns: Mapping[str, list[Any]], names: Sequence[str]) -> tuple[Block, set[int]]:
        """Do as `utterance` does, a column at a time, and leave the audio and the origins to the caller.

        Also return the rows that are too unusual for that, which the caller must replace with their `utterance`.
        """
        layout = self.layout({key: cells[0] for key, cells in columns.items()})
        if not self._is_simple(layout, tuple(columns)):
            return Block({"id": list(names)}), set(range(len(names)))
        cells, unusual = {field: columns[key] for field, key in layout.fields.items()}, set()
        values: dict[str, list[Any]] = {}
        for field in cells.keys() & {"id", "speaker", "language"}:
            values[field] = [cell.strip() if type(cell) is str else _label(cell) for cell in cells[field]]
        if "speaker" in values:
            values["speaker"] = [unicodedata.normalize("NFC", speaker) for speaker in values["speaker"]]
        if "text" in cells:
            values["text"] = list(cells["text"])
            unusual |= {row for row, cell in enumerate(cells["text"]) if type(cell) is not str or "#" in cell}
        for field in cells.keys() & {"offset", "duration"} if self._options.use_durations or "offset" in cells else ():
            values[field] = list(map(plain_seconds, cells[field]))
            least = 0 if field == "offset" else math.ulp(0)
            unusual |= {row for row, seconds in enumerate(values[field]) if seconds < least}
        if layout.extras:
            extras = {key.strip(): list(map(_plain, columns[key])) for key in layout.extras}
            values["columns"] = list(map(dict, map(zip, repeat(list(extras)), zip(*extras.values(), strict=True))))
            unusual |= {row for row, cell in enumerate(extras.get(WORDS, ())) if isinstance(cell, str)}
        if not all(ids := values.setdefault("id", [""] * len(names))):
            names = list(map(_named, names, values["offset"])) if "offset" in values else names
            values["id_is_file_name"] = [not one for one in ids]
            values["id"] = [one or name for one, name in zip(ids, names, strict=True)]
        return Block(values), unusual

    def _is_simple(self, layout: Layout, keys: tuple[str, ...]) -> bool:
        """Whether the rows are whole files, or have NeMo's `offset`, with times in seconds."""
        fields, units = layout.fields, {self._options.time_unit, *layout.units.values()}
        return (
            not (self._dotted or layout.spare_languages or fields.keys() & {"end", "channel"})
            and ("offset" not in fields or (column_key(fields["offset"]) == "offset" and "duration" in fields))
            and units <= {None, "seconds"}
            and self._layouts[keys].fields.get("text", "").strip().lower() != WORDS
        )

    def check_chosen(self, source: str) -> None:
        """After the last record, refuse a column that the user named and that none had.

        One list of several may lack ids, speakers or durations, so those are refused only if they look mistyped.
        """
        layouts, known = self._layouts.values(), {column for columns in self._layouts for column in columns}
        for field, name in self._options.chosen().items():
            is_found = not layouts or any(field in layout.fields for layout in layouts)
            is_mistyped = bool(get_close_matches(column_key(name), list(map(column_key, known)), cutoff=0.8))
            if not is_found and (is_mistyped or field not in ("id", "speaker", "duration")):
                raise DataError(f"{source} has no column {name!r} for corpus.{field}_column.{suggest(name, known)}")

    def _set_channel(self, utterance: Utterance, cell: object, layout: Layout) -> dict[str, Any]:
        """Return the column as an extra one if it holds something else, such as a broadcaster's name."""
        written = _label(cell[0] if isinstance(cell, list) and len(cell) == 1 else cell).lower().removesuffix(".0")
        if written in _CHANNELS:
            utterance.channel = _CHANNELS[written]
        elif written.isdecimal() and len(written) < 5 and int(written) <= _MAX_CHANNEL:
            utterance.channel = int(written)
        elif self._options.channel_column or isinstance(cell, list):
            raise ItemError(
                f"{utterance.origin}: the channel {written[:40]!r} is not one number from 0, A, B, left or right. "
                f"To mix all channels, set corpus.channel_column={NO_COLUMN}.",
                "unreadable_row",
            )
        else:
            return {layout.fields["channel"].strip(): cell}
        return {}

    def _has_fraction(self, record: Record) -> bool:
        fields = self.layout(record := self.lifted(record)).fields
        times = (parse_time(record[fields[field]]) for field in ("offset", "end") if field in fields)
        return any(time and not time.is_whole for time in times)


def by_column(records: Sequence[Record]) -> tuple[dict[str, list[Any]], set[int]]:
    """Return the first record's columns, and the rows that have other keys. Those repeat the first's cells."""
    keys = tuple(first := records[0])
    if others := {row for row, own in enumerate(map(tuple, records)) if own != keys}:
        records = [first if row in others else record for row, record in enumerate(records)]
    return {key: list(map(itemgetter(key), records)) for key in keys}, others


def grouping_ids(options: ColumnOptions, rows: Iterable[tuple[Record, object]]) -> list[str]:
    """Return the column `id` if it names what several utterances share, as it names the sentence in FLEURS.

    Each record comes with what tells its audio in a shard from the others, or with None. Rows of a list that share
    only their id are a mistake that its author can correct, so they stay duplicates.
    """
    reader, first = RecordReader(options), dict[str, dict[str, Any]]()
    with suppress(DataError):  # it is raised again when the rows are read
        for record, recording in islice(rows, 0 if options.id_column else _ROWS_SEARCHED):
            fields = reader.layout(record).fields
            if column_key(fields.get("id", "")) != "id":
                break
            row = {field: record[key] for field, key in fields.items()} | {"recording": recording}
            other = first.setdefault(name, row) if (name := _label(row["id"])) else row
            same = {field for field, cell in row.items() if cell == other.get(field)}
            differs = not same.issuperset(row.keys() & {"recording", "audio", "offset", "end", "channel"})
            if differs and (recording is not None or "audio" in same or ("text" in same and row["text"])):
                return [fields["id"]]
    return []


def _set_times(utterance: Utterance, times: RowTimes) -> dict[str, Any]:
    """Return the start and the end as extra columns if the file has been cut to them already."""
    offset, duration = times.seconds()
    if offset and duration and times.is_cut_already(offset, duration):
        return {times.layout.fields[field]: times.row[field] for field in ("offset", "end") if field in times.row}
    utterance.offset, utterance.duration = offset, duration
    return {}


def _named(name: str, offset: float | None, channel: int | None = None) -> str:
    return name + (f"@{offset:.10g}" if offset else "") + (f"-ch{channel}" if channel else "")


def _text(cell: object, layout: Layout, origin: str) -> str | None:
    if (text := _plain(cell)) is None or isinstance(text, str):
        return text
    cause = f"{origin}: {layout.fields['text']!r} is not text, but {str(cell)[:40]}."
    raise ItemError(f"{cause} If another column holds the transcript, set corpus.text_column.", "missing_transcript")


def _label(cell: object) -> str:
    return "" if _plain(cell) is None else str(cell).strip()


def _plain(cell: Any) -> Any:
    """Data frames write NaN for an empty cell, and JSON has no such value."""
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell

"""The records of one list, whichever format it has."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from asrdata.core.parallel import chunks
from asrdata.corpora.lists.columns import NAMES, ColumnOptions
from asrdata.corpora.lists.nested import are_plain, audio_path, unnested
from asrdata.corpora.lists.records import Record
from asrdata.errors import DataError, import_extra
from asrdata.formats.delimited import MAX_LINES_ABOVE_HEADER, column_key, find_header, read_delimited
from asrdata.formats.json_records import first_lines, read_json_records
from asrdata.formats.lines import raw_lines, read_lines
from asrdata.io import is_file, joined, name_of, open_binary, parent_of
from asrdata.io.files import local_errors
from asrdata.io.unpacking import arrow_errors

_BLOCK_RECORDS = 500
Records = Iterator[tuple[str, Record | DataError]]  # each after its position in the file, such as `:12`
_FILE_NAME = re.compile(r"\b\w+_file_name\b")
_FLEURS = ("id", "file", "raw_transcription", "transcription", "characters", "num_samples", "gender")


class ListFile:
    """A file or a URL. `audio_root` is the folder that it names for its audio, as fairseq's lists do."""

    def __init__(self, path: str, options: ColumnOptions) -> None:
        self._path, self._options = path, options
        self._layout = cache(options.layout)
        self.audio_root = ""
        self._headerless: tuple[str, ...] | None = None
        self._is_parquet = name_of(path).lower().endswith(".parquet")
        if self._is_parquet:
            return
        first = "".join(first_lines(path)[:1])[:1000]
        is_named_json = name_of(path).lower().removesuffix(".gz").endswith((".json", ".jsonl"))
        self._is_json = is_named_json or "".join(first.split())[:2] in ("", "[", "[{") or first.startswith("{")
        if self._is_json:
            return
        required = {f"corpus.{field}_column": options.names(field) for field in ("audio", *options.chosen())}
        if not options.audio_column:
            required["corpus.audio_column"] += tuple(map(column_key, _FILE_NAME.findall(first)))
        try:
            self._header = find_header(path, required, options.names("text"))
        except DataError:
            self.audio_root = fairseq_root(path) or ""
            self._headerless = None if self.audio_root else fleurs_columns(path) or ljspeech_columns(path)
            if not self.audio_root and not self._has_all(self._headerless or ()):
                raise

    def records(self) -> Records:
        if self._is_parquet:
            return self._unnested(read_parquet(self._path))
        if self._is_json:
            return self._unnested(read_json_records(self._path, self._is_record))
        if self.audio_root:
            rows = read_fairseq(self._path, fairseq_labels(self._path))
        elif self._headerless:
            rows = read_headerless(self._path, self._headerless)
        else:
            fields = self._layout(tuple(self._header.names)).fields
            rows = read_delimited(self._path, self._header, fields["audio"], fields.get("text"))
        return ((f":{number}", record) for number, record in rows)

    def _has_all(self, columns: tuple[str, ...]) -> bool:
        return {"audio", *self._options.chosen()} <= self._layout(columns).fields.keys()

    def _unnested(self, records: Records) -> Records:
        def rows(record: Record | DataError) -> Sequence[Record | DataError]:
            if isinstance(record, DataError):
                return [record]
            return unnested(record, self._layout(tuple(record)), self._options)

        for some in chunks(records, _BLOCK_RECORDS):
            is_plain = are_plain([record for _, record in some])
            yield from some if is_plain else ((position, row) for position, record in some for row in rows(record))

    def _is_record(self, value: Record) -> bool:
        audio = value.get(key := self._layout(tuple(value)).fields.get("audio", ""))
        if isinstance(audio, str):
            return True
        if isinstance(audio, list):  # any other is a data frame's column
            return key.endswith("file_names")
        return isinstance(audio, dict) and audio_path(audio) is not None


def read_parquet(path: str) -> Records:
    """Read a table of paths, such as an AudioFolder's `metadata.parquet`."""
    parquet = import_extra("pyarrow.parquet", "shards")
    with local_errors(path), open_binary(path) as file, arrow_errors(path):
        table = parquet.ParquetFile(file)
        if any(re.search(r"binary|array: ", str(field.type)) for field in table.schema_arrow):
            raise DataError(f"{path} is not a list of files, but Parquet that holds its audio. Set corpus=parquet.")
        rows = (row for batch in table.iter_batches(1024, use_threads=False) for row in batch.to_pylist())
        yield from ((f"[{number}]", row) for number, row in enumerate(rows))


def fairseq_labels(path: str) -> str | None:
    """Return the file of transcripts beside a list, if it is fairseq's and has one."""
    stem, _, suffix = name_of(path).rpartition(".")
    if suffix.lower() != "tsv" or not fairseq_root(path):
        return None
    return next(filter(is_file, (joined(parent_of(path), stem + ending) for ending in (".wrd", ".ltr"))), None)


Numbered = Iterator[tuple[int, dict[str, Any] | DataError]]
_FAIRSEQ_ROW = re.compile(r"([^\t]+)\t(\d+)")


def fairseq_root(path: str | Path) -> str | None:
    """Return the folder on the first line of a fairseq list, whose other lines are `path<TAB>samples`."""
    lines = first_lines(path)
    return lines[0] if len(lines) == 2 and "\t" not in lines[0] and _FAIRSEQ_ROW.fullmatch(lines[1]) else None


def read_fairseq(path: str | Path, labels: str | Path | None) -> Numbered:
    """`labels` is the `.wrd` or `.ltr` file, which has a line for each row."""
    texts = raw_lines(labels) if labels else ()
    for row, text in zip_longest(islice(read_lines(path), 1, None), texts):
        if row is None and not text.strip():
            continue
        if row is None or (labels and text is None):
            raise DataError(f"{labels} has {'fewer' if row else 'more'} lines than {path} has rows. They must pair up.")
        number, line = row
        if labels and name_of(labels).endswith(".ltr"):
            text = "".join(text.split()).replace("|", " ")
        if cells := _FAIRSEQ_ROW.fullmatch(line):
            yield number, {"file": cells[1], "text": text and text.strip(), "num_samples": int(cells[2])}
        else:
            yield number, DataError(f"{path}:{number}: expected a path, a tab and a number of samples.")


def fleurs_columns(path: str | Path) -> tuple[str, ...] | None:
    is_fleurs = re.fullmatch(r"\d+\t[^\t]+\.wav(\t[^\t]*){3}\t\d+\t\w+", "".join(first_lines(path)[:1]))
    return _FLEURS if is_fleurs else None


def ljspeech_columns(path: str | Path) -> tuple[str, ...] | None:
    """Name the columns of `file|text`, `file|raw text|text`, or the first with a speaker's number added."""
    rows = [_cells(line) for _, line in islice(read_lines(path), MAX_LINES_ABOVE_HEADER)]
    width = len(rows[0]) if rows else 0
    rows = [row for row in rows if len(row) == width]
    if width < 2 or any(column_key(cell) in NAMES["text"] for cell in rows[0][1:]):  # a header after all
        return None
    if width == 2:
        return None if all(row[1].isdigit() for row in rows) else ("file", "text")
    if width != 3:
        return None
    if any(row[2] and SequenceMatcher(None, row[1][:200], row[2][:200]).ratio() > 0.6 for row in rows):
        return "file", "raw_text", "text"
    if all(row[1].isdigit() for row in rows):
        return "file", "speaker", "text"
    return ("file", "text", "speaker") if all(row[2].isdigit() for row in rows) else None


def read_headerless(path: str | Path, columns: tuple[str, ...]) -> Numbered:
    """Nothing is quoted in these lists, so every quotation mark is text."""
    for number, line in read_lines(path):
        if len(cells := line.split("\t") if columns == _FLEURS else _cells(line)) == len(columns):
            yield number, dict(zip(columns, cells, strict=True))
        elif any(cells):
            yield number, DataError(f"{path}:{number}: expected {'|'.join(columns)}, not {len(cells)} cell(s).")


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.rstrip("| ").split("|")]

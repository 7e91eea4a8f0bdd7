"""Hugging Face datasets: Parquet as on the Hub, and the Arrow files of `save_to_disk`."""

import io
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, BinaryIO, ClassVar, NamedTuple

from asrdata.corpora.lists.columns import ColumnOptions
from asrdata.corpora.shards.finding import find_shards
from asrdata.corpora.shards.index import Row, RowColumns, Run, measured, plain_runs
from asrdata.corpora.shards.sharded import Embedded
from asrdata.corpora.shards.table_columns import TableColumns
from asrdata.errors import DataError, import_extra
from asrdata.io import is_url, name_of
from asrdata.io.sample_arrays import SEPARATOR, table_column
from asrdata.io.unpacking import (
    ROW_ENTRY_BYTES,
    arrow_errors,
    arrow_stream,
    batch_recordings,
    binary_values,
    check_chunk_size,
    check_member_size,
    damaged,
    parquet_footer,
    recordings,
)

_layout = lru_cache(64)(ColumnOptions.layout)


class _Batch(NamedTuple):
    start: int  # in its file
    end: int
    body: Any
    batch: Any


@dataclass(frozen=True, kw_only=True)
class Parquet(Embedded):
    """Reads the audio column in place. A `ClassLabel` column gives its names, so it can be the transcript.

    Parquet(root="hf://datasets/openslr/librispeech_asr/clean").read("train.100")
    """

    index_kind: ClassVar[str] = "parquet"

    def shards(self, split: str) -> list[str]:
        return find_shards(self.root, split, (".parquet", ".arrow"))

    def index_settings(self) -> object:
        columns = [self.audio_column, self.duration_column, self.offset_column, self.end_column]
        return [*columns, self.time_unit, self.use_durations]

    def runs(self, file: BinaryIO, path: str) -> Iterator[Run]:
        with arrow_errors(path):
            yield from (self._stream if name_of(path).lower().endswith(".arrow") else self._row_groups)(file, path)

    def _row_groups(self, file: BinaryIO, path: str) -> Iterator[Run]:
        parquet = import_extra("pyarrow.parquet", "shards")
        footer = parquet_footer(file, file.seek(0, io.SEEK_END))
        reader = parquet.ParquetFile(file, metadata=footer, pre_buffer=is_url(path), page_checksum_verification=True)
        columns = TableColumns(self, reader.schema_arrow, path)
        leaves = [reader.schema.column(number).path + "." for number in range(reader.metadata.num_columns)]
        for number in range(reader.num_row_groups):
            group = reader.metadata.row_group(number)
            check_chunk_size(group.total_byte_size, path)
            rows = columns.rows(reader.read_row_group(number, columns.light, use_threads=False))
            if not columns.audio:
                yield Run("parquet", "", number, 0, 0, rows)
                continue
            prefix = columns.audio.partition(SEPARATOR)[0] + "."
            audio = group.column(next(index for index, leaf in enumerate(leaves) if leaf.startswith(prefix)))
            check_chunk_size(2 * audio.num_values, path)
            is_full = (counts := audio.statistics) and counts.has_null_count and not counts.null_count
            if is_full and not columns.holds_samples and not self._needs_headers(rows):
                rows = rows._replace(start=list(range(group.num_rows)))
                size = audio.total_uncompressed_size + ROW_ENTRY_BYTES * group.num_rows
            else:
                rows, size = self._numbered(rows, recordings(reader, number, columns.audio, path), path)
            yield Run("parquet", columns.audio, number, audio.total_compressed_size, size, rows)

    def _numbered(self, light: RowColumns, arrays: Iterable[Any], path: str) -> tuple[RowColumns, int]:
        """Number and measure the rows that have audio. Also return the chunk's size once unpacked."""
        rows, unpacked = light.each(), 0
        for index, (_, data) in enumerate(value for array in arrays for value in _values(array, path)):
            if data is not None:
                check_chunk_size(unpacked := unpacked + len(data), path)
                rows[index] = self._measured(rows[index]._replace(start=index), data)
        return RowColumns.of(rows), unpacked + ROW_ENTRY_BYTES * len(rows)

    def _stream(self, file: BinaryIO, path: str) -> Iterator[Run]:
        source, schema = arrow_stream(file, path)
        columns, batches = TableColumns(self, schema, path), _batches(source, schema, path)
        if not columns.holds_samples:
            yield from plain_runs(row for batch in batches for row in self._in_place(batch, columns, path))
            return
        for start, end, _, batch in batches:
            rows, size = self._numbered(columns.rows(batch), batch_recordings(batch, columns.audio, path), path)
            yield Run("arrow", columns.audio, start, end - start, size, rows)

    def _in_place(self, found: _Batch, columns: TableColumns, path: str) -> Iterator[Row]:
        """A stream's values lie in the file as they do in memory, so a row can be read by itself."""
        (_, end, body, batch), rows = found, columns.rows(found.batch).each()
        if not columns.audio:
            yield from rows
            return
        values = binary_values(array := table_column(batch, columns.audio))[0]
        if values.size and not 0 <= values.address - body.address < body.size:
            raise DataError(f"{path} is compressed, or not as save_to_disk writes. Save it as Parquet.")
        first = end - body.size + values.address - body.address
        for row, (start, data) in zip(rows, _values(array, path), strict=True):
            yield row if data is None else self._measured(row._replace(start=first + start, size=len(data)), data)

    def _needs_header(self, record: Mapping[str, Any]) -> bool:
        """Whether the record's columns leave the length of its audio open."""
        layout = _layout(self, tuple(record))
        is_plain = "offset" not in layout.fields and "end" not in layout.fields and self.use_durations
        in_samples = layout.units.get("duration", self.time_unit) == "samples"
        return not is_plain or in_samples or record.get(layout.fields.get("duration", "")) in (None, "")

    def _needs_headers(self, rows: RowColumns) -> bool:
        """The rows of a table have the same columns, so only an empty duration makes one differ from the others."""
        durations = rows.cells.get(_layout(self, tuple(rows.cells)).fields.get("duration", ""), [])
        return None in durations or "" in durations or self._needs_header(dict.fromkeys(rows.cells, 1))

    def _measured(self, row: Row, data: memoryview) -> Row:
        return measured(row, data) if self._needs_header(row.record) else row


def _batches(source: Any, schema: Any, path: str) -> Iterator[_Batch]:
    ipc = import_extra("pyarrow.ipc", "shards")
    size = source.size()
    while size - (start := source.tell()) > 8:  # the stream ends with 8 bytes of its own
        message = ipc.read_message(source)
        yield _Batch(start, source.tell(), message.body, ipc.read_record_batch(message, schema))
    if source.read(8) != b"\xff\xff\xff\xff\0\0\0\0":
        raise damaged(path, "the stream has no end")


def _values(array: Any, path: str) -> Iterator[tuple[int, memoryview | None]]:
    data, bounds = binary_values(array)
    view = memoryview(data).cast("B")
    for is_there, (start, stop) in zip(array.is_valid().to_pylist(), pairwise(bounds.tolist()), strict=True):
        check_member_size(stop - start, path)
        yield start, view[start:stop] if is_there else None

"""CSV and TSV as spreadsheets and corpus tools write them."""

import csv
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from asrdata.errors import DataError
from asrdata.formats.lines import raw_lines

MAX_LINES_ABOVE_HEADER = 50
_DELIMITERS = "\t,;|"
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')
_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{1,3}$", re.IGNORECASE)
_Rows = Iterator[tuple[int, list[str] | DataError]]


@dataclass(frozen=True)
class CsvHeader:
    line: int
    delimiter: str
    names: list[str]


def column_key(name: str) -> str:
    """`Audio File`, `audio-file` and `audio_file` are one name."""
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))


def find_header(path: str | Path, required: Mapping[str, Sequence[str]], preferred: Collection[str] = ()) -> CsvHeader:
    """Return the first line that, under some delimiter, has a name from each list in `required`.

    A line that also has a `preferred` name wins, and failing that the widest, so that a title is not taken for
    the header. The keys of `required` are the settings to suggest where there is no such line.
    """
    nearest: tuple[list[str], list[str]] = (list(required), [])
    found: list[CsvHeader] = []
    for number, line in enumerate(islice(raw_lines(path), MAX_LINES_ABOVE_HEADER), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:65536]], delimiter=delimiter, skipinitialspace=True), [])
            keys = set(map(column_key, cells))
            missing = [setting for setting, names in required.items() if keys.isdisjoint(names)]
            if not missing:
                found.append(CsvHeader(number, delimiter, cells))
                if not keys.isdisjoint(preferred):
                    return found[-1]
            elif len(missing) < len(nearest[0]) or (len(nearest[1]) < 2 and len(cells) > 1):
                nearest = missing, cells
    if found:
        return max(found, key=lambda header: len(header.names))
    wanted = " and none named ".join(" or ".join(required[setting][:4]) for setting in nearest[0])
    raise DataError(
        f"{path} has no column named {wanted}. The nearest to a header is {[c[:30] for c in nearest[1][:12]]}. "
        f"Add a header row, or set {' and '.join(nearest[0])}."
    )


def read_delimited(
    path: str | Path, header: CsvHeader, file_column: str, text_column: str | None
) -> Iterator[tuple[int, dict[str, str] | DataError]]:
    """Yield the line number of each row that is not empty, with its cells or with what is wrong with it.

    Cells lose the spaces round them, except in `text_column`. `file_column` holds a file's name in every row,
    which is how rows that two stray quotes have joined into one are noticed.
    """
    columns = header.names
    names = [name for name in map(column_key, columns) if name]
    for name in names:
        if names.count(name) > 1:
            raise DataError(f"{path}:{header.line}: two columns are named {name!r}. Rename one.")
    file_index, text_index = columns.index(file_column), columns.index(text_column or file_column)
    is_all_named = len(names) == len(columns)
    for number, cells in _rows(path, header, file_index):
        if isinstance(cells, DataError):
            yield number, cells
            continue
        if (
            is_all_named
            and len(cells) == len(columns)
            and _SUFFIX.match(cells[file_index], cells[file_index].rfind("."))
        ):
            row = dict(zip(columns, map(str.strip, cells), strict=True))  # the usual one, which names a file
            if text_column:
                row[text_column] = cells[text_index]
            if row[file_column] != file_column:
                yield number, row
                continue
        filled = [cell for cell in cells if cell.strip()]
        if not filled or (column_key(filled[0]) == names[0] and list(map(column_key, filled)) == names):
            continue  # an empty row, or the header of a second file joined on
        unnamed = (cell for name, cell in zip(columns, cells, strict=False) if not name.strip())
        # An unnamed first column is a data frame's index. Text in any other has spilled from its own.
        if any(cell.strip() for cell in (*cells[len(columns) :], *islice(unnamed, not columns[0].strip(), None))):
            remedy = f"Put quotes round any text that holds {header.delimiter!r}."
            yield number, DataError(f"{path}:{number}: the row has more cells than the header has names. {remedy}")
        else:
            pairs = zip(columns, cells, strict=False)
            yield number, {name: cell if name == text_column else cell.strip() for name, cell in pairs}


def _rows(path: str | Path, header: CsvHeader, file_index: int) -> _Rows:
    # Common Voice and LJSpeech do not quote, and their sentences may open a quotation that they never close.
    if header.delimiter in "\t|" and not _is_quoted(path, header, file_index):
        lines = enumerate(islice(raw_lines(path), header.line, None), header.line + 1)
        return ((number, list(map(_unquoted, line.rstrip("\n").split(header.delimiter)))) for number, line in lines)
    return _quoted_rows(path, header, file_index)


def _is_quoted(path: str | Path, header: CsvHeader, file_index: int) -> bool:
    """Whether all quotes pair up and, in a TSV, also guard a tab or a line break in a row of the header's width."""
    needs_quotes = header.delimiter != "\t"
    try:
        for _, cells in _quoted_rows(path, header, file_index):
            if isinstance(cells, DataError):
                return False
            if header.delimiter == "\t" and ("\t" in (joined := "".join(cells)) or "\n" in joined):
                if len(cells) != len(header.names):
                    return False
                needs_quotes = True
    except DataError:
        return False
    return needs_quotes


def _quoted_rows(path: str | Path, header: CsvHeader, file_index: int) -> _Rows:
    lines = islice(raw_lines(path), header.line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    number = header.line + 1
    try:
        for cells in reader:
            last = header.line + reader.line_num
            if last > number and _holds_several_rows(cells, header, file_index):
                cause = f"{path}:{number}: a quoted cell seems to swallow the rows below it, down to line {last}."
                yield number, DataError(f'{cause} Look for a stray ".')
            else:
                yield number, cells
            number = last + 1
    except csv.Error as error:
        if "field limit" in str(error):
            remedy = 'Look for a stray ".' if header.line + reader.line_num > number else "Shorten it, or use JSON."
            raise DataError(
                f"{path}:{number}: a cell is over {csv.field_size_limit():,} characters. {remedy}"
            ) from None
        raise DataError(
            f'{path}:{number}: the quotes do not pair up ({error}). Quote the whole cell and double any " in it.'
        ) from None


def _holds_several_rows(cells: list[str], header: CsvHeader, file_index: int) -> bool:
    """Whether two lines of a record each name a file or, where names have no suffix, are each as wide as a row."""
    file_cell = cells[file_index] if file_index < len(cells) else "\n"
    if "\n" in file_cell.strip(" "):
        return True
    lines = [[cell.strip(' "') for cell in line.split(header.delimiter)] for line in _lines(cells, header)]
    if not (suffix := _SUFFIX.search(file_cell.strip())):
        return sum(len(line) >= len(header.names) for line in lines) > 1

    def names_file(line: list[str]) -> bool:
        in_column = len(line) >= len(header.names) and _SUFFIX.search(line[file_index])
        return bool(in_column) or (len(line) > 1 and any(cell.endswith(suffix[0]) for cell in line))

    return sum(map(names_file, lines)) > 1


def _lines(cells: list[str], header: CsvHeader) -> list[str]:
    return header.delimiter.join(cells).split("\n")


def _unquoted(cell: str) -> str:
    quoted = _QUOTED_CELL.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell

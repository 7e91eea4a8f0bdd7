"""CSV and TSV as spreadsheets and corpus tools write them."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from asrdata.errors import DataError
from asrdata.formats.lines import raw_lines

_DELIMITERS = "\t,;|"
_MAX_LINES_ABOVE_HEADER = 50
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')


def column_key(name: str) -> str:
    """`Audio File`, `audio-file` and `audio_file` are one name."""
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))


def read_delimited(
    path: Path, required: Mapping[str, Sequence[str]]
) -> Iterator[tuple[int, dict[str, str] | DataError]]:
    """Yield the line number of each row that is not empty, with its cells or with what is wrong with it.

    The header is the first line that, under some delimiter, has a name from each list in `required`, whose
    keys are the settings to suggest otherwise. Lines above it, such as a title, are skipped.
    """
    header_line, delimiter, header = _find_header(path, required)
    names = [name for name in map(column_key, header) if name]
    for name in names:
        if names.count(name) > 1:
            raise DataError(f"{path}:{header_line}: two columns are named {name!r}. Rename one.")
    for number, cells in _rows(path, header_line, delimiter):
        filled = [column_key(cell) for cell in cells if cell.strip()]
        if not filled or filled == names:  # an empty row, or the header of a second file joined on
            continue
        unnamed = (cell for name, cell in zip(header, cells, strict=False) if not name.strip())
        # An unnamed first column is a data frame's index. Text in any other has spilled from its own.
        if any(cell.strip() for cell in (*cells[len(header) :], *islice(unnamed, not header[0].strip(), None))):
            remedy = f"Put quotes round any text that holds {delimiter!r}."
            yield number, DataError(f"{path}:{number}: the row has more cells than the header has names. {remedy}")
        else:
            yield number, dict(zip(header, cells, strict=False))


def _find_header(path: Path, required: Mapping[str, Sequence[str]]) -> tuple[int, str, list[str]]:
    best: tuple[list[str], list[str]] = (list(required), [])
    for number, line in enumerate(islice(raw_lines(path), _MAX_LINES_ABOVE_HEADER), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:65536]], delimiter=delimiter, skipinitialspace=True), [])
            keys = set(map(column_key, cells))
            missing = [setting for setting, names in required.items() if keys.isdisjoint(names)]
            if not missing:
                return number, delimiter, cells
            if len(missing) < len(best[0]) or (len(best[1]) < 2 and len(cells) > 1):
                best = missing, cells
    wanted = " and none named ".join(" or ".join(required[setting][:4]) for setting in best[0])
    raise DataError(
        f"{path} has no column named {wanted}. The nearest to a header is {[c[:30] for c in best[1][:12]]}. "
        f"Add a header row, or set {' and '.join(best[0])}."
    )


def _rows(path: Path, skip: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    lines = islice(raw_lines(path), skip, None)
    if delimiter == "\t":
        # Common Voice does not quote, and its sentences may open a quotation that they never close. So a
        # line is always one row, and only a cell that is quoted as a whole loses its quotes.
        for number, line in enumerate(lines, skip + 1):
            yield number, [_unquoted(cell) for cell in line.rstrip("\n").split("\t")]
        return
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = skip + 1
    try:
        for cells in reader:
            yield number, cells
            number = skip + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f'{path}:{number}: the quotes do not pair up ({error}). Quote the whole cell and double any " in it.'
        ) from None


def _unquoted(cell: str) -> str:
    quoted = _QUOTED_CELL.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell

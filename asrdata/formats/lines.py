"""The one place where users' text files become lines."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from asrdata.errors import DataError
from asrdata.io import is_url, name_of, open_binary

MAX_LINE_CHARACTERS = 1_000_000
_NOT_TEXT = {
    "PK\x03\x04": 'a spreadsheet such as .xlsx or .ods, or another zip archive. Save the sheet as "CSV UTF-8"',
    b"\xd0\xcf\x11\xe0".decode(errors="surrogateescape"): 'an Excel .xls file. Save the sheet as "CSV UTF-8"',
    "PAR1\x15": "Parquet. Set corpus=parquet",
}


def raw_lines(path: str | Path, limit: int = MAX_LINE_CHARACTERS, *, utf16: bool = False) -> Iterator[str]:
    """Yield every line of a UTF-8 file or URL, gzipped if it ends in `.gz`, with `\\n` for any line ending.

    `utf16` also accepts a file with UTF-16's byte order mark, as Praat writes by default.
    """
    try:
        with open_binary(path) as stored, _as_text(stored, name_of(path) if is_url(path) else str(path), utf16) as file:
            for number, line in enumerate(iter(partial(file.readline, limit + 1), ""), 1):
                if number == 1 and (kind := next(filter(line.startswith, _NOT_TEXT), None)):
                    raise DataError(f"{path} is not a text file, but {_NOT_TEXT[kind]}.")
                if len(line) > limit:
                    raise DataError(f"{path}:{number}: the line is over {limit:,} characters.")
                if "\0" in line or not (line.isascii() or _is_utf8(line)):
                    raise DataError(f"{path}:{number}: the line is not UTF-8 text. Save the file as UTF-8.")
                yield line
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise DataError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def read_lines(path: str | Path) -> Iterator[tuple[int, str]]:
    """Yield the number and the stripped text of each line that is not blank."""
    for number, line in enumerate(raw_lines(path), 1):
        if text := line.strip():
            yield number, text


def read_keyed_lines(path: str | Path) -> Iterator[tuple[int, str, str]]:
    """Yield the number, the first word and the rest of each line."""
    for number, line in read_lines(path):
        key, *rest = line.split(maxsplit=1)
        yield number, key, rest[0] if rest else ""


def read_json_lines(path: str | Path) -> Iterator[tuple[int, dict[str, Any] | DataError]]:
    """Yield each line's number with its object, or with what is wrong with it."""
    return json_lines(read_lines(path), path)


def json_lines(lines: Iterable[tuple[int, str]], path: str | Path) -> Iterator[tuple[int, dict[str, Any] | DataError]]:
    decode = json.JSONDecoder().raw_decode  # which takes half the time of `json.loads`
    for number, line in lines:
        try:
            record, end = decode(line)
        except (ValueError, RecursionError):
            record, end = None, 0
        is_sound = end == len(line) and isinstance(record, dict) and "\\ud" not in line and "\\uD" not in line
        yield number, record if is_sound else json_object(line, f"{path}:{number}")


def _as_text(stored: BinaryIO, name: str, utf16: bool) -> io.TextIOWrapper:
    plain: Any = gzip.open(stored) if name.lower().endswith(".gz") else stored  # noqa: SIM115
    if utf16 and plain.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return io.TextIOWrapper(plain, encoding="utf-16")
    return io.TextIOWrapper(plain, encoding="utf-8-sig", errors="surrogateescape")


def json_object(line: str, origin: str) -> dict[str, Any] | DataError:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "it is nested too deeply or holds too long a number")
        return DataError(f"{origin}: expected one JSON object per line ({cause}).")
    if not isinstance(record, dict):
        return DataError(f"{origin}: expected one JSON object per line, not {line[:40]!r}.")
    return (half_character(record, origin) or record) if "\\ud" in line.lower() else record


def half_character(record: object, origin: str) -> DataError | None:
    if _is_utf8(json.dumps(record, ensure_ascii=False)):
        return None
    return DataError(f"{origin}: an escape such as \\ud800 is only half of a character.")


def _is_utf8(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True

"""The one place where users' text files become lines."""

import gzip
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asrdata.errors import DataError

MAX_LINE_CHARACTERS = 1_000_000


def raw_lines(path: Path) -> Iterator[str]:
    """Yield every line of a UTF-8 file, gzipped if it ends in `.gz`, with `\\n` for any line ending."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise DataError(f"{path}:{number}: the line is over {MAX_LINE_CHARACTERS:,} characters.")
                if "\0" in line or not (line.isascii() or _is_utf8(line)):
                    raise DataError(f"{path}:{number}: the line is not UTF-8 text. Save the file as UTF-8.")
                yield line
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and the stripped text of each line that is not blank."""
    for number, line in enumerate(raw_lines(path), 1):
        if text := line.strip():
            yield number, text


def read_keyed_lines(path: Path) -> Iterator[tuple[int, str, str]]:
    """Yield the number, the first word and the rest of each line."""
    for number, line in read_lines(path):
        key, *rest = line.split(maxsplit=1)
        yield number, key, rest[0] if rest else ""


def read_json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any] | DataError]]:
    """Yield each line's number with its object, or with what is wrong with it."""
    return ((number, _json_object(line, f"{path}:{number}")) for number, line in read_lines(path))


def _json_object(line: str, origin: str) -> dict[str, Any] | DataError:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "it is nested too deeply or holds too long a number")
        return DataError(f"{origin}: expected one JSON object per line ({cause}).")
    if not isinstance(record, dict):
        return DataError(f"{origin}: expected one JSON object per line, not {line[:40]!r}.")
    if "\\ud" in line.lower() and not _is_utf8(json.dumps(record, ensure_ascii=False)):
        return DataError(f"{origin}: an escape such as \\ud800 is only half of a character.")
    return record


def _is_utf8(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True

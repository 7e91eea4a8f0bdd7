"""The tasks' text files, each of which appears whole or not at all."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from asrdata.disk import replacing
from asrdata.errors import DataError


def write_lines(path: Path, lines: Iterable[str]) -> None:
    try:
        with replacing(path) as file:
            file.writelines(f"{line}\n".encode(errors="backslashreplace") for line in lines)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror}.") from None


def write_json_lines(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    write_lines(path, (json.dumps(row, ensure_ascii=False) for row in rows))

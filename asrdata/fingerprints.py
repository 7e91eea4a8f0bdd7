"""Short hashes that name cached and stored data by what it was built from.

Stores and checkpoints keep these hashes, so the way they are computed is part of their formats.
"""

import dataclasses
import inspect
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from asrdata.errors import DataError


def fingerprint(*parts: object) -> str:
    """Hash arrays by their bytes and anything else by its JSON form."""
    digest = xxhash.xxh3_64()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype.str}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            digest.update(json.dumps(part, sort_keys=True, default=str).encode())
    return digest.hexdigest()


def file_digest(path: str | Path) -> str:
    digest = xxhash.xxh3_64()
    with Path(path).open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def folder_digest(folder: Path) -> str:
    return fingerprint({path.name: file_digest(path) for path in folder.glob("[!.]*")})


def file_stamp(path: str | Path) -> tuple[str, int, int, int]:
    """What changes when a file is rewritten, even by a tool that restores its modification time."""
    status = Path(path).stat()
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def stamps_digest(paths: Iterable[str | Path]) -> str:
    """Hash the stamps of files that must all exist."""
    try:
        return fingerprint([file_stamp(path) for path in paths])
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from None


def settings_of(part: object) -> dict[str, Any]:
    """Describe a part by its class name and its settings.

    A dataclass field left at its default is omitted, so that a release can add an option without
    changing the fingerprints that users have stored. Fields with `compare=False` do not count.
    """
    if dataclasses.is_dataclass(part):
        fields = [field for field in dataclasses.fields(part) if field.compare]
        values = {f.name: getattr(part, f.name) for f in fields if getattr(part, f.name) != f.default}
    else:
        values = {name: value for name, value in vars(part).items() if not name.startswith("_")}
    plain = {name: _plain(value) for name, value in values.items()}
    return {"kind": type(part).__name__} | {name: value for name, value in plain.items() if value is not ...}


def code_digest(part: object) -> str | None:
    """Hash the source of a user's own class, so that editing it outdates what it computed."""
    kind = type(part)
    if kind.__module__.partition(".")[0] == "asrdata":
        return None
    try:
        return fingerprint(inspect.getsource(kind))
    except (OSError, TypeError):
        return kind.__qualname__


def _plain(value: object) -> Any:
    """Return a JSON value in which 10 and 10.0 are the same, or `...` where there is none."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, list | tuple):
        items = [_plain(item) for item in value]
        return ... if ... in items else items
    return ...

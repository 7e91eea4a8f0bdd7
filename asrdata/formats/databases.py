"""Read-only access to LMDB databases that nothing is writing to.

py-lmdb refuses to open a database twice in one process, and counts a handle inherited through fork. So
handles live here, one per database and process, and no object that is pickled holds one.
"""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lmdb

from asrdata.errors import DataError


@dataclass
class _Handle:
    environment: lmdb.Environment
    process: int
    stamp: tuple


_handles: dict[tuple[int, int], _Handle] = {}
_lock = threading.RLock()


def read_value(folder: str | Path, key: bytes) -> bytes | None:
    return _read(folder, lambda transaction: transaction.get(key))


def read_keys(folder: str | Path) -> list[bytes]:
    return _read(folder, lambda transaction: list(transaction.cursor().iternext(values=False)))


def _read(folder: str | Path, reader: Callable[[lmdb.Transaction], Any]) -> Any:
    try:
        with _lock, _open(folder).begin() as transaction:
            return reader(transaction)
    except lmdb.Error as error:
        raise DataError(f"The database {folder} is damaged: {error}.") from None


def _open(folder: str | Path) -> lmdb.Environment:
    """Open without a lock file, so that nothing is written and the file system may be read-only."""
    try:
        status = os.stat(f"{folder}/data.mdb")  # noqa: PTH116 (once per record, so pathlib's cost shows)
    except OSError as error:
        raise DataError(f"Cannot open the database {folder}: {error.strerror}.") from None
    identity, stamp = (status.st_dev, status.st_ino), (status.st_size, status.st_mtime_ns)
    handle = _handles.get(identity)
    if handle is None or (handle.process, handle.stamp) != (os.getpid(), stamp):
        if handle is not None:
            _handles.pop(identity).environment.close()
        environment = lmdb.open(str(folder), readonly=True, lock=False, create=False)
        # Reading a page that a truncated file lacks would kill the process.
        if used_bytes(environment) > status.st_size:
            environment.close()
            raise DataError(f"The database {folder} is truncated.")
        handle = _handles[identity] = _Handle(environment, os.getpid(), stamp)
    return handle.environment


def used_bytes(environment: lmdb.Environment) -> int:
    return (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]


def close_databases() -> None:
    """Release this process's handles, before it writes to a database or removes one."""
    with _lock:
        while _handles:
            _handles.popitem()[1].environment.close()

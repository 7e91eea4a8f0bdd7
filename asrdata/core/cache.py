"""The cache folder: entries named by fingerprint, built once, published atomically, and pruned on request."""

import json
import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from asrdata.core.disk import full_disk, locked, publish, write_json
from asrdata.core.fingerprints import file_digest, fingerprint, stamps_digest
from asrdata.core.parallel import map_threads
from asrdata.errors import AsrDataError, DataError

log = logging.getLogger(__name__)

# Raise this when a release computes any entry differently. The cache holds nothing that cannot be rebuilt.
_CACHE_VERSION = 3
_USE_SECONDS = 3600  # an entry's time says to within this when it was last used
_DAY_SECONDS = 86_400
_ENTRY_NAME = re.compile(r"[0-9a-f]{16}(\.partial|\.json)?")
CHECKSUMS = ".checksums.json"
# A larger file, or one of more files, is read again only if its size or time has changed. Others are at every start.
_LARGE_BYTES, _MANY_FILES = 8 << 20, 200


class CacheEntry(NamedTuple):
    kind: str
    path: Path
    size: int
    idle_days: float


def _refuse(risk: str, problem: str) -> None:
    raise DataError(problem)


class Cache:
    """One job's view of the folder. Ranks and sweep jobs may share that: one builds an entry while the others wait.

    `require(risk, problem)` raises unless the user accepts an entry that cannot be shown to be current.
    """

    def __init__(self, root: str | Path | None = None, require: Callable[[str, str], None] = _refuse) -> None:
        default = os.environ.get("ASRDATA_CACHE_DIR") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "asrdata")
        self.root, self.require = Path(root or default).expanduser().absolute(), require

    def folder(self, kind: str, key: object, build: Callable[[Path], object]) -> Path:
        """Return the entry for `key`, calling `build(empty_folder)` if there is none yet or it is damaged."""
        entry = self.root / kind / fingerprint(_CACHE_VERSION, key)
        try:
            if not entry.is_dir() or _first_damaged(entry):
                entry.parent.mkdir(parents=True, exist_ok=True)
                with locked(entry.with_suffix(".lock"), f"building the same {kind} in the cache"):
                    self._build(entry, build)
        except OSError as error:
            path = Path(str(error.filename or entry))
            if not path.is_relative_to(self.root) and not self.root.is_relative_to(path):
                raise DataError(f"Cannot read {path}: {error.strerror}.") from None
            raise self._unwritable(kind, full_disk(error, entry) or error.strerror or str(error)) from None
        with suppress(OSError):
            if time.time() - entry.stat().st_mtime > _USE_SECONDS:
                os.utime(entry)
        return entry

    def has(self, kind: str, key: object) -> bool:
        """Whether the entry has been built, though it may be damaged."""
        return os.path.isdir(self.root / kind / fingerprint(_CACHE_VERSION, key))  # noqa: PTH112 (it never raises)

    def value(self, kind: str, key: object, compute: Callable[[], Any]) -> Any:
        """Return `compute()`, which must be a JSON value, computing it once per key."""
        entry = self.folder(kind, key, lambda folder: write_json(folder / "value.json", compute()))
        return json.loads((entry / "value.json").read_text(encoding="utf-8"))

    def contents_digest(self, paths: Sequence[str | Path]) -> str:
        """Hash the files' bytes, reading them only if one has been touched since the last call."""

        def digest() -> str:
            return fingerprint(list(map_threads(file_digest, paths, "Fingerprinting")))

        return self.value("digests", stamps_digest(paths), digest)

    def entries(self) -> Iterator[CacheEntry]:
        """`cache_dir` may be any folder of the user's, so only what asrdata has written counts. Stores do not."""
        for path in sorted(self.root.glob("*/*")):
            with suppress(FileNotFoundError):  # a job has just published or deleted it
                if _ENTRY_NAME.fullmatch(path.name) and _is_ours(path):
                    size = sum(file.lstat().st_size for file in (path, *path.rglob("*")) if not file.is_dir())
                    idle_days = max(time.time() - path.stat().st_mtime, 0) / _DAY_SECONDS
                    yield CacheEntry(path.parent.name, path, size, idle_days)

    def prune(self, days: float) -> list[CacheEntry]:
        """Delete the entries that no job has opened for `days`, and what killed builds left."""
        deleted = []
        for entry in (entry for entry in self.entries() if entry.idle_days >= days or entry.path.suffix == ".partial"):
            try:
                with suppress(Timeout, FileNotFoundError):  # it is being built
                    _delete(entry.path)
                    deleted.append(entry)
            except OSError as error:
                raise DataError(f"Cannot delete {entry.path}: {error.strerror}.") from None
        return deleted

    def _build(self, entry: Path, build: Callable[[Path], object]) -> None:
        partial = entry.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        if entry.is_dir():
            if not (name := _first_damaged(entry)):
                return
            log.warning("%s is damaged, and is built again.", entry / name)
            shutil.rmtree(entry.rename(partial))
        partial.mkdir()
        try:
            build(partial)
            _write_checksums(partial)
            publish(partial, entry)
        except Exception as error:
            # Asked before the files go, as that frees some space.
            if not isinstance(error, AsrDataError) and (cause := full_disk(error, partial)):
                raise self._unwritable(entry.parent.name, cause) from None
            raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _unwritable(self, kind: str, cause: str) -> DataError:
        remedy = "Free some space, which task=stores task.prune_days=30 may do, or set" if "full" in cause else "Set"
        return DataError(
            f"Cannot build the {kind} in the cache {self.root}: {cause}. {remedy} cache_dir to another folder."
        )


def _write_checksums(folder: Path) -> None:
    files = ((path, path.stat()) for path in folder.rglob("*") if path.is_file())
    sums = {path.relative_to(folder).as_posix(): [s.st_size, s.st_mtime_ns, file_digest(path)] for path, s in files}
    (folder / CHECKSUMS).write_text(json.dumps(sums), encoding="ascii")


def _first_damaged(folder: Path) -> str | None:
    """Name a file that is not as it was written."""
    name, is_touched = CHECKSUMS, False
    try:
        files = json.loads((folder / CHECKSUMS).read_bytes())
        for name, (size, modified, digest, *_) in files.items():
            status = os.stat(path := f"{folder}/{name}")  # noqa: PTH116 (pathlib would double the time)
            is_trusted = status.st_mtime_ns == modified and (size > _LARGE_BYTES or len(files) > _MANY_FILES)
            if status.st_size != size or not (is_trusted or file_digest(path) == digest):
                return name
            is_touched |= status.st_mtime_ns != modified
            files[name][1] = status.st_mtime_ns
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError, AttributeError):
        return name
    if is_touched:  # as in a copy, which need be read whole only once
        with suppress(OSError):
            write_json(folder / CHECKSUMS, files)
    return None


def _is_ours(path: Path) -> bool:
    if path.suffix == ".json":
        return path.parent.name == "surveys"
    return (
        path.is_dir() and not path.is_symlink() and (path.with_suffix(".lock").exists() or (path / CHECKSUMS).exists())
    )


def _delete(path: Path) -> None:
    if path.suffix == ".json":
        path.unlink()
        return
    partial, lock = path.with_suffix(".partial"), path.with_suffix(".lock")
    with FileLock(lock, timeout=0):
        if path != partial:
            shutil.rmtree(partial, ignore_errors=True)
            path.rename(partial)  # so that a kill leaves nothing that looks whole
        shutil.rmtree(partial)
        if not path.with_suffix("").exists():
            Path(f"{lock}.holder").unlink(missing_ok=True)
            with suppress(OSError):
                lock.unlink()

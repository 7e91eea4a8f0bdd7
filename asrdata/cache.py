"""The cache folder: entries named by fingerprint, built once and published atomically."""

import json
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from asrdata.errors import DataError
from asrdata.fingerprints import file_digest, fingerprint, stamps_digest
from asrdata.parallel import map_threads

# Raise this when a release computes any entry differently. The cache holds nothing that cannot be rebuilt.
_CACHE_VERSION = 2


def default_cache_dir() -> Path:
    if chosen := os.environ.get("ASRDATA_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "asrdata"


class Cache:
    """Safe to share between ranks and sweep jobs: one builds an entry while the others wait."""

    def __init__(self, root: str | Path | None = None) -> None:
        self.root = Path(root or default_cache_dir()).expanduser().absolute()

    def folder(self, kind: str, key: object, build: Callable[[Path], object]) -> Path:
        """Return the entry for `key`, calling `build(empty_folder)` if there is none yet."""
        entry = self.root / kind / fingerprint(_CACHE_VERSION, key)
        if entry.is_dir():
            return entry
        partial = entry.with_suffix(".partial")
        try:
            entry.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(entry.with_suffix(".lock")):
                if not entry.is_dir():
                    shutil.rmtree(partial, ignore_errors=True)
                    partial.mkdir()
                    try:
                        build(partial)
                        partial.rename(entry)
                    finally:
                        shutil.rmtree(partial, ignore_errors=True)
        except OSError as error:
            raise DataError(
                f"Cannot build the {kind} in the cache {self.root}: {error}. If the cache is full or "
                "read-only, set cache_dir to another folder."
            ) from None
        return entry

    def value(self, kind: str, key: object, compute: Callable[[], Any]) -> Any:
        """Return `compute()`, which must be a JSON value, computing it once per key."""
        entry = self.folder(kind, key, lambda folder: write_json(folder / "value.json", compute()))
        return json.loads((entry / "value.json").read_text(encoding="utf-8"))

    def contents_digest(self, paths: Sequence[str | Path]) -> str:
        """Hash the files' bytes, reading them only if one has been touched since the last call."""

        def digest() -> str:
            return fingerprint(list(map_threads(file_digest, paths, "Fingerprinting")))

        return self.value("digests", stamps_digest(paths), digest)


def write_json(path: Path, value: object) -> None:
    """Replace `path` in one step, so that no reader or crash sees half a file."""
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    with partial.open("w", encoding="utf-8") as file:
        json.dump(value, file, indent=2, ensure_ascii=False)
        file.write("\n")
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)

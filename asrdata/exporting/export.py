"""Exporting one split: once among all the jobs that do, and from where an earlier one stopped."""

import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from asrdata.corpora.manifest import Manifest
from asrdata.disk import full_disk, replacing, write_json
from asrdata.errors import ConfigError, DataError
from asrdata.exporting.formats import WORK, Format, Item
from asrdata.exporting.order import file_count, is_fetched, run_of, shuffled
from asrdata.fingerprints import fingerprint
from asrdata.locks import locked
from asrdata.parallel import map_threads
from asrdata.stores.agreement import row_arrays

log = logging.getLogger(__name__)

STATE_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class SplitExport:
    """The files are a pure function of the rows, the audio and these settings. Each appears whole or not at all."""

    name: str
    manifest: Manifest
    audio: str  # what changes when the audio may have
    format: Format
    shares: int
    seed: int
    window_bytes: int

    @cached_property
    def files(self) -> list[str]:
        return self.format.files(self.name, file_count(self.manifest, self.shares))

    @property
    def results(self) -> list[Path]:
        joined = self.format.joined(self.name)
        return [self.format.folder / name for name in ([joined] if joined else self.files)]

    @property
    def finished(self) -> bool:
        return all(path.exists() for path in self.results)

    def claim(self, overwrite: bool) -> None:
        """Make sure that whatever lies under this split's names is of this very export."""
        folder, state = self.format.folder, self._work(self.format.name, "state")
        with locked(folder / WORK / "state.lock", f"starting an export into {folder}"):
            earlier = _read_state(state)
            if earlier.get("key") != self._key:
                theirs = [path for name in earlier.get("files", ()) if (path := folder / name).exists()]
                if foreign := [path for path in self._taken() if path not in theirs]:
                    raise ConfigError(
                        f"{foreign[0]} is in the way, and is no export's. Set task.dir to another folder."
                    )
                if theirs and not overwrite:
                    raise ConfigError(
                        f"{folder} holds an export of {self.name} from other rows, audio files or settings. Set "
                        "task.dir to another folder, or replace it with task.overwrite=true."
                    )
                for path in theirs:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
                own = [
                    *self.files,
                    *([joined, f"audio/{self.name}"] if (joined := self.format.joined(self.name)) else []),
                ]
                write_json(state, {"version": STATE_VERSION, "split": self.name, "key": self._key, "files": own})
            states = map(_read_state, sorted((folder / WORK).glob(f"*.{self.format.name}.state")))
            self.format.describe({one["split"]: one["files"] for one in states if one})

    def write(self, share: int | None) -> None:
        """Write the files that are lacking, of one share or of all."""
        numbers = range(len(self.files))
        for number in numbers if share is None else run_of(numbers, share, self.shares):
            path = self.format.folder / self.files[number]
            if not self._has(path):
                with self._lock(path):
                    if not self._has(path):
                        self._write_file(path, number)
        if self.format.joined(self.name) and not self.finished:
            self._join(self.results[0], [self.format.folder / name for name in self.files])

    def _has(self, path: Path) -> bool:
        return path.exists() or bool(self.format.joined(self.name) and self.finished)

    def _write_file(self, path: Path, number: int) -> None:
        rows = run_of(self._order, number, len(self.files))
        label = f"Exporting {self.name}, file {number + 1:,} of {len(self.files):,}"
        path.parent.mkdir(exist_ok=True)
        items = map_threads(self._item, rows, label, chunk_size=4)
        with closing(items), replacing(path, self._work(str(number), f"{self.format.name}.partial")) as file:
            self.format.write(file, items)
        log.info("%s: %s utterances written.", label, f"{len(rows):,}")

    def _item(self, row: int) -> Item:
        try:
            return self.format.item(self.name, self.manifest, int(row))
        except DataError as error:
            name = self.manifest.ids.text(row)
            raise DataError(f"Cannot export {name}: {error} task=check lists such rows, for corpus.exclude.") from None

    def _join(self, path: Path, pieces: Sequence[Path]) -> None:
        with self._lock(path):
            if all(piece.exists() for piece in pieces):
                with replacing(path, self._work("joined", "partial")) as file:
                    for piece in pieces:
                        with piece.open("rb") as source:
                            shutil.copyfileobj(source, file)
                for piece in pieces:
                    piece.unlink()

    def _taken(self) -> list[Path]:
        """Return what a reader would take for this split's, or what would be written over."""
        folder, first = self.format.folder, Path(self.files[0])
        if joined := self.format.joined(self.name):
            return [path for path in (folder / joined, folder / "audio" / self.name) if path.exists()]
        return sorted((folder / first.parent).glob(f"{self.name}-{'[0-9]' * 5}-of-*{first.suffix}"))

    def _lock(self, path: Path) -> AbstractContextManager[None]:
        return locked(self.format.folder / WORK / f"{path.name}.lock", f"writing {path}")

    def _work(self, *words: str) -> Path:
        return self.format.folder / WORK / ".".join([self.name, *words])

    @cached_property
    def _order(self) -> np.ndarray:
        if self.format.is_shuffled:
            return shuffled(self.manifest, self.seed, self.window_bytes)
        return np.arange(len(self.manifest))

    @cached_property
    def _key(self) -> str:
        shuffle = self.format.is_shuffled and [self.seed, is_fetched(self.manifest) and self.window_bytes]
        settings = [STATE_VERSION, self.files, shuffle, vars(self.format.columns), self.format.settings()]
        return fingerprint(settings, self.manifest.fingerprint, self.audio, *row_arrays(self.manifest))


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        (folder / WORK).mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        cause = full_disk(error, folder) or error.strerror or error
        remedy = "Free some space and run again: the finished files are kept." if "full" in str(cause) else ""
        raise DataError(
            f"Cannot export into {folder}: {cause}. {remedy or 'Set task.dir to another folder.'}"
        ) from None


def _read_state(path: Path) -> dict[str, Any]:
    try:
        state = json.loads(path.read_bytes())
        if state["version"] > STATE_VERSION:
            raise DataError(f"{path.parents[1]} holds an export by a newer asrdata. Upgrade asrdata.")
        # The folder may have come from anywhere, and these are deleted on task.overwrite.
        if any(Path(name).is_absolute() or ".." in Path(name).parts or not Path(name).name for name in state["files"]):
            raise ValueError
        return {key: state[key] for key in ("split", "key", "files")}
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{path} is damaged. Set task.dir to another folder.") from None

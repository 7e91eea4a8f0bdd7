"""Exporting one split: once among all the jobs that do, and from where an earlier one stopped."""

import logging
import math
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from asrdata.core.cache import Cache
from asrdata.core.disk import full_disk, locked, sync
from asrdata.core.engine import Done, Engine, Report, Stage, reported
from asrdata.core.fingerprints import fingerprint
from asrdata.core.outputs import move_outputs
from asrdata.core.parallel import map_threads
from asrdata.core.seeding import Stream, hash_text
from asrdata.errors import ConfigError, DataError
from asrdata.io import are_mostly_urls, bare
from asrdata.manifest.freshness import some_files
from asrdata.manifest.manifest import Manifest
from asrdata.manifest.words import WORDS
from asrdata.stores.decoding import DECODING_VERSION, decodes_as_before
from asrdata.tasks.export.formats import Format, Item, Staging
from asrdata.tasks.export.state import WORK, State, read_state, state_path

log = logging.getLogger(__name__)

_KEY_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class SplitExport:
    """The files are a pure function of the rows, the audio and these settings. Each appears whole or not at all."""

    name: str
    is_training: bool
    manifest: Manifest
    audio: str  # what changes when the audio may have
    format: Format
    shares: int
    seed: int
    window_bytes: int
    cache: Cache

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

    @property
    def state_path(self) -> Path:
        return state_path(self.format.folder, self.name, self.format.name)

    @cached_property
    def key(self) -> str:
        """An export by an earlier release keeps its key, unless its audio or its words' times would now differ."""
        rows, state = self.manifest, read_state(self.state_path)
        if state and state.key == self._rows_key:
            shifts_words = WORDS in rows.column_names and rows.has("offsets")
            if not shifts_words and decodes_as_before(rows, self.audio, self.cache):
                return state.key
        return fingerprint(self._rows_key, DECODING_VERSION)

    @cached_property
    def _rows_key(self) -> str:
        shuffle = self.format.is_shuffled and [self.seed, is_fetched(self.manifest) and self.window_bytes]
        columns = {"own": self.format.columns.fields, "further": self.format.columns.extras}
        settings = [_KEY_VERSION, self.files, shuffle, columns, self.format.settings()]
        compared = self.manifest.compared_fields()
        return fingerprint(settings, self.manifest.fingerprint, self.audio, *self.manifest.arrays(compared))

    @cached_property
    def locations(self) -> np.ndarray:
        """A hash of where each row's audio begins."""
        rows = self.manifest
        paths = (os.path.normpath(bare(path)) for path in rows.paths.texts())
        numbers = zip(rows.span_starts, rows.channels, np.nan_to_num(rows.offsets).round(3), strict=True)
        starts = zip(paths, rows.members.texts(), (" ".join(map(str, some)) for some in numbers), strict=True)
        return np.fromiter((hash_text(" ".join(start)) for start in starts), np.uint64, len(rows))

    def state(self, exported_with: list[str]) -> State:
        files = [*filter(None, [self.format.joined(self.name)]), *self.files]
        return State(self.name, self.key, files, self.is_training, exported_with)

    def taken(self) -> list[Path]:
        """Return what a reader would take for this split's, or what would be written over."""
        folder, first = self.format.folder, Path(self.files[0])
        if joined := self.format.joined(self.name):
            return [folder / joined] if os.path.lexists(folder / joined) else []
        return sorted((folder / first.parent).glob(f"{self.name}-{'[0-9]' * 5}-of-*{first.suffix}"))

    def lacking(self, share: int | None) -> list[int]:
        """Return the numbers of the files that are yet to be written, of one share or of all."""
        numbers = range(len(self.files))
        own = numbers if share is None else run_of(numbers, share, self.shares)
        return [number for number in own if not self._has(self.format.folder / self.files[number])]

    def seconds(self, number: int) -> float:
        return float(self.manifest.durations[run_of(self._order, number, len(self.files))].sum())

    def write(self, number: int, report: Report) -> None:
        """Write a file, unless another job has."""
        with self._lock(path := self.format.folder / self.files[number]):
            if self._has(path):
                report(Done(self.seconds(number)))
            else:
                self._write_file(path, number, report)

    def finish(self) -> None:
        if self.format.joined(self.name) and not self.finished:
            self._join(self.results[0], [self.format.folder / name for name in self.files])

    def check_claim(self) -> None:
        if not (state := read_state(self.state_path)) or state.key != self.key:
            raise ConfigError(
                f"Another job has begun an export into {self.format.folder} from other rows or settings, which "
                "replaces this one. Give each export its own task.dir."
            )

    def _has(self, path: Path) -> bool:
        return path.exists() or bool(self.format.joined(self.name) and self.finished)

    def _write_file(self, path: Path, number: int, report: Report) -> None:
        rows = run_of(self._order, number, len(self.files))
        label = f"Exporting {self.name}, file {number + 1:,} of {len(self.files):,}"
        items = map_threads(self._item, rows, chunk_size=4)
        with self._staging(path) as stage, closing(items), stage(path).open("wb") as file:
            self.format.write(file, reported(items, self.manifest.durations[rows], report), stage)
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
                with self._staging(path, pieces) as stage, stage(path).open("wb") as file:
                    for piece in pieces:
                        with piece.open("rb") as source:
                            shutil.copyfileobj(source, file)

    @contextmanager
    def _staging(self, last: Path, spent: Sequence[Path] = ()) -> Iterator[Staging]:
        """Files are written aside, and move in only if the folder is still this export's. `last` marks them done."""
        folder = self.state_path.with_suffix(".staged") / f"{self.key}-{last.name}"
        staged: dict[Path, Path] = {}
        try:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            yield lambda path: staged.setdefault(path, folder / f"{len(staged)}.partial")
            staged[last] = staged.pop(last)
            for file in staged.values():  # here, so that other jobs do not wait for the disk
                sync(file)
            with folder_lock(self.format.folder):
                self.check_claim()
                move_outputs(staged)
                for path in spent:
                    path.unlink()
        except FileNotFoundError:
            self.check_claim()
            raise
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _lock(self, path: Path) -> AbstractContextManager[None]:
        return locked(self.format.folder / WORK / f"{path.name}.lock", f"writing {path}")

    @cached_property
    def _order(self) -> np.ndarray:
        if self.format.is_shuffled:
            return shuffled(self.manifest, self.seed, self.window_bytes)
        return np.arange(len(self.manifest))


def write_all(exports: Sequence[SplitExport], share: int | None, engine: Engine) -> None:
    """Write the files that are lacking, of one share or of all. Each is a chunk."""
    files = [(index, number) for index, export in enumerate(exports) for number in export.lacking(share)]
    manifests = [export.manifest for export in exports]
    # One worker's shuffle window may take the spool that this machine's workers share.
    fills_spool = any(export.format.is_shuffled and export.manifest.is_chunked for export in exports)
    stage = Stage(
        description="Exporting",
        work=partial(_write, exports),
        chunks=files,
        sizes=[exports[index].seconds(number) for index, number in files],
        name=lambda chunk: exports[files[chunk][0]].files[files[chunk][1]],
        folder=exports[0].format.folder / WORK,
        inputs=some_files(manifests),
        is_remote=fills_spool or are_mostly_urls(path for manifest in manifests for path in manifest.paths.texts()),
    )
    engine.run(stage)
    for export in exports:
        export.finish()


def _write(exports: Sequence[SplitExport], files: Sequence[tuple[int, int]], report: Report) -> None:
    for index, number in files:
        exports[index].write(number, report)


def folder_lock(folder: Path) -> AbstractContextManager[None]:
    return locked(folder / WORK / "state.lock", f"changing the export in {folder}", quiet_seconds=10)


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


FILE_HOURS = 5
WINDOW_BYTES = 2 << 30
_BYTES_PER_SECOND = 32_000  # a guess, for files whose sizes are not known


def shuffled(manifest: Manifest, seed: int, window_bytes: int) -> np.ndarray:
    """Shuffle all the rows. Where some are fetched together, shuffle those groups, and then the rows within windows.

    A window's groups fit the spool, so that each is fetched once.
    """
    stream = Stream(seed, "export")
    if not is_fetched(manifest):
        return stream.permutation(len(manifest))
    chunks = manifest.chunks
    are_first = np.where(chunks < 0, manifest.is_first_of_file, np.diff(chunks, prepend=-1) != 0)
    are_first[0] = True
    groups = np.cumsum(are_first) - 1
    sizes = np.bincount(groups, manifest.durations * _BYTES_PER_SECOND)
    sizes = np.where(chunks[are_first] < 0, sizes, manifest.chunk_unpacked[are_first])
    order = stream.permutation(len(sizes))
    windows = np.empty(len(sizes), np.int64)
    windows[order] = np.cumsum(sizes[order]) // window_bytes
    return np.lexsort((stream.uniform(len(manifest)), windows[groups]))


def is_fetched(manifest: Manifest) -> bool:
    return bool(manifest.is_chunked or manifest.meta["has_urls"] or manifest.commands.any())


def file_count(manifest: Manifest, shares: int) -> int:
    """Each share has as many files as keep them to about `FILE_HOURS`. None is empty."""
    hours = float(manifest.durations.sum()) / 3600
    return min(shares * max(math.ceil(hours / FILE_HOURS / shares), 1), len(manifest))


def run_of(items: Sequence[int] | np.ndarray, number: int, count: int) -> Sequence[int]:
    """Return one of `count` even runs."""
    return items[len(items) * number // count : len(items) * (number + 1) // count]  # type: ignore[return-value]

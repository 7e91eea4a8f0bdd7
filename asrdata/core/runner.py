"""Corpus-wide jobs. Each chunk of rows becomes a part file, and the results are read back in the corpus's order.

A result is filed under its row's key, so a restart, a retry and a grown or reordered corpus are all the same: only
the rows that no part holds are computed. The engine decides only where.
"""

import json
import logging
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from asrdata.core.disk import replacing
from asrdata.core.engine import Done, Engine, Report, Stage
from asrdata.core.fingerprints import fingerprint
from asrdata.errors import DataError

log = logging.getLogger(__name__)

T = TypeVar("T")

_ENTRY = np.dtype([("key", "u8"), ("part", "i4"), ("position", "i8")])
_NAMED_ROWS = 3
_FEWEST_CHUNKS, _SHORTEST_SECONDS = 32, 30


class RowJob(Protocol[T]):
    """A function over the rows of a corpus, which are numbered from 0."""

    keys: np.ndarray  # from `as_keys`: for each row, a digest of all that its result depends on
    seconds: np.ndarray  # of each row's audio

    def chunks(self, rows: np.ndarray) -> Iterable[tuple[np.ndarray, T]]:
        """Group these rows. Yield each group with what `work` needs to know of it."""

    def work(self) -> Callable[[Sequence[T]], Iterable[Sequence[Any]]]:
        """Return what workers are sent. For each group, it yields the rows' results: JSON values, which may hold
        one-dimensional arrays.
        """

    def name(self, row: int) -> str: ...


def as_keys(fingerprints: Iterable[str]) -> np.ndarray:
    return np.fromiter((int(digest, 16) for digest in fingerprints), np.uint64)


def cut_by_seconds(rows: np.ndarray, seconds: np.ndarray, chunk_seconds: float) -> list[np.ndarray]:
    """Cut rows into runs of about that much audio. A small corpus has shorter ones, so that workers can share it."""
    ends = np.cumsum(seconds[rows])
    size = min(chunk_seconds, max(ends[-1] / _FEWEST_CHUNKS, _SHORTEST_SECONDS))
    return np.split(rows, np.flatnonzero(np.diff((ends - seconds[rows]) // size)) + 1)


class PartFiles:
    """A folder of results. Like a cache, it holds nothing that cannot be computed again.

    Only each result's position is kept in memory, in 20 bytes.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._names: list[str] = []
        self._index = np.empty(0, _ENTRY)

    def missing(self, keys: np.ndarray) -> np.ndarray:
        """Mark the keys that have no result."""
        self._refresh()
        return ~np.isin(keys, self._index["key"])

    def digest(self) -> str:
        """Of the parts that have been seen."""
        return fingerprint(self._names)

    def read(self, keys: np.ndarray) -> Iterator[Any]:
        """Yield the results in this order."""
        if self.missing(keys).any():
            raise DataError(f"Results have gone from {self.folder} while the job ran. Run it again.")
        for entry in self._index[self._index["key"].searchsorted(keys)]:
            with (self.folder / self._names[entry["part"]]).open("rb") as file:
                file.seek(entry["position"])
                yield json.loads(file.readline(), object_hook=_as_array)[1]

    def _refresh(self) -> None:
        known = len(self._names)
        self._names += sorted({path.name for path in self.folder.glob("*.jsonl")}.difference(self._names))
        if len(self._names) > known:
            entries = (entry for part in range(known, len(self._names)) for entry in self._entries(part))
            self._index = np.concatenate([self._index, np.fromiter(entries, _ENTRY)])
            self._index = self._index[self._index["key"].argsort(kind="stable")]

    def _entries(self, part: int) -> Iterator[tuple[int, int, int]]:
        position = 0
        for line in (self.folder / self._names[part]).read_bytes().splitlines(keepends=True):
            with suppress(ValueError, TypeError):  # a damaged line's row is computed again
                key, _ = json.loads(line)
                yield int(key, 16) % 2**64, part, position
            position += len(line)


class _Chunk(NamedTuple):
    keys: np.ndarray
    seconds: float
    task: Any
    part: str  # the file's name, which no part of an earlier run has


@dataclass(frozen=True)
class _WriteParts(Generic[T]):
    work: Callable[[Sequence[T]], Iterable[Sequence[Any]]]
    folder: Path
    measure: Callable[[Any], float] | None

    def __call__(self, chunks: Sequence[_Chunk], report: Report) -> None:
        """Some may have been written by a worker that died, or by a rank that had yet to send them to the first."""
        left = []
        for chunk in chunks:
            if (self.folder / chunk.part).exists():
                report(Done(chunk.seconds, chunk.part))
            else:
                left.append(chunk)
        for results, chunk in zip(self.work([chunk.task for chunk in left]) if left else (), left, strict=True):
            lines = zip(map("{:016x}".format, chunk.keys.tolist()), results, strict=True)
            data = "".join(f"{json.dumps(line, default=_from_array)}\n" for line in lines).encode()
            write_part(self.folder / chunk.part, data)
            report(Done(chunk.seconds, chunk.part, sum(map(self.measure, results)) if self.measure else None))


def run_rows(
    job: RowJob[Any],
    parts: PartFiles,
    engine: Engine,
    description: str,
    *,
    measure: Callable[[Any], float] | None = None,
    **options: Any,
) -> None:
    """Compute the rows that the parts lack. `options` are for the `Stage`.

    `measure` gives a result's seconds of audio, where the job's are guesses.
    """
    # Each rank may have its own copy of the audio, and so its own keys.
    keys, missing, earlier = engine.from_first(lambda: (job.keys, parts.missing(job.keys), parts.digest()))
    if engine.is_first and (done := len(missing) - np.count_nonzero(missing)):
        log.info("Resuming: %s of %s rows are done (%s).", f"{done:,}", f"{len(missing):,}", description.lower())
    if not missing.any():
        return
    # A model's output depends a little on the batch, so a resumed job keeps the chunks that it would have had.
    groups = [group for group in job.chunks(np.arange(len(missing))) if missing[group[0]].all()]
    for rows, _ in groups:
        missing[rows] = False
    groups += job.chunks(np.flatnonzero(missing)) if missing.any() else ()
    chunks = [
        _Chunk(keys[rows], float(job.seconds[rows].sum()), task, f"{fingerprint(keys[rows], earlier)}.jsonl")
        for rows, task in groups
    ]

    def name(number: int) -> str:
        names = list(dict.fromkeys(map(job.name, groups[number][0].tolist())))
        return ", ".join(names[:_NAMED_ROWS]) + (f" and {len(names) - _NAMED_ROWS} more" * (len(names) > _NAMED_ROWS))

    work, sizes = _WriteParts(job.work(), parts.folder, measure), [chunk.seconds for chunk in chunks]
    engine.run(
        Stage(description=description, work=work, chunks=chunks, sizes=sizes, name=name, folder=parts.folder, **options)
    )


def write_part(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(data)


def _from_array(array: np.ndarray) -> dict[str, str]:
    return {"array": array.dtype.str, "base64": b64encode(array.tobytes()).decode()}


def _as_array(value: dict[str, Any]) -> Any:
    return np.frombuffer(b64decode(value["base64"]), value["array"]) if value.keys() == {"array", "base64"} else value

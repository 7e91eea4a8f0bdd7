"""The hidden file that tells the model's rows of `transcripts.jsonl` from those that a person changed."""

import json
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

import numpy as np

from asrdata.core.outputs import check_replaceable, write_lines
from asrdata.errors import DataError

FORMAT_VERSION = 1
# It is one JSON object. With an entry on each line, as these lines frame them, it can be read as a stream.
_FIRST, _MIDDLE, _LAST = f'{{"version": {FORMAT_VERSION}, "digests": [', '], "audio": {', "}}"


class Hashes:
    """A set of ids or of digests, in 8 bytes each."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = np.unique(values)

    @classmethod
    def of(cls, names: Iterable[str]) -> Self:
        return cls(np.fromiter((hash(name) % 2**64 for name in names), np.uint64))

    @classmethod
    def of_digests(cls, digests: Iterable[str]) -> Self:
        return cls(np.fromiter((int(digest, 16) for digest in digests), np.uint64))

    def __len__(self) -> int:
        return len(self.values)

    def __or__(self, other: Self) -> Self:
        return type(self)(np.concatenate([self.values, other.values]))

    def __contains__(self, name: str) -> bool:
        return self._has(hash(name) % 2**64)

    def has_digest(self, digest: str) -> bool:
        return self._has(int(digest, 16))

    def _has(self, value: int) -> bool:
        at = self.values.searchsorted(np.uint64(value))
        return bool(at < len(self.values) and self.values.item(at) == value)


class Record:
    """It is written before and after the manifest, for a kill. Without the manifest it counts for nothing."""

    def __init__(self, manifest: Path) -> None:
        self._path = manifest.with_name(f".{manifest.stem}-written.json")
        self._exists = manifest.exists() and self._path.exists()
        if self._exists:
            check_replaceable(self._path)

    def digests(self) -> Hashes:
        """Of every row that was ever written."""
        return Hashes.of_digests(self._entries("digests"))

    def audio(self) -> Iterator[tuple[str, list[Any]]]:
        """Of each id that the user has been given."""
        return self._entries("audio")

    def save(self, digests: Hashes, audio: Iterable[tuple[str, list[Any]]]) -> None:
        def lines() -> Iterator[str]:
            yield _FIRST
            yield from (f'{"," * bool(number)}"{value:016x}"' for number, value in enumerate(digests.values))
            yield _MIDDLE
            yield from ("," * bool(number) + json.dumps(dict([entry]))[1:-1] for number, entry in enumerate(audio))
            yield _LAST

        write_lines(self._path, lines())

    def _entries(self, key: str) -> Iterator[Any]:
        if not self._exists:
            return
        with self._path.open(encoding="utf-8") as file:
            lines = (line.strip().removeprefix(",") for line in file)
            if (first := next(lines)) != _FIRST:
                if (saved := json.loads(first + file.read()))["version"] > FORMAT_VERSION:
                    raise DataError(f"{self._path} is from a newer asrdata. Upgrade asrdata.")
                yield from saved["digests"] if key == "digests" else saved["audio"].items()
                return
            for line in takewhile(_MIDDLE.__ne__, lines):
                if key == "digests":
                    yield json.loads(line)
            for line in takewhile(_LAST.__ne__, lines) if key == "audio" else ():
                yield from json.loads(f"{{{line}}}").items()

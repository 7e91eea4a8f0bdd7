"""Flat, memory-mapped columns. Processes share their pages, so workers' memory stays flat."""

import json
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

from asrdata.core.disk import write_json
from asrdata.errors import DataError

_ITERATION_ROWS = 8192


class Ragged:
    """Rows of different lengths: row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    def __init__(self, values: np.ndarray, offsets: np.ndarray) -> None:
        self.values = values
        self.offsets = offsets

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]], dtype: str) -> Self:
        offsets = _offsets(rows)
        return cls(np.fromiter(chain.from_iterable(rows), dtype, offsets[-1]), offsets)

    @classmethod
    def from_strings(cls, rows: Sequence[str]) -> Self:
        if (joined := "".join(rows)).isascii():
            return cls(np.frombuffer(joined.encode(), np.uint8), _offsets(rows))
        encoded = [row.encode("utf-8", "surrogateescape") for row in rows]
        return cls(np.frombuffer(b"".join(encoded), np.uint8), _offsets(encoded))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.offsets.item(row) : self.offsets.item(row + 1)]

    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def take(self, rows: np.ndarray) -> "Ragged":
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        return Ragged(self.values[np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])], offsets)

    def text(self, row: int) -> str:
        return self[row].tobytes().decode("utf-8", "surrogateescape") if self.values.size else ""

    def texts(self) -> Iterator[str]:
        for first in range(0, len(self), _ITERATION_ROWS):
            offsets = self.offsets[first : first + _ITERATION_ROWS + 1]
            block = self.values[offsets[0] : offsets[-1]].tobytes()
            for start, stop in pairwise((offsets - offsets[0]).tolist()):
                yield block[start:stop].decode("utf-8", "surrogateescape")


class Table:
    """A folder with `table.json` and one raw little-endian file per column. It pickles as its path."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._arrays: dict[str, np.ndarray] = {}
        try:
            header = json.loads((folder / "table.json").read_text(encoding="utf-8"))
            self._rows: int = header["rows"]
            self.meta: dict[str, Any] = header["meta"]
            for name, (dtype, count) in header["files"].items():
                path = folder / f"{name}.bin"
                if np.dtype(dtype).kind not in "biuf":
                    raise ValueError(f"{name} is not a column of numbers")
                mapped = np.memmap(path, dtype, "r", shape=count) if count else np.empty(0, dtype)
                self._arrays[name] = np.asarray(mapped)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DataError(f"{folder} is damaged ({error}). Delete it to have it built again.") from None

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return type(self), (self.folder,)

    def __len__(self) -> int:
        return self._rows

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def files(self) -> list[Path]:
        return [self.folder / "table.json", *(self.folder / f"{name}.bin" for name in self._arrays)]

    def array(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def ragged(self, name: str) -> Ragged:
        return Ragged(self._arrays[name], self._arrays[f"{name}.offsets"])

    def columns(self) -> dict[str, np.ndarray | Ragged]:
        names = [name for name in self._arrays if not name.endswith(".offsets")]
        return {name: self.ragged(name) if f"{name}.offsets" in self._arrays else self.array(name) for name in names}


class TableWriter(ExitStack):
    """Streams chunks of rows into a table's folder. `finish` makes the folder readable."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._files: dict[str, BinaryIO] = {}
        self._shapes: dict[str, tuple[str, int]] = {}
        self.rows = 0

    def append(self, columns: Mapping[str, np.ndarray | Ragged]) -> None:
        for name, column in columns.items():
            if isinstance(column, Ragged):
                if name in self._shapes:
                    self._write(f"{name}.offsets", column.offsets[1:] + self._shapes[name][1])
                else:
                    self._write(f"{name}.offsets", column.offsets)
                self._write(name, column.values)
            else:
                self._write(name, column)
        self.rows += len(next(iter(columns.values())))

    def drop(self, name: str) -> None:
        """Delete a column, after `finish`. Finishing again then leaves it out."""
        for file in {name, f"{name}.offsets"} & self._shapes.keys():
            del self._shapes[file]
            (self._folder / f"{file}.bin").unlink()

    def finish(self, **meta: object) -> None:
        self.close()
        write_json(self._folder / "table.json", {"rows": self.rows, "files": self._shapes, "meta": meta})

    def _write(self, name: str, values: np.ndarray) -> None:
        if name not in self._files:
            self._files[name] = self.enter_context((self._folder / f"{name}.bin").open("wb"))
            self._shapes[name] = (values.dtype.newbyteorder("<").str, 0)
        dtype, count = self._shapes[name]
        self._files[name].write(np.ascontiguousarray(values, dtype).data)
        self._shapes[name] = (dtype, count + len(values))


def write_table(folder: Path, columns: Mapping[str, np.ndarray | Ragged], **meta: object) -> None:
    with TableWriter(folder) as writer:
        writer.append(columns)
        writer.finish(**meta)


def _offsets(rows: Sequence[Sized]) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(np.fromiter(map(len, rows), np.int64, len(rows)))])

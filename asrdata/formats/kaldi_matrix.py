"""Kaldi's matrices: plain, compressed, sparse and text.

The chain egs need a parser of their own anyway, and kaldiio would also unpickle an entry or run a
command that a file names, so feature archives use this one too.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba import njit

from asrdata.formats.kaldi_io import Cursor, Damaged, numbers

MAX_DENSE_VALUES = 1 << 24  # of a sparse matrix, whose dense size the file's size does not bound


@dataclass(frozen=True)
class Matrix:
    """The shape is known at once; the values are decoded only when asked for."""

    shape: tuple[int, int]
    decode: Callable[[], np.ndarray]


def read_matrix(cursor: Cursor) -> Matrix:
    if not cursor.binary:
        return _read_text(cursor)
    form = cursor.token()
    if form in ("FM", "DM"):
        shape = _checked_shape(cursor.integer(), cursor.integer())
        values = cursor.array("<f4" if form == "FM" else "<f8", shape[0] * shape[1]).reshape(shape)
        return Matrix(shape, lambda: np.require(values, requirements="A"))
    if form in ("CM", "CM2", "CM3"):
        return _read_compressed(cursor, form)
    if form == "SM":
        return _sparse([_read_sparse_row(cursor) for _ in range(cursor.count())])
    raise Damaged(f"expected a matrix, not {form[:24]!r}")


def parse_range(text: str, shape: tuple[int, int]) -> tuple[slice, slice]:
    """Turn an scp's `[r0:r1,c0:c1]`, both ends included, into slices."""
    parts = [*text.strip("[]").replace(" ", "").split(","), ""]
    slices = []
    # Kaldi lets a range end up to three rows late, because segment times are rounded.
    for part, size, slack in zip(parts, shape, (3, 0), strict=False):
        ends = numbers(part.split(":"), np.int64).tolist() if part.strip(":") else [0, size - 1]
        if len(parts) > 3 or len(ends) != 2 or not (ends[0] <= ends[1] < size + slack and ends[0] < size):
            raise Damaged(f"the range {text} does not fit a {shape[0]} x {shape[1]} matrix")
        slices.append(slice(ends[0], min(ends[1] + 1, size)))
    return slices[0], slices[1]


def _checked_shape(rows: int, columns: int) -> tuple[int, int]:
    if rows < 0 or columns < 0 or (rows == 0) != (columns == 0):
        raise Damaged(f"a matrix of {rows} x {columns} is impossible")
    return rows, columns


def _read_compressed(cursor: Cursor, form: str) -> Matrix:
    """The order and the precision of each operation are Kaldi's, so the values match to the last bit."""
    low, span, rows, columns = cursor.unpack("<ffii")
    shape = _checked_shape(rows, columns)
    if form != "CM":
        codes = cursor.array("<u2" if form == "CM2" else "u1", rows * columns).reshape(shape)
        step = np.float32(span / np.iinfo(codes.dtype).max)
        return Matrix(shape, lambda: np.float32(low) + codes * step)
    knot_codes = cursor.array("<u2", 4 * columns).reshape(columns, 4)
    by_column = cursor.array("u1", rows * columns).reshape(columns, rows)
    knots = np.float32(low) + np.float32(span) * np.float32(1 / 65535) * knot_codes
    return Matrix(shape, lambda: _interpolate(by_column, knots))


@njit(cache=True, nogil=True)
def _interpolate(by_column: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Codes 0, 64, 192 and 255 stand for a column's four knots, with straight lines between."""
    columns, rows = by_column.shape
    out = np.empty((rows, columns), np.float32)
    levels = np.empty((16, 256), np.float32)
    for first in range(0, columns, 16):  # 16 columns are one cache line of the output
        count = min(16, columns - first)
        for column in range(count):
            knot = knots[first + column]
            for code in range(256):
                piece, start, width = (0, 0, 64) if code <= 64 else (1, 64, 128) if code <= 192 else (2, 192, 63)
                rise = (knot[piece + 1] - knot[piece]) * np.float32(code - start)
                levels[column, code] = knot[piece] + rise * (1.0 / width)
        codes = by_column[first : first + count]
        for row in range(rows):
            values = out[row, first : first + count]
            for column in range(count):
                values[column] = levels[column, codes[column, row]]
    return out


def _read_sparse_row(cursor: Cursor) -> tuple[int, list[int], list[float]]:
    cursor.expect("SV")
    width = cursor.integer()
    pairs = [(cursor.integer(), cursor.real()) for _ in range(cursor.count())]
    return width, [column for column, _ in pairs], [value for _, value in pairs]


def _sparse(rows: list[tuple[int, list[int], list[float]]]) -> Matrix:
    shape = _checked_shape(len(rows), rows[0][0] if rows else 0)
    if any(width != shape[1] or not all(0 <= c < width for c in columns) for width, columns, _ in rows):
        raise Damaged("a sparse row does not fit its matrix")
    if shape[0] * shape[1] > MAX_DENSE_VALUES:
        raise Damaged(f"a sparse matrix of {shape[0]} x {shape[1]} is over {MAX_DENSE_VALUES:,} values")

    def decode() -> np.ndarray:
        dense = np.zeros(shape, np.float32)
        for row, (_, columns, values) in enumerate(rows):
            dense[row, columns] = values
        return dense

    return Matrix(shape, decode)


def _read_text(cursor: Cursor) -> Matrix:
    start = cursor.position
    if (first := cursor.token()).startswith("rows="):
        sparse_rows = []
        for _ in range(_setting(first, "rows=")):
            width, words = _setting(cursor.token(), "dim="), cursor.bracketed().split()
            if len(words) % 2:
                raise Damaged("a sparse row has a column without a value")
            sparse_rows.append(
                (width, numbers(words[::2], np.int32).tolist(), numbers(words[1::2], np.float32).tolist())
            )
        return _sparse(sparse_rows)
    cursor.position = start
    rows = [numbers(line.split(), np.float32) for line in cursor.bracketed().splitlines() if line.strip()]
    if len(set(map(len, rows))) > 1:
        raise Damaged("the rows of a matrix differ in length")
    values = np.stack(rows) if rows else np.empty((0, 0), np.float32)
    return Matrix((len(values), values.shape[1]), lambda: values)


def _setting(word: str, prefix: str) -> int:
    if not word.startswith(prefix):
        raise Damaged(f"expected {prefix}, not {word[:24]!r}")
    return int(numbers([word.removeprefix(prefix)], np.int32)[0])

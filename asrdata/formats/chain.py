"""Kaldi's nnet3 chain examples, in binary and text form, from Kaldi 5.1 on."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numba import njit

from asrdata.formats.fst import Fst, read_fst
from asrdata.formats.kaldi_io import Cursor, Damaged, open_archive, reading
from asrdata.formats.kaldi_matrix import Matrix, read_matrix

_ESCAPE = 127  # then three integers follow: the absolute (n, t, x)
_MAX_STEP = 124


@dataclass(frozen=True)
class Input:
    indexes: np.ndarray  # (sequence, time, spare) for each row
    matrix: Matrix


@dataclass(frozen=True)
class Output:
    indexes: np.ndarray  # frame by frame: row = frame x sequences + sequence
    weight: float
    sequences: int
    frames: int
    label_dim: int
    end_to_end: bool
    graphs: list[Fst]  # one per sequence if end to end, else one for all, joined end to end
    alignment_pdfs: np.ndarray | None
    frame_weights: np.ndarray | None


@dataclass(frozen=True)
class Example:
    inputs: dict[str, Input]
    outputs: dict[str, Output]


def read_example_at(path: str | Path, offset: int, key: str) -> Example:
    cursor = Cursor(open_archive(path), offset)
    with reading(cursor, path, key):
        return _read_example(cursor)


def read_archive(path: str | Path) -> Iterator[tuple[str, int, Example]]:
    """Yield each example with its key and the offset that an scp would give."""
    cursor = Cursor(open_archive(path))
    while not cursor.at_end():
        with reading(cursor, path, "the next key"):
            key = cursor.token()
        offset = cursor.position
        with reading(cursor, path, key):
            example = _read_example(cursor)
        yield key, offset, example


def _read_example(cursor: Cursor) -> Example:
    cursor.begin_object()
    if not cursor.accept("<Nnet3ChainEg>"):
        raise Damaged("no chain example starts here, so the offset is wrong or this is another kind of file")
    inputs, outputs = {}, {}
    cursor.expect("<NumInputs>")
    for _ in range(cursor.count()):
        cursor.expect("<NnetIo>")
        name = cursor.token()
        inputs[name] = read = Input(_read_indexes(cursor), read_matrix(cursor))
        if len(read.indexes) != read.matrix.shape[0]:
            raise Damaged(f"{name!r} has {len(read.indexes)} indexes for {read.matrix.shape[0]} rows")
        cursor.expect("</NnetIo>")
    cursor.expect("<NumOutputs>")
    for _ in range(cursor.count()):
        cursor.expect("<NnetChainSup>")
        name = cursor.token()
        outputs[name] = _read_output(cursor)
        cursor.expect("</NnetChainSup>")
    cursor.expect("</Nnet3ChainEg>")
    return Example(inputs, outputs)


def _read_output(cursor: Cursor) -> Output:
    def tagged_integer(tag: str) -> int:
        cursor.expect(tag)
        return cursor.integer()

    indexes = _read_indexes(cursor)
    cursor.expect("<Supervision>")
    cursor.expect("<Weight>")
    weight = cursor.real()
    sequences, frames, label_dim = map(tagged_integer, ("<NumSequences>", "<FramesPerSeq>", "<LabelDim>"))
    if min(sequences, frames, label_dim) < 1 or sequences * frames != len(indexes):
        raise Damaged(f"{sequences} sequences of {frames} frames are impossible with {len(indexes)} indexes")
    end_to_end = cursor.accept("<End2End>") and cursor.flag()  # Kaldi 5.1 writes no flag
    if end_to_end:
        cursor.expect("<Fsts>")
    graphs = [read_fst(cursor) for _ in range(sequences if end_to_end else 1)]
    if end_to_end:
        cursor.expect("</Fsts>")
    if any(graph.arcs[:, 2].max(initial=0) > label_dim for graph in graphs):
        raise Damaged(f"a graph has a label above {label_dim}")
    alignment = None
    if cursor.accept("<AlignmentPdfs>"):
        alignment = (cursor.integers("<i4") if cursor.binary else cursor.vector()).astype(np.int32)
    cursor.expect("</Supervision>")

    weights = np.empty(0, np.float32)
    if cursor.accept("<DW2>"):
        weights = cursor.vector()
    elif cursor.accept("<DW>"):
        weights = cursor.integers("u1") * np.float32(1 / 255) if cursor.binary else cursor.vector()
    if len(weights) not in (0, len(indexes)):
        raise Damaged(f"there are {len(weights)} frame weights for {len(indexes)} frames")
    frame_weights = weights if len(weights) else None
    return Output(indexes, weight, sequences, frames, label_dim, end_to_end, graphs, alignment, frame_weights)


def _read_indexes(cursor: Cursor) -> np.ndarray:
    cursor.expect("<I1V>")
    count = cursor.count()
    if not cursor.binary:
        rows = []
        for _ in range(count):
            cursor.expect("<I1>")
            rows.append((cursor.integer(), cursor.integer(), cursor.integer()))
        return np.array(rows, np.int32).reshape(-1, 3)
    data = np.frombuffer(cursor.data, np.int8, offset=cursor.position)
    # A first pass with nowhere to write, so that a false count allocates nothing.
    size = _walk_indexes(data, count, np.empty((0, 3), np.int32))
    if size < 0:
        raise Damaged("the indexes are damaged, or the file is truncated")
    indexes = np.empty((count, 3), np.int32)
    _walk_indexes(data, count, indexes)
    cursor.position += size
    return indexes


@njit(cache=True, nogil=True)
def _walk_indexes(data: np.ndarray, count: int, out: np.ndarray) -> int:
    """Decode `count` entries into `out`, unless it is empty. Return the bytes they take, or -1."""
    n = t = x = place = 0
    for row in range(count):
        if place >= len(data):
            return -1
        step = data[np.uint64(place)]
        if -_MAX_STEP <= step <= _MAX_STEP:
            t, place = t + step, place + 1
        elif (
            step == _ESCAPE and place + 16 <= len(data) and data[place + 1] == data[place + 6] == data[place + 11] == 4
        ):
            if len(out):
                n, t, x = _int32_at(data, place + 2), _int32_at(data, place + 7), _int32_at(data, place + 12)
            place += 16
        else:
            return -1
        if len(out):
            out[row, 0], out[row, 1], out[row, 2] = n, t, x
    return place


@njit(cache=True, nogil=True, inline="always")
def _int32_at(data: np.ndarray, place: int) -> int:
    low = (data[place] & 0xFF) | (data[place + 1] & 0xFF) << 8 | (data[place + 2] & 0xFF) << 16
    return low | data[place + 3] << 24

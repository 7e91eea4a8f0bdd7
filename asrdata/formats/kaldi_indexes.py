"""nnet3's lists of indexes: (sequence, time, spare) for each row of an input or output."""

import numpy as np

from asrdata.formats.compiling import compiled
from asrdata.formats.kaldi_io import Cursor, Damaged
from asrdata.formats.kaldi_matrix import Matrix

_ESCAPE = 127  # then three integers follow: the absolute (n, t, x)
_MAX_STEP = 124


def read_indexes(cursor: Cursor) -> Matrix:
    """They are decoded when an archive is indexed, and only skipped when a batch is loaded."""
    cursor.expect("<I1V>")
    count = cursor.count()
    if not cursor.binary:
        rows = []
        for _ in range(count):
            cursor.expect("<I1>")
            rows.append((cursor.integer(), cursor.integer(), cursor.integer()))
        return Matrix((count, 3), np.array(rows, np.int32).reshape(-1, 3).__getitem__)
    data = np.frombuffer(cursor.data, np.int8, offset=cursor.position)
    if (size := _size(data, count)) < 0:
        raise Damaged("the indexes are damaged, or the file is truncated")
    cursor.position += size
    return Matrix((count, 3), lambda chosen: _decode(data, count)[chosen])


@compiled
def _size(data: np.ndarray, count: int) -> int:
    """Return the bytes that `count` entries take, or -1."""
    place = 0
    for _ in range(count):
        if place >= len(data):
            return -1
        if -_MAX_STEP <= data[np.uint64(place)] <= _MAX_STEP:
            place += 1
        elif data[place] == _ESCAPE and place + 16 <= len(data):
            if not data[place + 1] == data[place + 6] == data[place + 11] == 4:  # each integer's width
                return -1
            place += 16
        else:
            return -1
    return place


@compiled
def _decode(data: np.ndarray, count: int) -> np.ndarray:
    """For bytes that `_size` has accepted."""

    def int32_at(place: int) -> int:
        low = (data[place] & 0xFF) | (data[place + 1] & 0xFF) << 8 | (data[place + 2] & 0xFF) << 16
        return low | data[place + 3] << 24

    out = np.empty((count, 3), np.int32)
    n = t = x = place = 0
    for row in range(count):
        if data[place] == _ESCAPE:
            n, t, x = int32_at(place + 2), int32_at(place + 7), int32_at(place + 12)
            place += 16
        else:
            t, place = t + data[place], place + 1
        out[row, 0], out[row, 1], out[row, 2] = n, t, x
    return out

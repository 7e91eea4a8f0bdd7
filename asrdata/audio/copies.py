"""Finding the recordings that are copies of each other, from their fingerprints.

The anchor frames of all recordings go into a hash table, and every frame with sound is looked up in it. A hit gives
two recordings and the lag between them. They are copies if, at that lag, they agree wherever they overlap. So two
calls that only share their hold music are not.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import njit

from asrdata.audio.fingerprint import BITS, FRAMES_PER_SECOND, IS_ANCHOR, IS_SOUND
from asrdata.core.parallel import map_threads
from asrdata.core.tables import Ragged

_BYTES_PER_ANCHOR = 16
_KEY_BITS = 22  # of the lowest bands, which codecs keep best. A hit has the same key as an anchor,
_LATER_FRAMES, _MOST_HIT_ERRORS = 8, 10  # and few errors in its other bits and those of a later frame
_MOST_TRIED = 8  # hits of one frame
_LEAST_SOUND_FRAMES = 50
_MOST_ERRORS = 0.26 * BITS  # in a frame, on average. Unrelated sounds differ in half of their bits.
_STRETCH_FRAMES, _MOST_STRETCH_ERRORS = 25, 0.42 * BITS  # the same for any quarter of a second of sound
_STRICT_FRAMES, _DROPOUT_SHARE = 60 * FRAMES_PER_SECOND, 0.02  # a longer copy may have some dropouts
_ROWS_AT_ONCE = 256

_kernel = njit(cache=True, nogil=True)


class Copy(NamedTuple):
    row: int
    other: int  # it is the longer of the two
    start: float  # seconds into `other` at which `row` starts; negative if it starts earlier
    at: float  # seconds into `row` at which the two certainly have sound
    seconds: float  # of sound in common
    share: float  # of all the sound in `row`


def find_copies(fingerprints: Ragged, order: np.ndarray, index_bytes: int) -> Iterator[Copy]:
    """Yield each pair once. Of many copies of one recording, each is paired at least with the first in `order`.

    An index that would not fit in `index_bytes` is divided by key, and each part costs another pass over the rows.
    """
    codes, offsets = fingerprints.values, fingerprints.offsets
    anchors, sounds = _counts(codes, offsets)
    passes, seen = max(-(-anchors * _BYTES_PER_ANCHOR // index_bytes), 1), set()
    for part in range(passes):
        index = _index(codes, offsets, order, part, passes, min(anchors // 4, 1 << _KEY_BITS) // passes + 1)
        search = partial(_search, codes, offsets, sounds, part, passes, *index)
        for matches in map_threads(search, range(0, len(fingerprints), _ROWS_AT_ONCE), "Looking for copies", 1):
            for row, other, *found in matches:
                if (row, other) not in seen:
                    seen.add((row, other))
                    lag, hit, common = (frames / FRAMES_PER_SECOND for frames in found)
                    yield Copy(row, other, lag, hit, common, found[-1] / int(sounds[row]))
        del index, search  # before the next part takes as much


@_kernel
def _counts(codes: np.ndarray, offsets: np.ndarray) -> tuple[int, np.ndarray]:
    """Count all anchors, and each row's frames with sound."""
    anchors, sounds = 0, np.zeros(len(offsets) - 1, np.int64)
    for row in range(len(sounds)):
        for at in range(offsets[row], offsets[row + 1]):
            anchors += codes[at] & IS_ANCHOR != 0
            sounds[row] += codes[at] & IS_SOUND != 0
    return anchors, sounds


@_kernel
def _bucket(code: int, part: int, passes: int, buckets: int) -> int:
    """Return -1 for a key of another pass."""
    mixed = code * 0x9E3779B1 % (1 << _KEY_BITS)
    return mixed // passes % buckets if mixed % passes == part else -1


@_kernel
def _index(
    codes: np.ndarray, offsets: np.ndarray, order: np.ndarray, part: int, passes: int, buckets: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each bucket's start, and for each anchor its position, and its own and a later frame's bits."""
    starts = np.zeros(buckets + 2, np.int64)
    for row in order:
        for at in range(offsets[row], offsets[row + 1] - _LATER_FRAMES):
            bucket = _bucket(codes[at], part, passes, buckets) if codes[at] & IS_ANCHOR else -1
            starts[bucket + 2] += bucket >= 0
    starts = np.cumsum(starts)
    positions, keys = np.empty(starts[-1], np.int64), np.empty((starts[-1], 2), np.uint32)
    for row in order:
        for at in range(offsets[row], offsets[row + 1] - _LATER_FRAMES):
            bucket = _bucket(codes[at], part, passes, buckets) if codes[at] & IS_ANCHOR else -1
            if bucket >= 0:
                entry = starts[bucket + 1]
                positions[entry], keys[entry, 0], keys[entry, 1] = at, codes[at], codes[at + _LATER_FRAMES]
                starts[bucket + 1] += 1
    return starts, positions, keys


@_kernel
def _search(
    codes: np.ndarray,
    offsets: np.ndarray,
    sounds: np.ndarray,
    part: int,
    passes: int,
    starts: np.ndarray,
    positions: np.ndarray,
    keys: np.ndarray,
    first: int,
) -> list[tuple[int, int, int, int, int]]:
    """Return the shorter row, the longer, the lag, the hit and the frames of sound in common."""
    found = []
    for row in range(first, min(first + _ROWS_AT_ONCE, len(sounds))):
        begin, end = offsets[row], offsets[row + 1]
        paired, rejected = {row}, {(row, 0)}
        for at in range(begin, end - _LATER_FRAMES):
            code, later, tried = codes[at], codes[at + _LATER_FRAMES], 0
            bucket = _bucket(code, part, passes, len(starts) - 2) if code & IS_SOUND else -1
            if bucket < 0:
                continue
            for entry in range(starts[bucket], starts[bucket + 1]):
                errors = _errors(keys[entry, 0], code) + _errors(keys[entry, 1], later)
                if errors > _MOST_HIT_ERRORS or (keys[entry, 0] ^ code) % (1 << _KEY_BITS):
                    continue
                tried += not begin <= positions[entry] < end
                if tried > _MOST_TRIED:
                    break
                other = np.searchsorted(offsets, positions[entry], side="right") - 1
                if other in paired or (other, positions[entry] - at) in rejected:
                    continue
                one, two = (row, at - begin), (other, positions[entry] - offsets[other])
                if (end - begin, other) > (offsets[other + 1] - offsets[other], row):
                    one, two = two, one
                (short, hit), long, lag = one, two[0], two[1] - one[1]
                shorter, longer = codes[offsets[short] : offsets[short + 1]], codes[offsets[long] : offsets[long + 1]]
                frames = _agreement(shorter, longer, lag, hit, sounds[short])
                if frames:
                    paired.add(other)
                    found.append((short, long, lag, hit, frames))
                else:
                    rejected.add((other, positions[entry] - at))
    return found


@_kernel
def _agreement(shorter: np.ndarray, longer: np.ndarray, lag: int, hit: int, sound: int) -> int:
    """Count the frames with sound in the overlap, or return 0 at the first sign that the two differ there."""
    start, stop = max(-lag, 0), min(len(shorter), len(longer) - lag)
    recent = np.zeros(_STRETCH_FRAMES, np.int64)
    frames = total = stretch = dropouts = 0
    for step in range(stop - start):
        at = start + (hit - start + step) % (stop - start)
        if shorter[at] & IS_SOUND:
            errors, slot = _errors(shorter[at], longer[at + lag]), frames % _STRETCH_FRAMES
            frames, total, stretch, recent[slot] = frames + 1, total + errors, stretch + errors - recent[slot], errors
            dropouts += stretch > _MOST_STRETCH_ERRORS * _STRETCH_FRAMES
            if dropouts > _DROPOUT_SHARE * max(min(sound, stop - start) - _STRICT_FRAMES, 0):
                return 0
    return frames if frames >= _LEAST_SOUND_FRAMES and total <= _MOST_ERRORS * frames else 0


@_kernel
def _errors(one: int, other: int) -> int:
    bits, count = np.int64(one ^ other) % (1 << BITS), 0
    while bits:  # the compiler makes one instruction of this
        bits, count = bits & (bits - 1), count + 1
    return count

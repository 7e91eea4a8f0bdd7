"""Where an epoch ends and validates when the Trainer gives those as shares, and the world size changed within it."""

from collections.abc import Sequence
from typing import Any


def end_and_marks(stretches: Sequence[tuple[int, int]], limit: float, interval: Any) -> tuple[int, set[int] | None]:
    """Return the epoch's last step, and the steps after which it validates, or None if `interval` is no share.

    A stretch is the step at which a world size took over, and the length of the whole epoch under it. What was
    still ahead at each change keeps its share of the rest of the epoch.

    >>> end_and_marks([(0, 12), (5, 8)], limit=1.0, interval=0.5)
    (8, {8, 6})
    """
    (_, length), *changes = stretches
    end = min(limit, length) if isinstance(limit, int) else int(length * limit)
    every = max(int(end * interval), 1) if isinstance(interval, float) else None
    marks = set(range(every, end + 1, every)) if every else None
    for done, new_length in changes:
        new_end = min(limit, new_length) if isinstance(limit, int) else _moved(end, done, length, new_length)
        marks = marks and {_moved(mark, done, end, new_end) for mark in marks}
        end, length = new_end, new_length
    return max(end, stretches[-1][0]), marks


def _moved(step: int, done: int, old_end: int, new_end: int) -> int:
    return step if step <= done else done - (done - step) * (new_end - done) // (old_end - done)

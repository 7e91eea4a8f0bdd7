"""Evaluation plans. The batches do not depend on the world size; only their dealing does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from asrdata.batching.batches import Batches, Rule, Sizes
from asrdata.batching.chunks import Chunks
from asrdata.batching.items import Items
from asrdata.batching.plan import FILLER, Plan, Request, to_grid

_WINDOW_ROWS = 64  # at least; the smaller a window, the less two ranks fetch twice where they share one
_WINDOWS_AHEAD = 2


def evaluation_plan(
    rule: Rule, sizes: Sizes, splits: Sequence[range], world_size: int, chunks: Chunks | None = None
) -> Plan:
    """Batch each split by itself or, given `chunks`, each chunk or few small ones. Then each rank gets one stretch."""
    bounds = [0, *(span.stop for span in splits)] if chunks is None else _window_bounds(chunks, splits)
    cuts = [rule.eval_batches(sizes.take(np.arange(start, stop))) for start, stop in pairwise(bounds)]
    batches = Batches.joined(cuts, np.diff(bounds).tolist()) if cuts else Batches(np.empty(0, int), np.zeros(1, int))
    count, steps, order = len(sizes), -(-len(batches) // world_size), np.arange(len(batches))
    items = Items(np.arange(count), np.broadcast_to(0, count), np.broadcast_to(1.0, count), sizes)
    if chunks is None:
        return Plan(0, items, batches, to_grid(order, steps, world_size))
    grid = np.hstack([to_grid(stretch, steps, 1) for stretch in np.array_split(order, world_size)])
    return _ChunkedPlan(0, items, batches, grid, chunks, np.array(bounds))


@dataclass(frozen=True)
class _ChunkedPlan(Plan):
    chunks: Chunks
    window_bounds: np.ndarray

    def request(self, step: int, rank: int) -> Request:
        request = super().request(step, rank)
        here = last = self._window_of(request.rows[0])
        if not request.is_filler:
            last = self._window_of(self.batches[next(b for b in self.grid[::-1, rank] if b != FILLER)][0])
        ahead = self._first_rows(here + 1, min(here + _WINDOWS_AHEAD, last) + 1)
        return replace(request, window=self._first_rows(here, here + 1), next_window=ahead)

    def _window_of(self, row: int) -> int:
        return int(self.window_bounds.searchsorted(row, "right")) - 1

    def _first_rows(self, start: int, stop: int) -> tuple[int, ...]:
        first, last = self.chunks.bounds.searchsorted(self.window_bounds[[start, stop]])
        return self.chunks.first_rows(self.chunks.bounds[first:last])


def _window_bounds(chunks: Chunks, splits: Sequence[range]) -> list[int]:
    bounds, stops = [0], {span.stop for span in splits}
    for bound in chunks.bounds[1:].tolist():
        if bound in stops or bound - bounds[-1] >= _WINDOW_ROWS:
            bounds.append(bound)
    return bounds

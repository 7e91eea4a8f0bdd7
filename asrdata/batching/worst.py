"""The batches that need the most memory under a budget, and the search for the largest budget whose batches fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from asrdata.batching.batches import Batches, Sizes
from asrdata.batching.budget import Budget
from asrdata.batching.plan import Items, Plan, Request

_TOLERANCE = 0.05  # of the budget, at which the bisection ends


def least_budget(rule: Budget, sizes: Sizes) -> int:
    """Return the whole seconds that the costliest item needs in a batch of its own."""
    one_second = replace(rule, max_batch_seconds=1, max_batch_tokens=None, max_rows=None)
    return max(math.ceil(1 / one_second.capacities(sizes.costs, sizes).min() - 1e-9), 1)


@dataclass(frozen=True)
class WorstBatches:
    """A worst batch repeats one item for as many rows as a batch that holds it can have, in any epoch.

    Memory grows with the padded audio, with its square in attention, and with the labels in a decoder or a CTC loss.
    Each of these has its worst item, among those that can be read.
    """

    rule: Budget
    items: Items
    world_size: int
    is_readable: Callable[[int], bool] = lambda item: True

    def shapes(self, seconds: float) -> list[tuple[int, int]]:
        """Return each batch's item and number of rows."""
        sizes, rows = self.items.sizes, self._rows(seconds)
        costs, tokens = sizes.costs, np.ones(len(sizes)) if sizes.tokens is None else sizes.tokens
        needs = (costs**2, costs, tokens, costs * tokens)
        orders = (np.lexsort((tokens, rows * need))[::-1] for need in needs)
        worst = dict.fromkeys(next(filter(self.is_readable, map(int, order)), int(order[0])) for order in orders)
        return [(item, int(rows[item])) for item in worst]

    def request(self, item: int, rows: int) -> Request:
        return Plan(0, self.items, Batches.of_size(np.full(rows, item), rows), np.zeros((1, 1), int)).request(0, 0)

    def largest_budget(self, least: int, fits: Callable[[Request], bool]) -> int | None:
        """Double from `least`, then bisect. It stops where `max_rows` is reached, or an epoch is a single step."""
        sizes = self.items.sizes
        step = least if sizes.padded_length else 1
        most = least * min(int(self._rows(1e12).max()), math.ceil(len(sizes) / self.world_size))
        fits_shape = cache(lambda item, rows: fits(self.request(item, rows)))
        low, high, seconds = 0, None, least
        while True:
            if all(fits_shape(*shape) for shape in self.shapes(seconds)):
                low = seconds
            else:
                high = seconds
            if low in (0, most) or (high and high - low <= max(step, _TOLERANCE * low)):
                return low or None
            seconds = (low + high) // (2 * step) * step if high else min(2 * low, most)

    def _rows(self, seconds: float) -> np.ndarray:
        sizes = self.items.sizes
        capacities = replace(self.rule, max_batch_seconds=seconds).capacities(sizes.costs, sizes)
        # A batch of n rows needs n items that each allow so many.
        most = np.count_nonzero(np.sort(capacities)[::-1] >= np.arange(1, len(sizes) + 1))
        return capacities.clip(1, max(int(most), 1)).astype(int)

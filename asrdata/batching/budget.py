"""Batches of length neighbours that fit a budget once padded."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from asrdata.batching.batches import Batches, Epoch, Sizes, jitter_width, jittered, longest_first, noisy_longest_first
from asrdata.errors import ConfigError, check_choice, check_positive, check_range

_BISECTIONS = 12


@dataclass(frozen=True, kw_only=True)
class Budget:
    """As many length neighbours as fit the budget once padded, redrawn and shuffled each epoch.

    An item's capacity is the most rows that a batch holding it may have. The batch sizes are cut once from
    the capacities that the items would have at their worst, with the most noise and the longest draws. Each
    epoch sorts by noisy length and fills those same sizes. The n-th item has at least the capacity that
    the n-th slot was cut for, so no batch is over budget and the batch count never changes.

    An item that is over budget by itself follows `oversize`: a batch of its own, `drop` or `error`.
    """

    max_batch_seconds: float | str = 60.0  # "auto" is replaced by a number before an epoch is planned
    max_batch_tokens: int | None = None
    max_rows: int | None = None
    quadratic_seconds: float | None = None
    jitter_stdev: float = 0.07
    oversize: str = "alone"
    eval_batch_size: int | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.max_batch_seconds, str):
            check_positive("batching.max_batch_seconds", self.max_batch_seconds)
        elif self.max_batch_seconds != "auto":
            raise ConfigError(f"batching.max_batch_seconds={self.max_batch_seconds} must be a number or auto.")
        check_positive("batching.quadratic_seconds", self.quadratic_seconds)
        for key in ("max_batch_tokens", "max_rows", "eval_batch_size"):
            check_range(f"batching.{key}", getattr(self, key), 1)
        check_range("batching.jitter_stdev", self.jitter_stdev, 0, 1000)
        check_choice("batching.oversize", self.oversize, ("alone", "drop", "error"))

    def train_batches(self, epoch: Epoch) -> Batches:
        return self.cut_evenly(epoch, jitter_width(epoch.envelope.costs, self.jitter_stdev), epoch.world_size)

    def cut_evenly(self, epoch: Epoch, width: float, multiple: int) -> Batches:
        """Batch with up to `width` of noise, evenly over the fewest batches that are a multiple of `multiple`."""
        keys, sorted_lengths = jittered(epoch, width), np.sort(epoch.envelope.costs)

        def reach(noisy: np.ndarray) -> np.ndarray:
            """The longest that an item sorted at or below each noisy length can really be."""
            if epoch.varies:
                return np.minimum(noisy, sorted_lengths[-1])
            return sorted_lengths[np.searchsorted(sorted_lengths, noisy, "right") - 1]

        order = noisy_longest_first(keys)
        if self._caps_labels(epoch.sizes):
            capacities = self.capacities(reach(keys[order]), epoch.sizes.take(order))
            order = order[np.argsort(capacities, kind="stable")]
            worst = self.capacities(reach(epoch.envelope.costs + width), epoch.envelope)
        else:
            worst = self.capacities(reach(sorted_lengths + width), epoch.envelope)
        worst.sort()
        bounds = _bounds(_cut(worst, _even_scale(worst, multiple)), len(order))
        return Batches(order, bounds, item_costs=self._costs(epoch.sizes.costs, epoch.sizes))

    def eval_batches(self, sizes: Sizes) -> Batches:
        order = longest_first(sizes.lengths)
        if self.eval_batch_size:
            return Batches.of_size(order, self.eval_batch_size)
        capacities = self.capacities(sizes.costs, sizes)
        order = order[np.argsort(capacities[order], kind="stable")]
        return Batches(order, _bounds(_cut(capacities[order], 1.0), len(order)))

    def over_budget(self, sizes: Sizes) -> np.ndarray:
        """Mark the items that exceed the budget even alone. An auto budget fits the longest item."""
        rule = replace(self, max_batch_seconds=1e12) if self.max_batch_seconds == "auto" else self
        return rule.capacities(sizes.costs, sizes) < 1

    def _caps_labels(self, sizes: Sizes) -> bool:
        return self.max_batch_tokens is not None and sizes.unit != "tokens" and sizes.tokens is not None

    def _costs(self, lengths: np.ndarray, sizes: Sizes) -> np.ndarray:
        if self.quadratic_seconds is None or sizes.unit not in ("frames", "samples"):
            return lengths
        return lengths + lengths**2 / self.quadratic_seconds

    def capacities(self, lengths: np.ndarray, sizes: Sizes) -> np.ndarray:
        """Return the most rows that a batch holding each item may have, were it of these lengths."""
        budget: float | str | None = self.max_batch_seconds
        if sizes.unit in ("tokens", "items"):
            key = "max_batch_tokens" if sizes.unit == "tokens" else "max_rows"
            if (budget := getattr(self, key)) is None:
                raise ConfigError(f"This data has no duration, so batching=budget needs batching.{key}.")
        if isinstance(budget, str):
            raise ConfigError(
                "batching.max_batch_seconds=auto is found by trying batches on a model, and there is none here. Set "
                "it to a number, such as the one that task=train reports with auto."
            )
        capacities = budget / np.maximum(self._costs(lengths, sizes), 1e-9)
        if self._caps_labels(sizes):
            assert sizes.tokens is not None and self.max_batch_tokens is not None
            capacities = np.minimum(capacities, self.max_batch_tokens / np.maximum(sizes.tokens, 1))
        return np.minimum(capacities, self.max_rows or np.inf)


def _cut(capacities: np.ndarray, scale: float) -> list[tuple[int, int]]:
    """Cut ascending capacities greedily, which gives the fewest batches. Return (rows, batches) runs."""
    runs, index, total = [], 0, len(capacities)
    floats: Sequence[float] = capacities.data
    while index < total:  # most of a small plan's time, so without calls to min and max
        capacity = floats[index] * scale
        rows = total if capacity > total else int(capacity) or 1
        count = -((index - bisect_left(floats, (rows + 1) / scale, index)) // rows) or 1
        runs.append((rows, count))
        index += rows * count
    return runs


def _bounds(runs: list[tuple[int, int]], total: int) -> np.ndarray:
    rows, counts = zip(*runs, strict=True)
    return np.concatenate([[0], np.cumsum(np.repeat(rows, counts)).clip(max=total)])


def _even_scale(capacities: np.ndarray, multiple: int) -> float:
    """Find the smallest share of the budget that needs no more steps than the whole budget does.

    The batches that complete the last step then come from all being a little smaller, instead of from a
    few being halved while the other ranks wait.
    """

    def count(scale: float) -> int:
        return sum(batches for _, batches in _cut(capacities, scale))

    fewest = count(1.0)
    if fewest % multiple == 0:
        return 1.0
    target = fewest + -fewest % multiple
    low, high = 0.0, 1.0
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (low, middle) if count(middle) <= target else (middle, high)
    return high

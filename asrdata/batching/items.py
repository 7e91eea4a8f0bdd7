"""What a rule cuts into batches: rows as they were drawn for one epoch, each alone or packed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from asrdata.batching.batches import Batches, Sizes

MOST_COPIES = 1000


@dataclass(frozen=True)
class Items:
    """`rows`, `copies` and `speeds` describe utterances. A row with a weight may be several, told apart by `copies`.

    `sizes` describes items. Each is one utterance, unless `packs` lists the utterances that each joins.
    """

    rows: np.ndarray
    copies: np.ndarray
    speeds: np.ndarray
    sizes: Sizes
    packs: Batches | None = None
    spoken: np.ndarray | None = None  # with `packs`: each utterance's seconds

    def __len__(self) -> int:
        return len(self.sizes)

    def names(self) -> np.ndarray:
        """Return a number for each item that no other item of the epoch has."""
        names = self.rows * (MOST_COPIES + 1) + self.copies
        return names if self.packs is None else self.packs.largest(names)

    def members(self, batches: Batches) -> Batches:
        """Turn batches of items into batches of utterances."""
        if self.packs is None:
            return batches
        packs = self.packs.take(batches.order)
        return Batches(packs.order, packs.bounds[batches.bounds])

    def take(self, items: np.ndarray) -> "Items":
        places, packs, spoken = items, None, None
        if self.packs is not None and self.spoken is not None:
            taken = self.packs.take(items)
            places, packs, spoken = (
                taken.order,
                Batches(np.arange(len(taken.order)), taken.bounds),
                self.spoken[taken.order],
            )
        return Items(self.rows[places], self.copies[places], self.speeds[places], self.sizes.take(items), packs, spoken)

    @staticmethod
    def joined(several: Sequence["Items"]) -> "Items":
        packs = [some.packs for some in several if some.packs is not None]
        return Items(
            np.concatenate([some.rows for some in several]),
            np.concatenate([some.copies for some in several]),
            np.concatenate([some.speeds for some in several]),
            several[0].sizes.followed_by([some.sizes for some in several[1:]]),
            Batches.joined(packs, [len(some.rows) for some in several]) if packs else None,
            np.concatenate([some.spoken for some in several if some.spoken is not None]) if packs else None,
        )

"""A plan: the batch of every rank at every step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from asrdata.batching.batches import Batches
from asrdata.batching.items import Items

FILLER = -1


@dataclass(frozen=True)
class Request:
    """All that is needed to load one batch, so that a worker keeps no state about the epoch."""

    epoch: int
    rows: list[int]
    speeds: list[float]
    copies: list[int]
    is_filler: bool = False
    packs: list[int] | None = None  # where utterances are packed: equal numbers mark those that share a batch row
    window: tuple[int, ...] = ()  # in a windowed plan: one row of each chunk that the rank is working through
    next_window: tuple[int, ...] = ()  # the same for the chunks that it needs after those

    def members(self) -> list[list[int]]:
        """Return, for each row of the batch, the places in `rows` of what it joins, in their spoken order."""
        if not self.packs:
            return [[place] for place in range(len(self.rows))]
        joined: dict[int, list[int]] = {}
        for place, pack in enumerate(self.packs):
            joined.setdefault(pack, []).append(place)
        return list(joined.values())

    def only(self, places: Sequence[int]) -> "Request":
        return replace(
            self,
            rows=[self.rows[place] for place in places],
            speeds=[self.speeds[place] for place in places],
            copies=[self.copies[place] for place in places],
            packs=self.packs and [self.packs[place] for place in places],
        )


class Schedule(Protocol):
    """What a loader needs of a plan, which need not be in memory whole."""

    @property
    def steps(self) -> int: ...

    def requests(self, rank: int) -> Iterator[Request]: ...


@dataclass(frozen=True)
class Plan:
    """`grid[step, rank]` is an index into `batches`, or `FILLER` where the rank has none."""

    epoch: int
    items: Items
    batches: Batches
    grid: np.ndarray

    @property
    def steps(self) -> int:
        return len(self.grid)

    @property
    def world_size(self) -> int:
        return self.grid.shape[1]

    def request(self, step: int, rank: int) -> Request:
        batch = self.grid[step, rank]
        chosen = self.filler_item() if batch == FILLER else self.batches[batch]
        items, packs = self.items, None
        if items.packs is not None:
            members = items.packs.take(chosen)
            chosen, packs = members.order, members.homes().tolist()
        rows, speeds, copies = (column[chosen].tolist() for column in (items.rows, items.speeds, items.copies))
        return Request(self.epoch, rows, speeds, copies, bool(batch == FILLER), packs)

    def requests(self, rank: int) -> Iterator[Request]:
        return (self.request(step, rank) for step in range(self.steps))

    def filler_item(self) -> np.ndarray:
        """A filler repeats the shortest item of the last batch."""
        last = self.batches[len(self.batches) - 1] if len(self.batches) else np.arange(len(self.items))
        return last[[self.items.sizes.lengths[last].argmin()]]


def to_grid(order: np.ndarray, steps: int, world_size: int) -> np.ndarray:
    return np.concatenate([order, np.full(steps * world_size - len(order), FILLER)]).reshape(steps, world_size)

"""A source turns one request into one batch."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from asrdata.batching.plan import Request
from asrdata.seeding import generator


@dataclass(kw_only=True)
class Part(ABC):
    """One opened split. Workers receive it, so it holds memory-mapped columns and no open handle."""

    name: str
    fingerprint: str  # of ids, lengths and text; never of paths or file times
    excluded: int = 0  # rows that corpus.exclude left out

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def id(self, row: int) -> str: ...


P = TypeVar("P", bound=Part)


class Rows(Generic[P]):
    """Several splits numbered as one run of rows."""

    def __init__(self, parts: Sequence[P]) -> None:
        self.parts = list(parts)
        self._starts = [0, *accumulate(map(len, parts))]
        self.spans = [range(start, stop) for start, stop in pairwise(self._starts)]

    def __len__(self) -> int:
        return self._starts[-1]

    def locate(self, row: int) -> tuple[P, int]:
        number = bisect_right(self._starts, row) - 1
        return self.parts[number], row - self._starts[number]

    def id(self, row: int) -> str:
        part, local = self.locate(row)
        return part.id(local)


@dataclass(kw_only=True)
class Source(ABC, Generic[P]):
    rows: Rows[P]
    training: bool
    seed: int

    @abstractmethod
    def load(self, request: Request) -> Any: ...

    def receive(self, loaded: Any) -> Any:
        """Turn what a worker loaded into what the caller gets, in the caller's process."""
        return loaded

    def _generator(self, request: Request, place: int) -> np.random.Generator:
        """Keyed by the id, so an item's draws do not depend on its batch, worker or rank."""
        return generator(self.seed, "item", request.epoch, self.rows.id(request.rows[place]), request.copies[place])

    def _common(self, request: Request) -> dict[str, Any]:
        """The fields that every batch has."""
        parts = self.rows.parts if self.training else [self.rows.locate(request.rows[0])[0]]
        return {
            "ids": [self.rows.id(row) for row in request.rows],
            "split": "+".join(part.name for part in parts),
            "is_filler": torch.from_numpy(np.full(len(request.rows), request.is_filler)),
        }

"""Integer totals that are summed over the ranks before anything is divided."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import torch
from torchmetrics import Metric

from asrdata.loading.batch import Batch

# Real numbers are summed as multiples of this, because a sum of floats depends on its order.
QUANTUM = 2.0**-28


class Totals(Metric):
    """With `split`, batches of other splits are ignored. Every rank must call `compute` together."""

    names: ClassVar[tuple[str, ...]]
    full_state_update = False
    is_differentiable = False
    totals: torch.Tensor

    def __init__(self, split: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.split = split
        self.add_state("totals", torch.zeros(len(self.names), dtype=torch.int64), dist_reduce_fx="sum")

    def _add(self, batch: Batch, rows: Iterable[Sequence[int]]) -> None:
        """Add one row of counts for each id in the batch."""
        if self.split in (None, batch.split):
            pairs = zip(rows, batch.is_filler.tolist(), strict=True)
            real = torch.tensor([row for row, is_filler in pairs if not is_filler], dtype=torch.int64)
            self.totals += real.reshape(-1, len(self.names)).sum(0).to(self.totals.device)

    def _named(self) -> dict[str, torch.Tensor]:
        # On the CPU, since some accelerators have no float64.
        return dict(zip(self.names, self.totals.to("cpu", copy=True), strict=True))


def ratio(part: torch.Tensor, whole: torch.Tensor) -> torch.Tensor:
    return part.double() / whole.clamp_min(1)


def quanta(value: float) -> int:
    """A loss that diverged counts as a million, so that it is the worst result and not a crash."""
    return round((value if abs(value) < 1e6 else 1e6) / QUANTUM)

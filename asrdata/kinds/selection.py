"""Which training rows are kept, and why the others are not."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from asrdata.batching.batches import Rule, Sizes
from asrdata.errors import ConfigError, check_range
from asrdata.loading.rows import Rows


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Filters apply to training only: every evaluation row is scored."""

    min_seconds: float | None = None
    max_seconds: float | None = None
    min_frames: int | None = None
    max_tokens: int | None = None
    ctc_subsampling: int | None = None

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            check_range(f"filter.{key}", value, 0)

    def rejections(
        self, plain: Sizes, fastest: Sizes, slowest: Sizes, ctc_frames: np.ndarray | None
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each reason with the rows that it rejects. A row must suit the model at every speed."""
        if plain.unit in ("frames", "samples"):
            if self.min_seconds is not None:
                yield (f"shorter than filter.min_seconds={self.min_seconds:g}", plain.lengths < self.min_seconds)
            if self.max_seconds is not None:
                yield f"longer than filter.max_seconds={self.max_seconds:g}", plain.lengths > self.max_seconds
        if self.min_frames is not None and ctc_frames is not None:
            yield f"shorter than filter.min_frames={self.min_frames}", fastest.extents < self.min_frames
        if self.max_tokens is not None and plain.tokens is not None:
            yield f"longer than filter.max_tokens={self.max_tokens}", plain.tokens > self.max_tokens
        if self.ctc_subsampling and ctc_frames is not None:
            reason = f"too short for their CTC labels after subsampling by {self.ctc_subsampling}"
            yield reason, fastest.extents // self.ctc_subsampling < ctc_frames
        if plain.padded_length is not None:
            yield (f"longer than the features' {plain.padded_length:g} s", slowest.lengths > plain.padded_length)


@dataclass(frozen=True)
class Selection:
    kept: np.ndarray
    exclusions: dict[str, int]  # each row counts under the first reason that rejects it
    over_budget: int  # kept rows that exceed the budget even in a batch of their own


def select(rows: Rows, rejections: Iterator[tuple[str, np.ndarray]], rule: Rule, slowest: Sizes) -> Selection:
    keep = np.ones(len(rows), bool)
    exclusions: dict[str, int] = {}

    def reject(reason: str, rejected: np.ndarray) -> None:
        if count := int((keep & rejected).sum()):
            exclusions[reason] = count
            keep[rejected] = False

    for reason, rejected in rejections:
        reject(reason, rejected)
    over = keep & rule.over_budget(slowest) if hasattr(rule, "over_budget") else np.zeros_like(keep)
    policy = getattr(rule, "oversize", "alone")
    if policy == "error" and over.any():
        raise ConfigError(
            f"{rows.id(int(over.argmax()))} and {over.sum() - 1} more exceed the batch budget by themselves. "
            "Raise the budget, or set batching.oversize to alone or drop."
        )
    if policy == "drop":
        reject("over the budget by themselves (batching.oversize=drop)", over)
    if not keep.any():
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in exclusions.items())
        raise ConfigError(f"Nothing is left to train on: {reasons}. Loosen the filters.")
    return Selection(np.flatnonzero(keep), exclusions, int((keep & over).sum()))

"""From the training rows to their weights, their planner, and what a resume must find unchanged."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from asrdata.allow import Allowed
from asrdata.batching import Budget, Packing, Rule, Sampler, Sizes, Windows
from asrdata.batching.batches import Grouped
from asrdata.batching.chunks import LOOSE, Chunks
from asrdata.batching.packing import PackedDraws, Packer, packer_for
from asrdata.batching.plan import MOST_COPIES
from asrdata.batching.planner import Drawn, Planner
from asrdata.batching.population import Groups, Perturb, Population, copies_of, row_blocks
from asrdata.batching.windowed.planner import WindowedPlanner
from asrdata.core.cache import Cache
from asrdata.core.fingerprints import fingerprint, settings_of
from asrdata.errors import ConfigError
from asrdata.loading.rows import Rows
from asrdata.manifest.splits import Splits
from asrdata.pipelines.columns import by_column, by_split, unwanted
from asrdata.pipelines.selection import Filter, Rejection, Selection, select
from asrdata.text.tokenized import Tokenized


@dataclass(kw_only=True)
class PlanInputs:
    """All that planning knows of some rows. Functions of rows take distinct ones in ascending order."""

    rows: Rows
    sizes_of: Callable[[np.ndarray], Sizes]
    tokenized: Sequence[Tokenized] = ()  # each split's labels
    ctc_frames_of: Callable[[np.ndarray], np.ndarray] | None = None  # the fewest frames that CTC needs for the labels
    unusable: Callable[[], Mapping[str, Sequence[np.ndarray]]] = dict  # under each reason, marks on each split's rows
    chunk_columns: Sequence[tuple[np.ndarray, np.ndarray]] = ()  # for each split: its rows' chunks, and their bytes
    is_chunked: bool = False  # whether any row can be had only by fetching its whole chunk
    speeds: Sequence[float] = (1.0,)
    perturb: Perturb = lambda sizes, speeds: sizes
    sample_rate: int = 0  # at which rows are packed, if they can be
    languages_of: Callable[[Rows], np.ndarray] | None = None  # only rows with the same number are packed together
    identify: Callable[[], dict[str, Any]] = dict  # what else a resume must find unchanged, if its checkpoint has it

    @cached_property
    def chunks(self) -> Chunks:
        loose = [(np.broadcast_to(LOOSE, len(split)), np.empty(0, np.int64)) for split in self.rows.splits]
        return Chunks.of(self.chunk_columns or loose)


@dataclass(frozen=True)
class Balance:
    groups: Groups | None  # None where every row appears once
    lengths: dict[str, tuple[float, float]]  # with `balance_by`: each value's total length, and that in an epoch


@dataclass(kw_only=True)
class Planning:
    """Each thing is worked out when it is first needed. For a windowed plan, that takes a few bytes per row."""

    inputs: PlanInputs
    splits: Splits
    rule: Rule
    sampler: Sampler
    filter: Filter
    packing: Packing
    windows: Windows
    seed: int
    cache: Cache
    allow: Allowed
    _planners: dict[bool, Planner | WindowedPlanner] = field(default_factory=dict)

    @cached_property
    def selection(self) -> Selection:
        inputs = self.inputs
        unusable = inputs.unusable()
        conditions = list(unwanted(inputs.rows, self.filter.where or {}, self.cache, self.allow))

        def judge(indices: np.ndarray) -> tuple[list[Rejection], Sizes, Sizes]:
            plain = inputs.sizes_of(indices)
            fastest, slowest = (
                inputs.perturb(plain, np.array(speed)) if speed != 1 else plain
                for speed in (max(inputs.speeds), min(inputs.speeds))
            )
            by_value = [Rejection(why, rejected[values.numbers[indices]]) for why, values, rejected in conditions]
            by_value += [Rejection(why, inputs.rows.gather(marks, indices)) for why, marks in unusable.items()]
            # A packed utterance needs one more frame, for the space that joins it to the next.
            ctc_frames = inputs.ctc_frames_of(indices) + self.packing.pack if inputs.ctc_frames_of else None
            return [*by_value, *self.filter.rejections(plain, fastest, slowest, ctc_frames)], plain, slowest

        return select(inputs.rows, judge, self.rule)

    @cached_property
    def balance(self) -> Balance:
        if self.splits.balance_by is not None and self.selection.largest.groups is not None:
            raise ConfigError("corpus.balance_by cannot be used with examples that are batched by their shape.")
        return balance(self.inputs.rows, self.splits, self.selection.keep, self.inputs.sizes_of, self.cache)

    @cached_property
    def packer(self) -> Packer | None:
        if not self.packing.pack:
            return None
        return packer_for(self.packing, self._population, self.rule, self.inputs.sample_rate, self.filter.max_tokens)

    @property
    def lacks_budget(self) -> bool:
        """Whether `max_batch_seconds=auto` has yet to be replaced by a number."""
        is_auto = isinstance(self.rule, Budget) and self.rule.max_batch_seconds == "auto"
        return is_auto and self.selection.largest.unit in ("frames", "samples")

    def with_budget(self, seconds: float) -> "Planning":
        """Return a copy with this budget. Under `auto`, only the planners depend on it, so the rest is kept."""
        assert isinstance(self.rule, Budget)
        other = copy(self)
        other.rule, other._planners = replace(self.rule, max_batch_seconds=seconds), {}
        return other

    def planner(self, windowed: bool) -> Planner | WindowedPlanner:
        if windowed not in self._planners:
            rule = rule_for(self.rule, self.selection.largest)
            self._planners[windowed] = (
                WindowedPlanner(rule, self.sampler, self._population, self.inputs.chunks, self.windows, self.packer)
                if windowed
                else Planner(rule, self.sampler, self._draws, seed=self.seed)
            )
        return self._planners[windowed]

    def identity(self, windowed: bool) -> dict[str, Any]:
        """What the first release lacks adds to this only where it is used, so its checkpoints still match."""
        batching = settings_of(self.rule) | {
            "sampler": settings_of(self.sampler)["kind"],
            "seed": self.seed,
            "speeds": list(map(float, self.inputs.speeds)),
            "weights": list(map(float, self.splits.weights or ())),
        }
        inputs, population = self.inputs, self._population
        more: list[object] = []
        if self.splits.balance_by is not None:
            batching |= {"balance_by": self.splits.balance_by, "temperature": self.splits.temperature}
            more += [population.groups.numbers, population.groups.weights] if population.groups else []
        if self.packer:
            batching |= {"pack_seconds": self.packer.seconds, "unpacked_fraction": self.packing.unpacked_fraction}
            tokens = [fingerprint(inputs.sizes_of(block).tokens) for block in row_blocks(len(inputs.rows))]
            more += [population.languages, self.packer.token_limit, tokens]
        if windowed:
            windows = self.windows
            batching |= {"window_chunks": windows.window_chunks, "window_megabytes": windows.window_megabytes}
            selection = fingerprint(self.selection.digest, inputs.chunks.bounds, inputs.chunks.sizes, *more)
        else:
            selection = fingerprint(self.selection.kept, self._draws.ceiling.extents.astype(np.int64), *more)
        corpus = fingerprint([split.fingerprint for split in inputs.rows.splits])
        return {"corpus": corpus, "batching": batching, "selection": selection} | inputs.identify()

    @cached_property
    def _population(self) -> Population:
        inputs = self.inputs
        return Population(
            keep=self.selection.keep,
            sizes_of=inputs.sizes_of,
            largest=self.selection.largest,
            seed=self.seed,
            speeds=inputs.speeds,
            perturb=inputs.perturb,
            groups=self.balance.groups,
            languages=inputs.languages_of(inputs.rows) if self.packing.pack and inputs.languages_of else None,
        )

    @cached_property
    def _draws(self) -> Drawn:
        return PackedDraws(self._population, self.packer) if self.packer else self._population.draws()


def rule_for(rule: Rule, sizes: Sizes) -> Rule:
    return rule if sizes.groups is None else Grouped(rule)


def check_balance(splits: Splits) -> None:
    if splits.balance_by is None:
        return
    if splits.temperature is None:
        raise ConfigError(
            "corpus.balance_by needs corpus.temperature: 1 keeps the groups' shares, 2 samples them by the square "
            "root of their hours, and 100 makes them about equal."
        )
    if not splits.temperature > 0:
        raise ConfigError(f"corpus.temperature={splits.temperature} must be a number above 0.")


def balance(
    rows: Rows, splits: Splits, keep: np.ndarray, sizes_of: Callable[[np.ndarray], Sizes], cache: Cache
) -> Balance:
    """Balancing keeps the epoch's length. A split's weight then multiplies what it gives."""
    weights = np.array(splits.weights or [1] * len(rows.splits), float)
    if not any(weight and keep[span.start : span.stop].any() for span, weight in zip(rows.spans, weights, strict=True)):
        raise ConfigError("corpus.weights leaves nothing to train on. Give a split a weight above 0.")
    if splits.balance_by is None or splits.temperature is None:
        is_weighted = (weights != 1).any()
        return Balance(Groups(numbers=by_split(rows).numbers, weights=weights.tolist()) if is_weighted else None, {})

    column = str(splits.balance_by)
    values = by_split(rows) if column == "split" else by_column(rows, column, cache, "corpus.balance_by")
    # A group is a value among the splits of one weight, so a value is not cut up where splits weigh the same.
    levels, level_of_split = np.unique(weights, return_inverse=True)
    shape = (len(levels), len(values.names))
    numbers = values.numbers.astype(np.min_scalar_type(shape[0] * shape[1]))
    for span, level in zip(rows.spans, level_of_split.tolist(), strict=True):
        numbers[span.start : span.stop] += level * shape[1]
    counts, lengths = np.zeros(shape, np.int64), np.zeros(shape)
    for indices in row_blocks(len(rows)):
        if len(kept := indices[keep[indices]]):
            counts += np.bincount(numbers[kept], minlength=counts.size).reshape(shape)
            lengths += np.bincount(numbers[kept], sizes_of(kept).lengths, counts.size).reshape(shape)

    before = lengths[levels > 0].sum(axis=0)
    shares = (before / before.max()) ** (1 / splits.temperature) * (before > 0)
    factors = levels[:, None] * shares / shares.sum() * before.sum() / np.where(before > 0, before, 1) * (counts > 0)
    if factors.max() > MOST_COPIES:
        name = values.names[int(factors.max(axis=0).argmax())]
        raise ConfigError(
            f"Balancing would repeat the rows with {column}={name!r} {factors.max():,.0f} times in an epoch, and "
            f"the limit is {MOST_COPIES:,}. Lower corpus.temperature, or leave them out with filter.where."
        )
    # Rounded, so that the last bits of a power cannot make two machines disagree on a plan.
    rounded = [float(f"{factor:.6g}") for factor in factors.ravel()]
    times, more = np.array(list(map(copies_of, rounded, counts.ravel().tolist()))).T.reshape(2, *shape)
    after = (lengths * (times + more / counts.clip(1))).sum(axis=0)
    totals = {values.names[n]: (float(before[n]), float(after[n])) for n in np.argsort(-before, kind="stable")}
    is_weighted = ((times != 1) | (more > 0))[counts > 0].any()
    groups = Groups(numbers=numbers, weights=rounded, in_turn=True) if is_weighted else None
    return Balance(groups, {name: both for name, both in totals.items() if both[0]})

"""What is drawn before an epoch is planned: which rows of a weighted corpus, and at which speeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from asrdata.batching.batches import Sizes, longest_first
from asrdata.seeding import Stream

_GOLDEN_STEP = (5**0.5 - 1) / 2  # successive multiples, modulo 1, spread evenly

Perturb = Callable[[Sizes, np.ndarray], Sizes]


@dataclass(frozen=True)
class Items:
    """An epoch's items. A row of a weighted corpus may be several items, told apart by `copies`."""

    rows: np.ndarray
    copies: np.ndarray
    speeds: np.ndarray
    sizes: Sizes


@dataclass(frozen=True)
class _Share:
    """`count` rows out of `members`, which are sorted longest first, at even distances."""

    members: np.ndarray
    count: int

    def pick(self, phase: float) -> np.ndarray:
        total = len(self.members)
        return self.members[(np.arange(self.count) * total + int(phase * total)) // self.count]

    def largest(self, values: np.ndarray) -> np.ndarray:
        """For each pick, the largest of `values` over all phases."""
        total, picks = len(self.members), np.arange(self.count)
        ordered = values[self.members]
        lasts = (picks * total + total - 1) // self.count
        return np.maximum(np.maximum.reduceat(ordered, picks * total // self.count), ordered[lasts])


class Draws:
    """Draws that are stratified by length, so that every epoch has nearly the same lengths.

    Among each few length neighbours every speed is used once, and a fractional weight takes rows at even
    distances along the length order. `envelope` therefore bounds all epochs tightly, and a fixed step
    count wastes next to nothing. Independent draws would have to allow for every row being slow at once.

    `weights` pairs each range of `rows` with the number of times per epoch that a row in it appears.
    """

    def __init__(
        self,
        rows: np.ndarray,
        sizes: Sizes,
        *,
        seed: int = 0,
        speeds: Sequence[float] = (1.0,),
        perturb: Perturb | None = None,
        weights: Sequence[tuple[range, float]] = (),
    ) -> None:
        self._rows, self._sizes, self._seed = rows, sizes, seed
        self._speeds = np.array(speeds, float)
        self._perturb = perturb if set(speeds) != {1.0} else None
        self._whole: np.ndarray | None = None
        self._shares: list[_Share] = []
        self._copies = np.broadcast_to(0, len(rows))
        largest = self._weigh(weights) if any(weight != 1 for _, weight in weights) else sizes

        self.ceiling = self.envelope = self._at(largest, np.broadcast_to(self._speeds.min(), len(largest)))
        self.varies = bool(self._shares) or len(set(speeds)) > 1
        if len(set(speeds)) > 1:
            self._by_length = longest_first(largest.lengths)
            self.envelope = self._speed_envelope(largest.take(self._by_length))

    def items(self, epoch: int) -> Items:
        rows, sizes = self._rows, self._sizes
        if self._whole is not None:
            phase = (Stream(self._seed, "weights").uniform(1)[0] + epoch * _GOLDEN_STEP) % 1
            chosen = np.concatenate([self._whole, *(share.pick(phase) for share in self._shares)])
            rows, sizes = rows[chosen], sizes.take(chosen)
        speeds = self._draw_speeds(epoch, len(rows))
        return Items(rows, self._copies, speeds, self._at(sizes, speeds) if self.varies else self.envelope)

    def _weigh(self, weights: Sequence[tuple[range, float]]) -> Sizes:
        """Lay out whole copies, then fractional shares. Return the largest size that each place can hold."""
        whole, copies, share_copies = [np.empty(0, int)], [], []
        for span, weight in weights:
            members = np.arange(span.start, span.stop)
            whole.append(np.tile(members, int(weight)))
            copies.append(np.repeat(np.arange(int(weight)), len(span)))
            if count := max(round(weight % 1 * len(span)), int(0 < weight < 1 and len(span) > 0)):
                self._shares.append(_Share(members[longest_first(self._sizes.lengths[members])], count))
                share_copies.append(np.full(count, int(weight)))
        self._whole = fixed = np.concatenate(whole)
        self._copies = np.concatenate(copies + share_copies)
        return self._sizes.map(
            lambda values: np.concatenate([values[fixed], *(s.largest(values) for s in self._shares)])
        )

    def _draw_speeds(self, epoch: int, count: int) -> np.ndarray:
        if len(set(self._speeds)) == 1:
            return np.broadcast_to(self._speeds[0], count)
        group = len(self._speeds)
        noise = Stream(self._seed, "speeds", epoch).uniform(count + -count % group).reshape(-1, group)
        speeds = np.empty(count)
        speeds[self._by_length] = self._speeds[np.argsort(noise, axis=1, kind="stable")].ravel()[:count]
        return speeds

    def _speed_envelope(self, ordered: Sizes) -> Sizes:
        """Give each group of neighbours its largest size at every speed, the slowest first."""
        group, count = len(self._speeds), len(ordered)
        starts = np.arange(0, count, group)
        largest = ordered.map(lambda values: np.maximum.reduceat(values, starts).repeat(group)[:count])
        return self._at(largest, np.tile(np.sort(self._speeds), len(starts))[:count])

    def _at(self, sizes: Sizes, speeds: np.ndarray) -> Sizes:
        return self._perturb(sizes, speeds) if self._perturb else sizes

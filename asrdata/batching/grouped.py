"""Any rule, for items that may share a batch only with items of their own shape."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from asrdata.batching.batches import Batches, Epoch, Rule, Sizes

ALONE = -1


@dataclass(frozen=True)
class Grouped:
    """Applies `rule` within each of `Sizes.groups`. Items of group `ALONE` each make a batch."""

    rule: Rule

    def train_batches(self, epoch: Epoch) -> Batches:
        def cut(members: np.ndarray) -> Batches:
            sizes = epoch.sizes.take(members)
            return self.rule.train_batches(replace(epoch, world_size=1, sizes=sizes, ceiling=sizes, envelope=sizes))

        cuts = [(members, cut(members)) for members in _groups(epoch.sizes)]
        # One item shows whether this rule shuffles, even where every item is alone.
        shuffle = (cuts[0][1] if cuts else cut(np.zeros(1, int))).shuffle
        return replace(_join(cuts, epoch.sizes), shuffle=shuffle)

    def eval_batches(self, sizes: Sizes) -> Batches:
        return _join(((members, self.rule.eval_batches(sizes.take(members))) for members in _groups(sizes)), sizes)


def _groups(sizes: Sizes) -> Iterator[np.ndarray]:
    assert sizes.groups is not None
    for group in np.unique(sizes.groups[sizes.groups != ALONE]):
        yield np.flatnonzero(sizes.groups == group)


def _join(cuts: Iterable[tuple[np.ndarray, Batches]], sizes: Sizes) -> Batches:
    alone = np.flatnonzero(sizes.groups == ALONE)
    orders, rows, most = [alone], [np.ones(len(alone), int)], len(alone)
    for members, batches in cuts:
        orders.append(members[batches.order])
        rows.append(batches.rows)
        most += batches.most or len(batches)
    return Batches(np.concatenate(orders), np.concatenate([[0], *rows]).cumsum(), most=most)

"""The plan's contract where utterances are packed, where it is windowed, and both."""

import hashlib
from collections import Counter
from dataclasses import astuple, dataclass, replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_plans import FIXED, SAMPLERS, perturb, sizes_of

from asrdata import ConfigError
from asrdata import batching as rules
from asrdata.batching.chunks import LOOSE, Chunks
from asrdata.batching.figures import measure, repeated_mates, repeated_partners, window_fill
from asrdata.batching.packing import PackedDraws, packer_for
from asrdata.batching.planner import Planner, evaluation_plan
from asrdata.batching.population import Groups, Population
from asrdata.batching.windowed.planner import WindowedPlanner

WINDOWED = ["budget", "bucket", "random", "blocks"]


@dataclass
class Case:
    rule: object
    sizes: rules.Sizes
    chunks: Chunks | None = None
    packing: rules.Packing | None = None
    keep: np.ndarray | None = None
    speeds: tuple = (1.0,)
    groups: Groups | None = None
    languages: np.ndarray | None = None
    window_chunks: int = rules.Windows().window_chunks

    def planner(self):
        keep = np.ones(len(self.sizes), bool) if self.keep is None else self.keep
        people = Population(
            keep=keep,
            sizes_of=self.sizes.take,
            largest=perturb(self.sizes.take(keep), min(self.speeds)).largest(),
            speeds=self.speeds,
            perturb=perturb,
            groups=self.groups,
            languages=self.languages,
        )
        packer = self.packing and packer_for(self.packing, people, self.rule, 16000, None)
        if self.chunks is None:
            return Planner(self.rule, SAMPLERS[0], PackedDraws(people, packer))
        windows = rules.Windows(window_chunks=self.window_chunks)
        return WindowedPlanner(self.rule, SAMPLERS[0], people, self.chunks, windows, packer)


def even_chunks(count, rows):
    return Chunks.of([(np.arange(count) // rows, np.full(-(-count // rows), 1000))])


def random_case(seed, name, windowed, packed):
    """`pinned_plans` draws from this too, so a change here changes which plans are pinned."""
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    count = int(rng.integers(1, pick(12, 60, 60) if packed else pick(12, 300, 300)))
    lengths = rng.uniform(1, pick(1, 9, 30), count).round(pick(0, 2))
    sizes = replace(sizes_of(lengths, rng.integers(5, 60, count)), shared_tokens=5, token_limit=pick(60, 448))
    if name == "budget":
        rule = rules.Budget(
            max_batch_seconds=pick(50 if packed else 8, 65, 200),
            max_batch_tokens=pick(None, None, 90, 500),
            max_rows=pick(None, None, 1, 7),
            quadratic_seconds=pick(None, 60),
            jitter_stdev=pick(0, 0.07, 3),
        )
    else:
        rule = FIXED[name](batch_size=int(rng.integers(1, 18)), half_batch=pick("split", "none"))
    case = Case(rule, sizes, keep=rng.uniform(size=count) < pick(1, 1, 0.6), window_chunks=pick(2, 8, 32))
    case.keep[0] = True
    case.speeds = pick((1.0,), (1.0,), (0.9,), (0.9, 1.0, 1.1), (0.9, *[1.0] * 6, 1.1))
    case.languages = rng.integers(pick(1, 3), size=count)
    if weights := pick(None, None, [2, 1], [0.3, 1], [1.7, 0], [3.5, 0.5]):
        numbers = pick(rng.integers(2, size=count), np.arange(count) * 2 // count) * (np.arange(count) > 0)
        case.groups = Groups(numbers=numbers, weights=weights, in_turn=True)
    if windowed:
        numbers = np.cumsum(rng.uniform(size=count) < pick(0.01, 0.1, 0.5))
        numbers[: pick(0, 0, count // 2)] = LOOSE
        case.chunks = Chunks.of([(numbers, rng.integers(1, 1000, count + 1))])
    if packed:
        case.packing = rules.Packing(pack=True, pack_seconds=pick(12, 30), unpacked_fraction=pick(0, 0, 0.3))
    return case, pick(1, 2, 3, 8)


def taken(plan, world_size, steps=None):
    return [list(islice(plan.requests(rank), steps)) for rank in range(world_size)]


def utterances(ranks):
    real = (request for rank in ranks for request in rank if not request.is_filler)
    return [pair for request in real for pair in zip(request.rows, request.copies, request.speeds, strict=True)]


def check_batch(case, request):
    lengths = case.sizes.lengths[request.rows] / request.speeds
    own = case.sizes.tokens[request.rows] - 5
    seconds, tokens = np.array([(lengths[row].sum(), own[row].sum() + 5) for row in request.members()]).T
    assert case.keep[request.rows].all() and tokens.max() <= case.sizes.token_limit
    for row, length in zip(request.members(), seconds, strict=True):
        assert len(row) == 1 or length <= case.packing.pack_seconds + 1e-3
        assert len({case.languages[request.rows[place]] for place in row}) == 1
    rule, rows, longest = case.rule, len(seconds), seconds.max()
    if not isinstance(rule, rules.Budget):
        assert rows <= rule.batch_size
    elif rows > 1:
        assert rows * (longest + longest**2 / (rule.quadratic_seconds or np.inf)) <= rule.max_batch_seconds + 1e-2
        assert rows * tokens.max() <= (rule.max_batch_tokens or np.inf) and rows <= (rule.max_rows or np.inf)
    if case.chunks:
        assert set(case.chunks.first_rows(np.array(request.rows))) <= set(request.chunks)


KINDS = [(name, True, packed) for name in WINDOWED for packed in (False, True)]
KINDS += [(name, False, True) for name in (*WINDOWED, "sequential", "ascending", "sortagrad")]


@pytest.mark.parametrize("name, windowed, packed", KINDS)
@settings(max_examples=60)
@given(data=st.data())
def test_the_contract(name, windowed, packed, data):
    case, world_size = random_case(data.draw(st.integers(0, 10**6)), name, windowed, packed)
    planner, total = case.planner(), Counter()
    weights = case.keep * (np.array(case.groups.weights)[case.groups.numbers] if case.groups else 1)
    for epoch in range(3):
        ranks = taken(planner.plan(epoch, world_size), world_size)
        assert {len(rank) for rank in ranks} == {planner.steps(world_size)}
        seen = utterances(ranks)
        counts = np.bincount([row for row, _, _ in seen], minlength=len(weights))
        assert len({one[:2] for one in seen}) == len(seen) and abs(counts.sum() - weights.sum()) < 2
        assert ((np.floor(weights) <= counts) & (counts <= np.ceil(weights))).all()
        total.update(row for row, _, _ in seen)
        for weight in set(weights.tolist()):
            assert np.ptp([total[row] for row in np.flatnonzero(weights == weight).tolist()]) <= 1
        for request in (request for rank in ranks for request in rank):
            check_batch(case, request)

    planner, legs, again = case.planner(), [], []
    for _ in range(3):
        plan = planner.remainder(2, legs, world_size)
        legs.append((world_size, data.draw(st.integers(0, plan.steps))))
        again += utterances(taken(plan, *legs[-1]))
        world_size = data.draw(st.integers(1, 5))
    ranks = taken(plan := planner.remainder(2, legs, world_size), world_size)
    assert {len(rank) for rank in ranks} == {plan.steps} and sorted(again + utterances(ranks)) == sorted(seen)


def some_lengths(count):
    return sizes_of(np.random.default_rng(0).uniform(2, 16, count))


@pytest.mark.parametrize("world_size", [1, 2, 3])
def test_a_resume_asks_for_no_chunk_that_is_done(world_size):
    case = Case(rules.Budget(), some_lengths(2000), even_chunks(2000, 20), window_chunks=5)
    planner = case.planner()
    steps = planner.steps(2) * 2 // 3
    unseen = np.delete(np.arange(2000), [row for row, _, _ in utterances(taken(planner.plan(0, 2), 2, steps))])
    rest = taken(planner.remainder(0, [(2, steps)], world_size), world_size)
    asked = {row for rank in rest for request in rank for row in request.chunks + request.next_chunks}
    assert asked == set(case.chunks.first_rows(unseen)) and len(asked) < 45
    assert max(len(request.chunks) for rank in rest for request in rank) <= 12


@dataclass
class Eights:
    def train_batches(self, epoch):
        return rules.Batches.of_size(epoch.stream.permutation(len(epoch.sizes)), 8)

    def eval_batches(self, sizes):
        return rules.Batches.of_size(np.arange(len(sizes)), 8)


def test_a_users_rule_is_windowed_and_others_are_refused_with_the_reason():
    case = Case(Eights(), some_lengths(500), even_chunks(500, 20), window_chunks=4)
    assert sorted(row for row, _, _ in utterances(taken(case.planner().plan(1, 3), 3))) == list(range(500))
    for name in ("sequential", "ascending", "sortagrad", "same_length"):
        with pytest.raises(ConfigError, match="cannot be windowed.*(one order|which lengths meet).*batching=budget"):
            replace(case, rule=FIXED[name]()).planner()


def test_windowed_evaluation_is_the_same_at_every_world_size_and_shares_few_chunks():
    sizes, chunks, splits = some_lengths(1000), even_chunks(1000, 50), [range(300), range(300, 1000)]
    plans = {n: taken(evaluation_plan(rules.Budget(), sizes, splits, n, chunks), n) for n in (1, 3, 400)}
    batches = [[r.rows for rank in ranks for r in rank if not r.is_filler] for ranks in plans.values()]
    assert batches[0] == batches[1] == batches[2] and sorted(np.concatenate(batches[0])) == list(range(1000))
    assert all(max(batch) < 300 or min(batch) >= 300 for batch in batches[0])
    assert sum(len({row for r in rank for row in r.chunks + r.next_chunks}) for rank in plans[3]) <= 24


@pytest.fixture(scope="module")
def librispeech(shared):
    return np.loadtxt(shared / "librispeech-lengths/train-clean-100.tsv", usecols=1) / 16000


def test_default_windows_on_librispeech_lengths(librispeech):
    sizes = sizes_of(np.tile(librispeech, 10))
    planner = Case(rules.Budget(max_batch_seconds=200), sizes, even_chunks(len(sizes), 100)).planner()
    first, second = (planner.plan(epoch, 8).whole() for epoch in (0, 1))
    assert measure(first).step_efficiency >= 0.97 and repeated_mates(first, second) <= 0.015


@pytest.mark.parametrize("windowed", [False, True])
def test_packed_rows_on_librispeech_lengths(librispeech, windowed):
    sizes = replace(sizes_of(librispeech), padded_length=30)
    chunks = even_chunks(len(sizes), 100) if windowed else None
    planner = Case(rules.Budget(max_batch_seconds=240), sizes, chunks, rules.Packing(pack=True)).planner()
    first, second = (plan.whole() if windowed else plan for plan in (planner.plan(0, 1), planner.plan(1, 1)))
    assert window_fill(first, 30) >= 0.97 and repeated_partners(first, second) < (0.3 if windowed else 0.01)


@pytest.mark.parametrize("share", [0.1, 0.5, 1])
def test_the_unpacked_share_is_of_the_rows(share):
    sizes = sizes_of(np.random.default_rng(0).uniform(1, 5, 2000))
    planner = Case(
        rules.Random(), sizes, None, rules.Packing(pack=True, pack_seconds=30, unpacked_fraction=share)
    ).planner()
    items = [planner.plan(epoch, 1).items for epoch in (0, 1)]
    assert (items[0].packs.rows == 1).mean() == pytest.approx(share, abs=0.02)
    alone = [set(some.rows[some.packs.order[some.packs.bounds[:-1][some.packs.rows == 1]]]) for some in items]
    assert share == 1 or len(alone[0] & alone[1]) < len(alone[0]) / 2


def pinned_plans():
    """A hash of all requests of an epoch and of its resume on three ranks, for some cases of each type."""
    hashes = {}
    for name, windowed, packed in KINDS:
        requests = []
        for seed in range(6):
            case, world_size = random_case(seed, name, windowed, packed)
            planner = case.planner()
            rest = planner.remainder(1, [(world_size, planner.steps(world_size) // 2)], 3)
            for rank in taken(planner.plan(1, world_size), world_size) + taken(rest, 3):
                requests += map(astuple, rank)
        hashes[f"{name} {windowed=} {packed=}"] = hashlib.sha256(str(requests).encode()).hexdigest()[:16]
    return hashes

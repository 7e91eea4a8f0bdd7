"""The training and evaluation loaders, which every data type shares.

Each wraps a DataLoader instead of being one, so Lightning neither shards it again nor rebuilds it. Workers
get complete requests and hold no state, and only batches handed to the caller are counted, so prefetching
cannot lose any.
"""

import logging
import os
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from typing import Any, Self

import torch
from torch.utils.data import DataLoader

from asrdata.batching.plan import Request, Schedule
from asrdata.batching.planner import Planner
from asrdata.batching.windowed.planner import WindowedPlanner
from asrdata.errors import DataError
from asrdata.io.spool import spool_of
from asrdata.loading.batch import Source
from asrdata.loading.cores import count_workers
from asrdata.loading.fetch import BatchDataset, Fetched, WindowFetcher
from asrdata.loading.settings import LoaderSettings
from asrdata.loading.state import Position, StateFormat
from asrdata.loading.workers import start_worker, worker_death

log = logging.getLogger(__name__)
_inherited: list[DataLoader] = []

Ranks = Callable[[], tuple[int, int]]  # this rank and the world size, asked for only once they are known


class _Requests:
    """The DataLoader's sampler. Persistent workers outlive a plan, so it is pointed at each in turn."""

    requests: Iterator[Request]

    def __iter__(self) -> Iterator[Request]:
        return self.requests


@dataclass(eq=False)
class _Workers:
    """Loads a plan's requests in order: in DataLoader workers, or in this process if there are none."""

    source: Source
    settings: LoaderSettings
    ranks: Ranks
    device: torch.device | None = None  # the model's; None is the machine's accelerator, if it has one
    idle: list[DataLoader] = field(default_factory=list)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"idle": []}

    def fetch(self, plan: Schedule, rank: int) -> Generator[Fetched, None, None]:
        if not self.source.locations:
            yield from self._load(plan.requests(rank), plan.steps)
            return
        spool = spool_of(fetcher := self.settings.fetcher())
        spool.claim()  # before a worker can, which would delete it on ending
        spool.forget_failures()
        with (
            closing(WindowFetcher(self.source.locations, fetcher)) as windows,
            closing(self._load(windows.following(plan.requests(rank)), plan.steps)) as results,
        ):
            for step, fetched in enumerate(results, 1):
                windows.done() if step < plan.steps else windows.close()
                yield fetched

    def _load(self, requests: Iterator[Request], steps: int) -> Generator[Fetched, None, None]:
        if not self.count and not self._pins:  # a DataLoader would add only its time per batch
            yield from map(self.dataset.__getitem__, requests)
            return
        # A pass has its workers to itself, so that a second iterator cannot disturb the first.
        loader = self.idle.pop() if self.idle else self._new_data_loader()
        sampler = loader.sampler
        assert isinstance(sampler, _Requests)
        sampler.requests = requests
        last = []
        try:
            for step, fetched in enumerate(loader, 1):
                if step < steps:
                    yield fetched
                else:
                    last.append(fetched)
        except RuntimeError as error:
            if not (death := worker_death(error)):
                raise
            loader = self._new_data_loader()
            raise death from None
        finally:
            sampler.requests = iter(())
            self.idle.append(loader)
            del loader
        yield from last  # after the workers are handed back, because Lightning never asks beyond it

    @property
    def dataset(self) -> BatchDataset:
        may_skip = self.source.training and self.settings.on_error == "skip"
        return BatchDataset(self.source, may_skip, self.settings.fetcher())

    @cached_property
    def count(self) -> int:
        return count_workers(self.settings, self._device, self.ranks()[1], len(self.source.rows), self.source.training)

    @property
    def _device(self) -> torch.device:
        found = self.device or (torch.accelerator.is_available() and torch.accelerator.current_accelerator())
        return found or torch.device("cpu")

    @property
    def _pins(self) -> bool:
        if self.settings.pin_memory == "auto":
            return self._device.type in ("cuda", "xpu")
        return bool(self.settings.pin_memory) and torch.accelerator.is_available()

    def _new_data_loader(self) -> DataLoader:
        # Collected in one reference cycle with their loader, workers would take 5 s each to be stopped.
        weakref.finalize(self, _stop_workers, self.idle, os.getpid())
        settings = self.settings
        with_workers: dict[str, Any] = {
            "persistent_workers": settings.persistent_workers,
            "worker_init_fn": start_worker,
            "prefetch_factor": settings.prefetch_batches,
            "multiprocessing_context": settings.worker_start_method(),
        }
        return DataLoader(
            self.dataset,  # type: ignore[arg-type]
            sampler=_Requests(),
            batch_size=None,
            num_workers=self.count,
            pin_memory=self._pins,
            generator=torch.Generator(),  # or each pass would take a number from the model's generator
            **(with_workers if self.count else {}),
        )


def _stop_workers(idle: list[DataLoader], parent: int) -> None:
    if os.getpid() == parent:
        idle.clear()
    else:  # a forked process must not stop its parent's workers
        _inherited.extend(idle)


class Loader:
    def __init__(self, source: Source, settings: LoaderSettings, ranks: Ranks) -> None:
        self.source, self.settings, self._ranks = source, settings, ranks
        self.skipped: dict[str, str] = {}
        self._workers = _Workers(source, settings, ranks)

    @property
    def num_workers(self) -> int:
        return self._workers.count

    def for_device(self, device: torch.device | str) -> Self:
        """Say where the model is, before the first pass. The `auto` settings follow it."""
        self._workers.device = torch.device(device)
        return self

    @property
    def splits(self) -> list[str]:
        return [split.name for split in self.source.rows.splits]

    def close(self) -> None:
        """Stop the persistent workers. Another pass would start new ones."""
        self._workers.idle.clear()

    def _batches(self, plan: Schedule) -> Iterator[Any]:
        spare = None
        with closing(self._workers.fetch(plan, self._ranks()[0])) as results:
            for fetched in results:
                if fetched.error:
                    raise fetched.error
                self._count(fetched.skipped or {})
                if fetched.batch is None:
                    spare, fetched = self._filler(chain(filter(None, [spare]), self._spares(plan)), fetched)
                yield self.source.receive(fetched.batch)

    def _spares(self, plan: Schedule) -> Iterator[Request]:
        """Yield requests to take a filler from. They are a plan's, so their rows have passed the filters."""
        rank, world_size = self._ranks()
        return chain.from_iterable(plan.requests((rank + other) % world_size) for other in range(world_size))

    def _filler(self, spares: Iterator[Request], empty: Fetched) -> tuple[Request, Fetched]:
        """Replace a batch with no good row, so that the rank still takes its step."""
        rows = (request.only([index]) for request in spares for index in range(len(request.rows)))
        for request in islice(rows, 2 * self.settings.max_skipped + 1):
            if (fetched := self._workers.dataset[replace(request, is_filler=True)]).batch is not None:
                return request, fetched
        cause = next(iter((empty.skipped or {}).values()))
        raise DataError(f"{cause} The rows tried in its place are bad too, so loader.on_error=skip gives up.")

    def _count(self, skipped: dict[str, str]) -> None:
        for name in skipped.keys() - self.skipped.keys():
            self.skipped[name] = skipped[name]
            if len(self.skipped) > self.settings.max_skipped:
                raise DataError(
                    f"{skipped[name]} That is more bad items than loader.max_skipped="
                    f"{self.settings.max_skipped}. task=check lists them all."
                )
            log.warning("Skipped %s (%d so far): %s", name, len(self.skipped), skipped[name])


class EvalLoader(Loader):
    def __init__(self, source: Source, settings: LoaderSettings, ranks: Ranks, plan: Callable[[int], Schedule]) -> None:
        super().__init__(source, settings, ranks)
        self._make_plan = plan
        self._plans: dict[int, Schedule] = {}

    def __len__(self) -> int:
        return self._plan().steps

    def __iter__(self) -> Iterator[Any]:
        return self._batches(self._plan())

    def _plan(self) -> Schedule:
        world_size = self._ranks()[1]
        if world_size not in self._plans:
            self._plans[world_size] = self._make_plan(world_size)
        return self._plans[world_size]


class TrainLoader(Loader):
    """A pass gives the epoch of the last `set_epoch` or, after a whole pass, the next one.

    In a resumed epoch the length counts the steps already taken too, as Lightning's batch counter does.
    """

    def __init__(
        self,
        source: Source,
        settings: LoaderSettings,
        ranks: Ranks,
        planner: Callable[[bool], Planner | WindowedPlanner],  # given whether the plan is windowed
        states: StateFormat,
    ) -> None:
        super().__init__(source, settings, ranks)
        self._planner_for, self._states = planner, states
        self.on_batch: Callable[[int, int, float], None] | None = None  # epoch, steps, share of time spent waiting
        self.restores_itself = True  # false under a Trainer whose data module restores the position
        self.repeats_first_epoch = False  # for the Trainer's `overfit_batches`
        self.seek(Position())

    @property
    def sampler(self) -> Self:
        """Where Lightning and DDP loops look for `set_epoch`."""
        return self

    @property
    def epoch(self) -> int:
        """The epoch that the next pass gives, where a loop resumes after `load_state_dict`."""
        return self._upcoming().epoch

    @property
    def position(self) -> Position:
        return self._start.at(self._start.epoch, self._step, self._ranks()[1])

    def set_epoch(self, epoch: int) -> None:
        self.seek(self._start if epoch == self._start.epoch else Position(epoch))
        self._is_pinned = True

    def state_dict(self) -> dict[str, Any]:
        return self._states.save(self.position)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.restores_itself:
            self.seek(self._states.restore(state))

    def __len__(self) -> int:
        return self._length(self._upcoming())

    def __iter__(self) -> Iterator[Any]:
        # A generator, so nothing is decided until the first batch is wanted. On a resume Lightning calls
        # iter() before set_epoch().
        self.seek(start := self._upcoming())
        plan = self._plan(start)
        waited = 0.0
        asked = began = time.perf_counter()
        for step, batch in enumerate(self._batches(plan), start.step + 1):
            now = time.perf_counter()
            waited += now - asked
            self._step = step
            if self.on_batch:
                self.on_batch(start.epoch, step, waited / (now - began))
            yield batch
            asked = time.perf_counter()

    def seek(self, position: Position) -> None:
        self._start, self._step, self._is_pinned = position, position.step, False

    def _spares(self, plan: Schedule) -> Iterator[Request]:
        """What is left of a resumed epoch may hold no good row."""
        yield from super()._spares(plan)
        yield from super()._spares(self._plan(Position(self._start.epoch)))

    def _upcoming(self) -> Position:
        is_over = not self._is_pinned and self._step >= self._length(self._start)
        return Position(self._start.epoch + 1) if is_over else self._start

    def _length(self, start: Position) -> int:
        return epoch_length(self._planner_for(self._states.windowed), start, self._ranks()[1], self.repeats_first_epoch)

    def _plan(self, start: Position) -> Schedule:
        planner = self._planner_for(self._states.windowed)
        return planner.remainder(0 if self.repeats_first_epoch else start.epoch, start.segments, self._ranks()[1])


def epoch_length(planner: Planner | WindowedPlanner, start: Position, world_size: int, as_first: bool = False) -> int:
    """Return the steps of an epoch that resumes at `start`, those already taken included."""
    if all(ranks == world_size for ranks, _ in start.segments):
        return planner.steps(world_size)
    return start.step + planner.remainder(0 if as_first else start.epoch, start.segments, world_size).steps

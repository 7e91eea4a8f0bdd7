"""The loader that every kind of data shares.

It wraps a DataLoader instead of being one, so Lightning neither shards it again nor rebuilds it. Workers
get complete requests and hold no state, and only batches handed to the caller are counted, so prefetching
cannot lose any.
"""

import logging
import os
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any

import torch
from torch.utils.data import DataLoader

from asrdata.batching.plan import Plan, Request
from asrdata.errors import DataError
from asrdata.loading.fetch import Fetched, Fetcher
from asrdata.loading.settings import LoaderSettings
from asrdata.loading.source import Source

log = logging.getLogger(__name__)
_inherited: list[DataLoader] = []

Ranks = Callable[[], tuple[int, int]]  # this rank and the world size, asked for only once they are known


class _Requests:
    """The DataLoader's sampler. Persistent workers outlive a plan, so it is pointed at each in turn."""

    plan: Plan
    rank: int

    def __iter__(self) -> Iterator[Request]:
        return self.plan.requests(self.rank)


class Loader:
    def __init__(self, source: Source, settings: LoaderSettings, ranks: Ranks) -> None:
        self.source, self.settings, self._ranks = source, settings, ranks
        self.skipped: dict[str, str] = {}
        self._idle: list[DataLoader] = []

    @property
    def splits(self) -> list[str]:
        return [split.name for split in self.source.rows.splits]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_idle": []}

    def close(self) -> None:
        """Stop the persistent workers. Another pass would start new ones."""
        self._idle.clear()

    def _batches(self, plan: Plan) -> Iterator[Any]:
        with closing(self._fetch(plan, self._ranks()[0])) as results:
            for fetched in results:
                if fetched.error:
                    raise fetched.error
                self._count(fetched.skipped or {})
                yield self.source.receive(fetched.batch)

    def _fetch(self, plan: Plan, rank: int) -> Generator[Fetched, None, None]:
        if not self.settings.num_workers and not self._pins:  # a DataLoader would add only its time per batch
            yield from map(self._fetcher.__getitem__, plan.requests(rank))
            return
        # A pass has its workers to itself, so that a second iterator cannot disturb the first.
        loader = self._idle.pop() if self._idle else self._new_data_loader()
        requests = loader.sampler
        assert isinstance(requests, _Requests)
        requests.plan, requests.rank = plan, rank
        last = []
        try:
            for step, fetched in enumerate(loader, 1):
                if step < plan.steps:
                    yield fetched
                else:
                    last.append(fetched)
        finally:
            self._idle.append(loader)
            del loader
        yield from last  # after the workers are handed back, because Lightning never asks beyond it

    @property
    def _fetcher(self) -> Fetcher:
        may_skip = self.source.training and self.settings.on_error == "skip"
        return Fetcher(self.source, self.settings.max_skipped if may_skip else None)

    @property
    def _pins(self) -> bool:
        return self.settings.pin_memory and torch.accelerator.is_available()

    def _count(self, skipped: dict[str, str]) -> None:
        for name in skipped.keys() - self.skipped.keys():
            self.skipped[name] = skipped[name]
            if len(self.skipped) > self.settings.max_skipped:
                raise DataError(
                    f"{skipped[name]} That is more bad items than loader.max_skipped="
                    f"{self.settings.max_skipped}. task=check lists them all."
                )
            log.warning("Skipped %s (%d so far): %s", name, len(self.skipped), skipped[name])

    def _new_data_loader(self) -> DataLoader:
        # Collected in one reference cycle with this loader, workers would take 5 s each to be stopped.
        weakref.finalize(self, _stop_workers, self._idle, os.getpid())
        settings = self.settings
        with_workers: dict[str, Any] = {
            "persistent_workers": settings.persistent_workers,
            "prefetch_factor": settings.prefetch_batches,
            "multiprocessing_context": settings.worker_start_method(),
        }
        return DataLoader(
            self._fetcher,  # type: ignore[arg-type]
            sampler=_Requests(),
            batch_size=None,
            num_workers=settings.num_workers,
            pin_memory=self._pins,
            generator=torch.Generator(),  # or each pass would take a number from the model's generator
            **(with_workers if settings.num_workers else {}),
        )


def _stop_workers(idle: list[DataLoader], parent: int) -> None:
    if os.getpid() == parent:
        idle.clear()
    else:  # a forked process must not stop its parent's workers
        _inherited.extend(idle)


class EvalLoader(Loader):
    def __init__(self, source: Source, settings: LoaderSettings, ranks: Ranks, plan: Callable[[int], Plan]) -> None:
        super().__init__(source, settings, ranks)
        self._make_plan = plan
        self._plans: dict[int, Plan] = {}

    def __len__(self) -> int:
        return self._plan().steps

    def __iter__(self) -> Iterator[Any]:
        return self._batches(self._plan())

    def _plan(self) -> Plan:
        world_size = self._ranks()[1]
        if world_size not in self._plans:
            self._plans[world_size] = self._make_plan(world_size)
        return self._plans[world_size]

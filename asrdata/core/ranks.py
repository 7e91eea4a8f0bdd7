"""The engine of a job under `trainer=ddp` or torchrun. It runs the stages of `core.runner`, whose results are parts."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from asrdata.core.engine import Done, Engine, Report, Stage
from asrdata.core.runner import write_part

T = TypeVar("T")

_CHUNKS_PER_ROUND = 100  # ranks sync after this many, or the fastest could wait for longer than its timeout


@dataclass
class RankEngine(Engine):
    """The ranks of DDP, which all run the whole task. They need no common folder, as the first is sent every part."""

    rank: int
    world_size: int
    gather: Callable[[Any], list[Any]]  # all call it together, and get every rank's value

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def from_first(self, compute: Callable[[], T]) -> T:
        return self.gather(compute() if self.is_first else None)[0]

    def _run(self, stage: Stage[Any], report: Report) -> None:
        folder, steps = stage.folder or Path(), list[tuple[Done, bytes | None]]()

        def sync(is_finished: bool) -> bool:
            shares = self.gather((is_finished, steps))
            for done, data in (step for _, some in shares for step in some):
                if data and self.is_first and not (folder / done.result).exists():
                    write_part(folder / done.result, data)
                report(done)
            steps.clear()
            return all(has_finished for has_finished, _ in shares)

        def record(done: Done) -> None:
            steps.append((done, (folder / done.result).read_bytes() if done.result and self.rank else None))
            if len(steps) == _CHUNKS_PER_ROUND:
                sync(False)

        bundles = islice(stage.bundles(lambda: self.world_size), self.rank, None, self.world_size)
        stage.work([stage.chunks[number] for bundle in bundles for number in bundle], record)
        while not sync(True):
            pass

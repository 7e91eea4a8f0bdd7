"""`engine=local`: worker processes on this machine."""

import logging
import multiprocessing
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import cycle, islice
from multiprocessing.connection import Connection, wait
from typing import Any

from asrdata.core.engine import MODEL_CORES, Backlog, Done, Engine, Report, Stage, Work, received, serve
from asrdata.core.machine import asked_cores, available_cores, free_memory, limited_to
from asrdata.core.parallel import become_worker, can_fork
from asrdata.errors import check_range

log = logging.getLogger(__name__)

# Seconds of audio that are worth starting one more worker for. One with a model must import torch and load it.
_WORTH_A_WORKER, _WORTH_A_MODEL = 600, 1800
_WORTH_BYTE_SECONDS = 40 * 10**9  # the same where a worker has one thread: 100 s for a model of 400 MB


@dataclass(kw_only=True)
class LocalEngine(Engine):
    """`workers` processes of one core or GPU each or, by default, a number that suits the machine and the job."""

    workers: int | None = None

    def __post_init__(self) -> None:
        check_range("engine.workers", self.workers, 1)

    def _run(self, stage: Stage[Any], report: Report) -> None:
        gpus = (stage.model and self.devices) or []
        count, cores, method = self._workers(stage, gpus)
        if method is None:
            with limited_to(cores):
                stage.work(stage.chunks, report)
            return
        # A forked worker has the work already, and so it need not pickle.
        work = (lambda: stage.work) if method == "fork" else partial(pickle.loads, pickle.dumps(stage.work))
        devices = islice(cycle(gpus or ["cpu"]), count)
        servers = [partial(serve, scope=self.scope, cores=cores, device=device) for device in devices]
        _run_in(stage.on_gpus() if gpus else stage, [_Process(method, work, server) for server in servers], report)

    def _workers(self, stage: Stage[Any], gpus: Sequence[str]) -> tuple[int, int, str | None]:
        """Return their number, the cores of each, and their start method, which is None for this process alone."""
        has_fixed_threads = bool(stage.model and not gpus and not stage.model.takes_any_threads)
        asked = self.workers or self._worthwhile(stage, len(gpus))
        count = min(asked, len(stage.chunks))
        if has_fixed_threads or (self.workers and stage.model and not gpus):
            cores = asked_cores()
        else:  # the cores of workers that would have no chunk go to the others' threads
            cores = max((asked * asked_cores() if self.workers and not gpus else available_cores()) // count, 1)
        # Neither CUDA nor a model's threads survive a fork.
        forks = can_fork() and not (stage.model and (gpus or cores > 1 or not (self.workers or has_fixed_threads)))
        if asked == 1 or not (forks or (stage.model and _can_spawn())):
            return 1, cores if has_fixed_threads else cores * count, None
        return count, cores, "fork" if forks else "spawn"

    def _worthwhile(self, stage: Stage[Any], gpus: int) -> int:
        most, worth = available_cores(), 1 if stage.unit else _WORTH_A_WORKER
        if (model := stage.model) and (gpus or model.takes_any_threads):
            most, worth = gpus or most // MODEL_CORES, _WORTH_A_MODEL
        elif model:
            most, worth = most // asked_cores(), min(max(_WORTH_BYTE_SECONDS // (model.size + 1), 30), _WORTH_A_MODEL)
        if model and not gpus:
            try:
                most = min(most, free_memory() // model.memory)
            except OSError:  # only Linux tells
                most = min(most, MODEL_CORES)
        most = min(most, int(sum(stage.sizes) // worth))
        return 1 if stage.is_remote else max(min(most, len(stage.chunks)), 1)


class _Died(Exception):
    pass


class _Process:
    """A worker, which is started when it is first given chunks, and again after it has died."""

    def __init__(self, method: str, work: Callable[[], Work[Any]], server: Callable[..., None]) -> None:
        self._context: Any = multiprocessing.get_context(method)
        self._arguments = (work, server, os.getpid())
        self.process: Any = None
        self.bundle, self.reported = range(0), 0.0

    def start(self) -> None:
        self.connection, theirs = self._context.Pipe()
        self.process = self._context.Process(target=_main, args=(theirs, *self._arguments))
        self.process.start()
        theirs.close()

    def give(self, stage: Stage[Any], bundle: range) -> None:
        if self.process is None:
            self.start()
        self.bundle, self.reported = bundle, 0.0
        with suppress(OSError):  # it has died, which `messages` finds
            self.connection.send([stage.chunks[number] for number in bundle])

    def messages(self) -> Iterator[Any]:
        """Yield what it has sent, and raise `_Died` if it has. None ends a bundle, which is then empty."""
        is_alive = self.process.is_alive()
        while self.connection.poll():
            try:
                message = self.connection.recv()
            except (OSError, EOFError):
                raise _Died from None
            if message is None:
                self.bundle = range(0)
                return
            yield message
        if not is_alive:
            raise _Died

    def stop(self) -> None:
        if self.process is not None:
            with suppress(OSError):  # an idle one is asked to, so that it deletes its spool
                self.process.kill() if self.bundle else self.connection.send(None)
            self.process.join()
            self.connection.close()
        self.process, self.bundle = None, range(0)


def _run_in(stage: Stage[Any], workers: list[_Process], report: Report) -> None:
    backlog = Backlog(stage, workers.__len__)
    try:
        while True:
            for worker in (worker for worker in workers if backlog and not worker.bundle):
                worker.give(stage, backlog.take())
            if not (busy := [worker for worker in workers if worker.bundle]):
                return
            ready = wait([worker.connection for worker in busy], timeout=1)
            for worker in (worker for worker in busy if worker.connection in ready or not ready):
                try:
                    for done in received(worker.messages()):
                        worker.reported += done.size
                        report(done)
                except _Died:
                    backlog.lose(worker.bundle)
                    log.warning("A worker died, so its unfinished chunks are done again.")
                    worker.stop()
                    report(Done(-worker.reported))
    finally:
        for worker in workers:
            worker.stop()


def _main(connection: Connection, work: Callable[[], Work[Any]], server: Callable[..., None], parent: int) -> None:
    become_worker(parent)
    if torch := sys.modules.get("torch"):  # a forked worker would wait forever for its parent's threads
        torch.set_num_threads(1)
    work = cache(work)
    while (chunks := connection.recv()) is not None:
        server(work, chunks, connection.send)
        connection.send(None)


def _can_spawn() -> bool:
    """Not in a job of joblib's launcher, whose start method a new process would not know."""
    method = multiprocessing.get_start_method(allow_none=True)
    return not multiprocessing.current_process().daemon and method in (None, *multiprocessing.get_all_start_methods())

"""Ordered parallel maps with a progress bar and a bounded amount of work in flight."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import copy_context
from itertools import chain, islice
from typing import Any, TypeVar

from tqdm.auto import tqdm
from tqdm.std import tqdm as plain_tqdm

from asrdata.core.machine import available_cores
from asrdata.errors import AsrDataError

T = TypeVar("T")
R = TypeVar("R")

_MAX_WORKERS = 16
_WAITING_WORKERS = 32
_FIRST_LINE_SECONDS, _LINE_SECONDS = 5, 30
_task: Callable[[Any], Any]  # set in each worker process of `map_processes`


def can_fork() -> bool:
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


class ThreadPool(ThreadPoolExecutor):
    """Runs each task with its submitter's context variables, and so with its `Fetcher`."""

    def submit(self, function: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        return super().submit(copy_context().run, function, *args, **kwargs)


class _Lines(plain_tqdm):
    """For a log, which would keep every drawing of a bar: a plain line now and then, and none for quick work."""

    monitor_interval = 0
    _due = 0.0

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None and time.monotonic() >= self._due:
            self._due = time.monotonic() + _LINE_SECONDS
            print(self, file=sys.stderr, flush=True)
        return False


def progress(items: Iterable[T] | None, description: str, **options: Any) -> tqdm:
    """Return a bar on a terminal or in a notebook. It takes tqdm's options."""
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        return tqdm(items, desc=description, leave=False, dynamic_ncols=True, mininterval=0.5, **options)
    total = options.get("total") or (len(items) if isinstance(items, Sized) else None)
    line = "{desc}: {n_fmt} of {total_fmt}{unit}, {remaining} to go" if total else "{desc}: {n_fmt}{unit} in {elapsed}"
    timing = {"delay": _FIRST_LINE_SECONDS, "miniters": 0}
    return _Lines(items, desc=description, leave=False, bar_format=line, **{"unit": ""} | options | timing)


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """If `items` raises, those that came before the error are yielded first."""
    iterator = iter(items)
    while True:
        chunk: list[T] = []
        try:
            chunk.extend(islice(iterator, size))
        except AsrDataError:
            yield from filter(None, [chunk])
            raise
        if not chunk:
            return
        yield chunk


def map_threads(
    function: Callable[[T], R],
    items: Sequence[T],
    description: str = "",
    chunk_size: int = 16,
    most: int = _MAX_WORKERS,
) -> Generator[R, None, None]:
    """Map work that releases the GIL, such as file reads, decoding and feature extraction.

    Without a description it shows no progress bar. `most` limits the threads.
    """
    workers = min(available_cores(), most)
    with ThreadPool(workers) as pool, progress(None, description, total=len(items), disable=not description) as bar:
        for results in _ordered(pool, lambda c: list(map(function, c)), chunks(items, chunk_size), workers):
            bar.update(len(results))
            yield from results


def map_waiting(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Map work that waits for a server or a network disk. That takes no core, so there are more threads than those."""
    if len(items) < 2:
        yield from map(function, items)
        return
    with ThreadPool(_WAITING_WORKERS) as pool:
        yield from _ordered(pool, function, items, 8 * _WAITING_WORKERS)


def prefetched(items: Iterable[T]) -> Iterator[T]:
    """Yield the items, while a thread makes the next."""
    iterator = iter(items)
    with ThreadPool(1) as pool:
        coming: Future[list[T]] = pool.submit(list, islice(iterator, 1))
        while ready := coming.result():
            coming = pool.submit(list, islice(iterator, 1))
            yield from ready


def map_processes(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map pure-Python work over forked processes. One item, or no safe fork, runs in this process."""
    items = iter(items)
    head = list(islice(items, 2))
    workers = min(available_cores(), _MAX_WORKERS)
    if len(head) < 2 or workers < 2 or not can_fork():
        yield from map(function, chain(head, items))
        return
    context = multiprocessing.get_context("fork")
    try:
        with ProcessPoolExecutor(workers, context, initializer=_start, initargs=(function, os.getpid())) as pool:
            yield from _ordered(pool, _run_task, chain(head, items), workers)
    except BrokenExecutor:
        raise AsrDataError(
            "A worker process was killed, most often because memory ran out. Give the job more memory or fewer "
            "cores, and run it again."
        ) from None


def become_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports it
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    die_with(parent)


def die_with(parent: int) -> None:
    """End this process as soon as its parent has ended, even by SIGKILL."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _ordered(pool: Executor, function: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _start(function: Callable[[Any], Any], parent: int) -> None:
    global _task
    _task = function
    become_worker(parent)


def _run_task(item: Any) -> Any:
    return _task(item)

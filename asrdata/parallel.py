"""Ordered parallel maps with a progress bar and a bounded amount of work in flight."""

import multiprocessing
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar

from tqdm.auto import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_WORKERS = 16
_task: Callable[[Any], Any]  # set in each worker process of `map_processes`


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def progress(items: Iterable[Item] | None, description: str, **options: Any) -> tqdm:
    seconds = 0.5 if sys.stderr.isatty() else 10  # a log file keeps every drawing of the bar
    return tqdm(items, desc=description, leave=False, dynamic_ncols=True, mininterval=seconds, **options)


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def map_threads(
    function: Callable[[Item], Result], items: Sequence[Item], description: str, chunk_size: int = 16
) -> Iterator[Result]:
    """Map work that releases the GIL, such as file reads, decoding and feature extraction."""
    workers = min(available_cores(), _MAX_WORKERS)
    with ThreadPoolExecutor(workers) as pool, progress(None, description, total=len(items)) as bar:
        for results in _ordered(pool, lambda c: list(map(function, c)), chunks(items, chunk_size), workers):
            bar.update(len(results))
            yield from results


def map_processes(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map pure-Python work over forked processes. One item, or no safe fork, runs in this process."""
    items = iter(items)
    head = list(islice(items, 2))
    workers = min(available_cores(), _MAX_WORKERS)
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if len(head) < 2 or workers < 2 or not can_fork:
        yield from map(function, chain(head, items))
        return
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(workers, context, initializer=_set_task, initargs=(function,)) as pool:
        yield from _ordered(pool, _run_task, chain(head, items), workers)


def _ordered(
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Iterator[Result]:
    pending: deque[Future[Result]] = deque()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) > 2 * workers:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _set_task(function: Callable[[Any], Any]) -> None:
    global _task
    _task = function


def _run_task(item: Any) -> Any:
    return _task(item)

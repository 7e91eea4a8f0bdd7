"""Where the chunks of a corpus-wide job run. `Engine` runs them in this process, and its subclasses in others."""

import logging
import pickle
import socket
import threading
import traceback
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from logging.handlers import QueueHandler
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Generic, NamedTuple, Self, TypeVar, cast

import numpy as np

from asrdata.core.machine import limited_to
from asrdata.core.parallel import progress
from asrdata.errors import AsrDataError

C = TypeVar("C")
T = TypeVar("T")

MODEL_CORES = 4  # by default, of a worker that may run a model on several: each worker holds a copy of it
TRIES = 3  # of a chunk whose worker dies
_GPU_BUNDLE_SECONDS = 5 * 3600
_device: ContextVar[str] = ContextVar("device", default="cpu")
_active: ContextVar["Engine"] = ContextVar("engine")


class Done(NamedTuple):
    """A step of progress, and what the driver is to get of it."""

    size: float  # of `Stage.sizes`
    result: Any = None
    seconds: float | None = None  # of audio, where `size` was a guess


class ModelNeeds(NamedTuple):
    size: int  # bytes of weights
    # If not, its results on a CPU depend on the number of threads, which is then the same in every worker.
    takes_any_threads: bool

    @property
    def memory(self) -> int:
        """About what a worker takes in all."""
        return self.size + (1 << 30)


Report = Callable[[Done], object]
Work = Callable[[Sequence[C], Report], None]


@dataclass(frozen=True, kw_only=True)
class Stage(Generic[C]):
    """Chunks that can be done in any order, anywhere, and more than once.

    Each worker is sent `work` once, and calls it with a few consecutive chunks at a time.
    """

    description: str
    work: Work[C]
    chunks: Sequence[C]
    sizes: Sequence[float]  # each chunk's seconds of audio, or its count of `unit`
    name: Callable[[int], str]  # of the chunk with this number, for errors
    unit: str = ""
    folder: Path | None = None  # in which the workers write
    inputs: Sequence[str] = ()  # some of the local files that they read
    model: ModelNeeds | None = None
    is_remote: bool = False  # it mostly waits for a server, which threads do as well as processes
    bundle_size: float = 1200  # the most that a worker is given at once, if it has more than one chunk

    def on_gpus(self) -> Self:
        """A GPU waits for the loader at the start of each bundle, and would end one of the usual size in seconds."""
        return replace(self, bundle_size=_GPU_BUNDLE_SECONDS)

    def bundles(self, workers: Callable[[], int]) -> Iterator[range]:
        """Yield runs of chunks. They shrink towards the end, so that the workers finish together."""
        ends, first = np.cumsum([0, *self.sizes]), 0
        while first < len(self.chunks):
            size = min(self.bundle_size, (ends[-1] - ends[first]) / (4 * workers()))
            stop = max(int(ends.searchsorted(ends[first] + size)) - 1, first + 1)
            yield range(first, first := stop)


class Backlog:
    """The bundles that no worker has been given. It is true while there are some."""

    def __init__(self, stage: Stage[Any], workers: Callable[[], int]) -> None:
        self._stage, self._bundles, self._given = stage, stage.bundles(workers), 0
        self._again, self._deaths = deque[range](), Counter[range]()

    def __bool__(self) -> bool:
        return bool(self._again) or self._given < len(self._stage.chunks)

    def take(self) -> range:
        if self._again:
            return self._again.popleft()
        self._given = (bundle := next(self._bundles)).stop
        return bundle

    def lose(self, bundle: range, tries: int = TRIES) -> None:
        """A dead worker's chunks are done again one by one, which shows whether one of them killed it."""
        self._deaths[bundle] += 1
        if len(bundle) == 1 and self._deaths[bundle] == tries:
            raise AsrDataError(
                f"{self._stage.description}: a worker died each time that it was given "
                f"{self._stage.name(bundle.start)}. If memory ran out, lower engine.workers or the batch size. If a "
                "file is at fault, leave it out with corpus.exclude."
            )
        self._again.extend(range(number, number + 1) for number in bundle)


@dataclass(kw_only=True)
class Engine:
    """Runs every chunk in this process."""

    # Entered around a worker's work. It must pickle.
    scope: Callable[[], AbstractContextManager[Any]] = field(default=nullcontext, init=False, repr=False)
    # This machine's devices for a model. None forbids any but the CPU.
    devices: Sequence[str] | None = field(default=None, init=False)

    def run(self, stage: Stage[Any], on_result: Callable[[Any], object] = lambda _: None) -> None:
        """Do every chunk under one progress bar. Results come in any order, and again from a chunk that is redone."""
        total, planned, measured = sum(stage.sizes), 0.0, 0.0

        def shown(size: float) -> float:
            return round(size) if stage.unit else size / 3600

        def report(done: Done) -> None:
            nonlocal planned, measured
            planned, measured = planned + done.size, measured + (done.size if done.seconds is None else done.seconds)
            if measured > 0 and planned > 0 and not bar.disable:
                bar.total = shown(max(total / planned, 1) * measured)
                bar.update(shown(measured) - bar.n)
            if done.result is not None:
                on_result(done.result)

        style = {"unit": f" {stage.unit or 'hours'}", "unit_scale": not stage.unit, "disable": not self.is_first}
        if stage.chunks:
            with progress(None, stage.description, total=shown(total), **style) as bar:
                self._run(stage, report)

    def check_shared(self, folder: Path) -> None:
        """Raise unless every worker sees the folder. `run` does so too, but may come after other long work."""

    @property
    def is_first(self) -> bool:
        """Whether this process gets the results. Only ranks, which all run the whole task, may not."""
        return True

    def from_first(self, compute: Callable[[], T]) -> T:
        return compute()

    def close(self) -> None:
        """End what the engine has started."""

    def _run(self, stage: Stage[Any], report: Report) -> None:
        stage.work(stage.chunks, report)


@contextmanager
def activated(engine: Engine) -> Iterator[None]:
    """Offer the engine to corpus readers, whose `read(split)` has no argument to take it by."""
    token = _active.set(engine)
    try:
        yield
    finally:
        _active.reset(token)


def active_engine() -> Engine | None:
    return _active.get(None)


def reported(items: Iterable[T], sizes: Iterable[float], report: Report) -> Iterator[T]:
    """Yield the items, and report each one's size once it has been used."""
    for item, size in zip(items, sizes, strict=True):
        yield item
        report(Done(float(size)))


def worker_device() -> str:
    """Where a model that is being sent to a worker is to be loaded."""
    return _device.get()


def serve(
    work: Callable[[], Work[C]],
    chunks: Sequence[C],
    send: Callable[[Done | logging.LogRecord | Exception], object],
    *,
    scope: Callable[[], AbstractContextManager[Any]],
    cores: int,
    device: str,
) -> None:
    """In a worker, do the chunks. The driver gives what is sent to `received`, so only it prints or raises."""
    lock = threading.Lock()

    def post(message: Any) -> None:
        with lock:
            send(message)

    logging.root.handlers = [QueueHandler(cast(Any, SimpleNamespace(put_nowait=post)))]
    logging.root.setLevel(logging.WARNING)
    logging.getLogger("asrdata").setLevel(logging.INFO)
    _device.set(device)
    try:
        with scope(), limited_to(cores):
            work()(chunks, post)
    except Exception as error:
        post(_portable(error))


def received(messages: Iterable[Done | logging.LogRecord | Exception]) -> Iterator[Done]:
    for message in messages:
        if isinstance(message, Exception):
            raise message
        if not isinstance(message, logging.LogRecord):
            yield message
        elif (logger := logging.getLogger(message.name)).isEnabledFor(message.levelno):
            logger.handle(message)


def _portable(error: Exception) -> Exception:
    text = "".join(traceback.format_exception(error))
    if not isinstance(error, AsrDataError):
        error.add_note(f"In a worker on {socket.gethostname()}:\n{text}")
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:  # its class takes other arguments than it keeps
        return RuntimeError(text)

"""How a loader's worker process starts."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any


def start_worker(worker: int) -> None:
    gc.freeze()  # or the first full collection would copy every page of objects that the fork shares
    sys.excepthook = partial(_unless_hung_up, sys.excepthook)
    _leave_signals_to_parent()


def _leave_signals_to_parent() -> None:
    """A scheduler signals every process of a job. Workers that died of it would keep their rank from saving.

    They still end when their parent tells them to, or has ended.
    """
    if not hasattr(signal, "sigwaitinfo"):
        return
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=_obey, args=[os.getppid()], daemon=True).start()


def _unless_hung_up(report: Callable[..., object], kind: type[BaseException], *details: Any) -> None:
    """The thread that hands a batch over reports here when the rank is killed just then, which is no fault of its."""
    if not issubclass(kind, ConnectionError | EOFError):
        report(kind, *details)


def _obey(parent: int) -> None:
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent and os.getppid() == parent:
        pass
    os._exit(0)

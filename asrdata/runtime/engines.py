"""The engine that the config describes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from asrdata.config.groups import build_choice, build_group
from asrdata.core.engine import Engine, activated
from asrdata.core.local import LocalEngine
from asrdata.errors import ConfigError
from asrdata.io.fetcher import Fetcher, active_fetcher
from asrdata.io.spool import spool_of
from asrdata.io.urls import secrets
from asrdata.loading import LoaderSettings
from asrdata.runtime.job import Job


def open_engine(job: Job) -> Engine:
    """Return the job's engine, which also indexes any shards that are opened from now on. It ends with the task."""
    if not isinstance(engine := build_choice(job.settings, "engine"), Engine):
        raise ConfigError("engine._target_ must name an engine. Set engine=local or engine=ray.")
    fetcher = active_fetcher() if isinstance(engine, LocalEngine) else None
    if fetcher:
        with suppress(ConfigError):  # a job that needs the spool will say so
            spool_of(fetcher).claim()  # before a worker can, which would delete it on ending
    engine.scope = partial(_fetching, fetcher, build_group(job.settings, "loader")[0], secrets)
    job.cleanups.callback(engine.close)
    job.cleanups.enter_context(activated(engine))
    return engine


@contextmanager
def _fetching(shared: Fetcher | None, loader: LoaderSettings, known: dict[str, str]) -> Iterator[None]:
    """A worker gets the secrets of redacted URLs with its work, so they are in no file, variable or command line.

    One on this machine shares the driver's fetcher, and so its spool.
    """
    secrets.update(known)
    with (shared or loader.fetcher()).active():
        yield

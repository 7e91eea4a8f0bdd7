"""The engine that the config describes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from asrdata.config.groups import build_choice, build_group
from asrdata.core.engine import Engine
from asrdata.core.local import activated
from asrdata.errors import ConfigError
from asrdata.io.urls import secrets
from asrdata.loading import LoaderSettings
from asrdata.runtime.job import Job


def open_engine(job: Job) -> Engine:
    """Return the job's engine, which also indexes any shards that are opened from now on. It ends with the task."""
    if not isinstance(engine := build_choice(job.settings, "engine"), Engine):
        raise ConfigError("engine._target_ must name an engine. Set engine=local or engine=ray.")
    engine.scope = partial(_fetching, build_group(job.settings, "loader")[0], secrets)
    job.cleanups.callback(engine.close)
    job.cleanups.enter_context(activated(engine))
    return engine


@contextmanager
def _fetching(loader: LoaderSettings, known: dict[str, str]) -> Iterator[None]:
    """A worker gets the secrets of redacted URLs with its work, so they are in no file, variable or command line."""
    secrets.update(known)
    with loader.fetcher().active():
        yield

"""How batches are loaded. None of it changes what they hold, except skipping a bad file."""

import multiprocessing
from dataclasses import dataclass, field
from pathlib import Path

from asrdata.errors import ConfigError, check_choice, check_positive, check_range
from asrdata.io import Fetcher
from asrdata.io.urls import current_logins


@dataclass(frozen=True, kw_only=True)
class LoaderSettings:
    num_workers: int | str = "auto"
    pin_memory: bool | str = "auto"
    persistent_workers: bool = True
    prefetch_batches: int = 2
    start_method: str | None = None
    on_error: str = "stop"
    max_skipped: int = 100
    spool_dir: str | Path | None = None
    spool_gb: float = Fetcher.spool_gb
    retries: int = Fetcher.retries
    timeout_seconds: float = Fetcher.timeout_seconds
    fetch_threads: int = Fetcher.threads
    _logins: dict[str, str] = field(default_factory=current_logins, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.num_workers, str):
            check_range("loader.num_workers", self.num_workers, 0)
        elif self.num_workers != "auto":
            raise ConfigError(f"loader.num_workers={self.num_workers} must be a whole number or auto.")
        check_choice("loader.pin_memory", self.pin_memory, (True, False, "auto"))
        check_range("loader.prefetch_batches", self.prefetch_batches, 1)
        check_range("loader.max_skipped", self.max_skipped, 0)
        check_positive("loader.spool_gb", self.spool_gb)
        check_range("loader.retries", self.retries, 0)
        check_positive("loader.timeout_seconds", self.timeout_seconds)
        check_range("loader.fetch_threads", self.fetch_threads, 1, 256)
        check_choice("loader.on_error", self.on_error, ("stop", "skip"))
        check_choice("loader.start_method", self.start_method, (None, *multiprocessing.get_all_start_methods()))

    def fetcher(self) -> Fetcher:
        """Return how the calling process fetches, with a spool of its own."""
        return Fetcher(
            retries=self.retries,
            timeout_seconds=self.timeout_seconds,
            threads=self.fetch_threads,
            spool_dir=self.spool_dir,
            spool_gb=self.spool_gb,
            logins=self._logins,
        )

    def worker_start_method(self) -> str:
        """The process's own method, unless it is joblib's, with which DataLoader workers cannot start."""
        methods = multiprocessing.get_all_start_methods()
        current = multiprocessing.get_start_method(allow_none=True)
        return self.start_method or (current if current in methods else methods[0])

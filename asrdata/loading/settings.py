"""How batches are loaded. None of it changes what they hold, except skipping a bad file."""

import multiprocessing
from dataclasses import dataclass

from asrdata.errors import check_choice, check_range


@dataclass(frozen=True, kw_only=True)
class LoaderSettings:
    num_workers: int = 0
    pin_memory: bool = False
    persistent_workers: bool = True
    prefetch_batches: int = 2
    start_method: str | None = None
    on_error: str = "stop"
    max_skipped: int = 100

    def __post_init__(self) -> None:
        check_range("loader.num_workers", self.num_workers, 0)
        check_range("loader.prefetch_batches", self.prefetch_batches, 1)
        check_range("loader.max_skipped", self.max_skipped, 0)
        check_choice("loader.on_error", self.on_error, ("stop", "skip"))
        check_choice("loader.start_method", self.start_method, (None, *multiprocessing.get_all_start_methods()))

    def worker_start_method(self) -> str:
        """The process's own method, unless it is joblib's, with which DataLoader workers cannot start."""
        methods = multiprocessing.get_all_start_methods()
        current = multiprocessing.get_start_method(allow_none=True)
        return self.start_method or (current if current in methods else methods[0])

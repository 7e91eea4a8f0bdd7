"""Running one job, and the records that it leaves in its folder."""

import atexit
import gc
import json
import os
import platform
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from asrdata.cache import write_json
from asrdata.config.groups import build_choice
from asrdata.config.settings import Settings, literal
from asrdata.errors import AsrDataError
from asrdata.runtime.console import logging_beside_progress_bars

RESULT_VERSION = 1
_PACKAGES = (
    "asrdata",
    "torch",
    "pytorch-lightning",
    "hydra-core",
    "numpy",
    "numba",
    "soundfile",
    "soxr",
    "sentencepiece",
    "lmdb",
)


class Failed(AsrDataError):
    """A task ran to its end and has a result, but its status must not be 0."""

    def __init__(self, message: str, result: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.result = result or {}


@dataclass
class Job:
    settings: Settings
    folder: Path
    is_rank: bool = False  # started by the job's own process, which prints and records for it

    def record(self, fingerprints: dict[str, Any]) -> None:
        """Write what is needed to repeat the job, and to tell whether a repeat had the same inputs."""
        if global_rank() or self.is_rank:
            return
        config = OmegaConf.to_yaml({"defaults": ["job", "_self_"]} | literal(self.settings.values))
        (self.folder / "resolved.yaml").write_text(config, encoding="utf-8")
        versions = {"python": platform.python_version()}
        for package in _PACKAGES:
            with suppress(metadata.PackageNotFoundError):
                versions[package] = metadata.version(package)
        write_json(self.folder / "run.json", {"versions": versions, "fingerprints": fingerprints})


def global_rank() -> int:
    """This process's rank as its launcher gave it, known before any process group is."""
    if "RANK" in os.environ:
        return int(os.environ["RANK"])
    # A sweep's jobs are one task each, so SLURM's number is above 0 only among the ranks of one run.
    return int(os.environ.get("SLURM_PROCID", 0))


def calm_garbage_collector() -> None:
    """For a process of our own. Python's defaults walk all of torch many times on import, and again on exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def run_job(job: Job) -> float | None:
    """Run the job's task, write `result.json` and return the objective."""
    with logging_beside_progress_bars(), _signal_statuses():
        job.record({})
        result = build_choice(job.settings, "task").run(job)
    if global_rank() == 0:
        write_json(job.folder / "result.json", {"version": RESULT_VERSION, "objective": None} | result)
        if not job.is_rank:
            print(f"Results are in {job.folder}")
    sys.stdout.flush()
    return result.get("objective")


@contextmanager
def _signal_statuses() -> Iterator[None]:
    """End as a shell expects. After SIGTERM, Lightning's status of 0 would pass for a finished job."""
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    except SystemExit as stop:
        raise SystemExit(stop.code or 128 + signal.SIGTERM) from None


def record_failure(folder: Path, error: Exception) -> None:
    reason = str(error) if isinstance(error, AsrDataError) else f"{type(error).__name__}: {error}"
    result = error.result if isinstance(error, Failed) else {}
    write_json(folder / "result.json", {"version": RESULT_VERSION, **result, "objective": None, "error": reason})


def read_result(folder: Path) -> dict[str, Any] | None:
    path = folder / "result.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None

"""Running one job, and the records that it leaves in its folder."""

import gc
import json
import os
import platform
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from asrdata.config.effects import ONLY_TRAINING, keys_without_effect
from asrdata.config.groups import build_choice, build_group, with_class_defaults
from asrdata.config.instantiate import find_target
from asrdata.config.presets import without_replaced_splits
from asrdata.config.secrecy import without
from asrdata.config.settings import Settings, literal
from asrdata.core.outputs import LEDGER, adopt, check_replaceable, write_json_output, write_lines
from asrdata.errors import AsrDataError
from asrdata.io import redacted
from asrdata.pipelines.pipeline import Pipeline
from asrdata.runtime.console import logging_beside_progress_bars
from asrdata.runtime.failures import check_result, plain_failures

RESULT_VERSION = 1
RECORDS = ("resolved.yaml", "run.json", "timing.json", "result.json")  # every job leaves these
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
    settings: Settings  # replaced by what a checkpoint makes of them, so that the records say what was used
    folder: Path
    is_rank: bool = False  # started by the job's own process, which prints and records for it
    resumes: bool = False  # from the checkpoints in its folder
    mirror: Path | None = None  # where a sweep looks for the result, if the job has moved to another folder
    facts: dict[str, str] = field(default_factory=dict)  # further lines of the summary
    cleanups: ExitStack = field(default_factory=ExitStack)  # closed when the task ends

    @property
    def is_first(self) -> bool:
        """Whether this process is rank 0, or starts it. Only the first node's does, of those that NODE_RANK numbers."""
        is_on_later_node = self.settings.trainer["num_nodes"] not in (None, 1) and int(os.environ.get("NODE_RANK", 0))
        return global_rank() == 0 and not is_on_later_node

    @property
    def is_recorder(self) -> bool:
        return self.is_first and not self.is_rank

    def keys_without_effect(self, pipeline: Pipeline, *unused: str) -> list[str]:
        """Return those that the user gave, by the task's `unused_keys` and any more that are `unused` in this job."""
        declared = getattr(find_target(self.settings.task, "task"), "unused_keys", ONLY_TRAINING)
        return keys_without_effect(self.settings, pipeline, {*declared, *unused})

    def record(self, fingerprints: dict[str, Any]) -> None:
        """Write what is needed to repeat the job, and to tell whether a repeat had the same inputs."""
        if not self.is_recorder:
            return
        secrets = {literal(secret): saved for secret, saved in self.settings.secrets.items()}
        values = without(secrets, literal(with_class_defaults(self.settings).as_dict()))
        config = OmegaConf.to_yaml({"defaults": ["job", "_self_"]} | values)
        write_lines(self.folder / "resolved.yaml", [config.removesuffix("\n")])
        versions = {"python": platform.python_version()}
        for package in _PACKAGES:
            with suppress(metadata.PackageNotFoundError):
                versions[package] = metadata.version(package)
        write_json_output(self.folder / "run.json", {"versions": versions, "fingerprints": fingerprints})


def global_rank() -> int:
    """This process's rank as its launcher gave it, known before any process group is."""
    if "RANK" in os.environ:
        return int(os.environ["RANK"])
    # A sweep's jobs are one task each, so SLURM's number is above 0 only among the ranks of one run.
    return int(os.environ.get("SLURM_PROCID", 0))


def calm_garbage_collector() -> None:
    """For a process of our own. Python's defaults walk all of torch many times on import."""
    gc.set_threshold(50_000)


def run_job(job: Job) -> float | None:
    """Run the job's task, write `result.json` and return the objective."""
    first_folder, began = job.folder, time.monotonic()
    try:
        with logging_beside_progress_bars(), _signal_statuses(), plain_failures(lambda: job.folder), job.cleanups:
            job.settings = without_replaced_splits(job.settings)
            if job.is_recorder:
                claim(job.folder, *RECORDS)
            job.record({})
            with build_group(job.settings, "loader")[0].fetcher().active():
                result = build_choice(job.settings, "task").run(job)
            check_result(result)
            result |= {"allowed": used} if (used := job.settings.allow.used) else {}
            for folder in filter(None, [job.folder, job.mirror] if job.is_first else []):
                # The time has a file of its own, so that a repeated job's result is the same to the byte.
                write_json_output(
                    folder / "timing.json", {"version": 1, "wall_seconds": round(time.monotonic() - began, 2)}
                )
                write_json_output(folder / "result.json", {"version": RESULT_VERSION, "objective": None} | result)
    except Exception as error:
        if job.is_recorder and job.folder != first_folder:  # the caller knows only the first
            record_failure(job.folder, error)
        raise
    if job.is_recorder:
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
    failure = {"version": RESULT_VERSION, **result, "objective": None, "error": redacted(reason)}
    with suppress(OSError, AsrDataError):  # the folder may be what failed, and the terminal gets the reason too
        write_json_output(folder / "result.json", failure)


def read_result(folder: Path) -> dict[str, Any] | None:
    path = folder / "result.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None


# What a job of a release without the ledger left. Files that are made to be edited, such as exclude.txt, are not here.
_UNRECORDED = (
    *("resolved.yaml", "run.json", "timing.json", "result.json", ".hydra", "tokenizer.json", "metrics.csv"),
    *("checkpoints/last.ckpt", "checkpoints/best.ckpt", "model", "hypotheses.jsonl", "errors.html"),
    *("suspects.jsonl", "audit.html", "plan.jsonl", "plan.html"),
)


def claim(folder: Path, *names: str) -> None:
    """Stop before any work is done if writing these files or folders would replace a user's."""
    if not (folder / LEDGER).exists() and _is_from_a_job(folder):
        _start_ledger(folder)
    check_replaceable(*(folder / name for name in names))


def _is_from_a_job(folder: Path) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return "asrdata" in json.loads((folder / "run.json").read_bytes())["versions"]
    return False


def _start_ledger(folder: Path) -> None:
    """A job writes result.json last, so a file that is newer by over a minute, as no copy's is, has been edited."""
    result = folder / "result.json"
    ended = result.stat().st_mtime + 60 if result.exists() else float("inf")
    for name in _UNRECORDED:
        for file in (folder / name, *(folder / name).rglob("*")):
            if file.is_file() and file.stat().st_mtime <= ended:
                adopt(file)

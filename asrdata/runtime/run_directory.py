"""The folder in which a training job resumes after a kill: `resume.dir`, or that of its first attempt."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from asrdata.core.disk import locked
from asrdata.core.fingerprints import fingerprint
from asrdata.core.outputs import adopt, changed_files, output_file, remove_output
from asrdata.errors import ConfigError
from asrdata.io import is_url
from asrdata.runtime.job import RECORDS, Job, claim
from asrdata.runtime.signals import is_requeued_by_slurm, is_submitit, scheduled_id

log = logging.getLogger(__name__)

_PER_ATTEMPT = ("cache_dir", "store", "loader", "logger", "engine")  # these may name a node's own disk, or the time


@dataclass(frozen=True)
class RunDirectory:
    folder: Path
    resumes: bool  # from the checkpoints in it, if it has any


def find_run_directory(job: Job, *outputs: str) -> RunDirectory:
    """Choose the folder, keep other jobs out of it, and make sure that the task's `outputs` would replace no
    file of the user's. The job writes nothing else there until `enter_run_directory`.
    """
    if job.is_rank:
        return RunDirectory(job.folder, job.resumes)
    if (chosen := job.settings.resume.dir) is not None:
        if is_url(chosen):
            raise ConfigError(f"resume.dir={chosen} must be a local folder.")
        directory = RunDirectory(Path(chosen, _sweep_subfolder()), True)
    elif scheduled_id():
        directory = _first_attempt(job)
    else:
        directory = RunDirectory(job.folder, False)
    if job.is_first:
        if directory.resumes:
            _lock(job, directory.folder)
        claim(directory.folder, *RECORDS, *outputs)
    return directory


def find_job_directory(job: Job, *outputs: str) -> RunDirectory:
    """The same for a corpus-wide job, which must leave a training run's records as they are."""
    if ((directory := find_run_directory(job, *outputs)).folder / "checkpoints").is_dir():
        raise ConfigError(
            f"{directory.folder} holds a training run, whose results would be lost. Set another resume.dir."
        )
    return directory


def enter_run_directory(job: Job, directory: RunDirectory) -> None:
    """Make it the job's folder. That which Hydra made for this attempt goes, unless something may look there."""
    first, job.folder, job.resumes = job.folder, directory.folder, directory.resumes
    if not job.is_recorder:
        return
    remove_output(job.folder / "result.json")
    if (run := _hydra()) and first == Path(run.runtime.output_dir):
        adopt(*first.glob(".hydra/*.yaml"))
    if first.resolve() == job.folder.resolve():
        return
    logs = [handler for handler in logging.getLogger().handlers if isinstance(handler, logging.FileHandler)]
    for handler in (handler for handler in logs if Path(handler.baseFilename).parent == first):
        handler.close()
        earlier = Path(handler.baseFilename)
        handler.baseFilename = str(job.folder / earlier.name)
        handler.setStream(stream := Path(handler.baseFilename).open("a", encoding="utf-8"))  # noqa: SIM115
        stream.write(earlier.read_text(encoding="utf-8", errors="replace"))
        if _is_disposable(first):
            earlier.unlink()
    if not _is_disposable(first):
        job.mirror = first
        return
    has_own_app = changed_files(job.folder / ".hydra")  # then Hydra's copies of the config stay where they are
    for file in [*([] if has_own_app else first.glob(".hydra/*.yaml")), first / "resolved.yaml", first / "run.json"]:
        with output_file(job.folder / file.relative_to(first)) as copy:
            copy.write(file.read_bytes())
    if not has_own_app:
        remove_output(first)


def _hydra() -> Any:
    return HydraConfig.get() if HydraConfig.initialized() else None


def _is_disposable(folder: Path) -> bool:
    if (run := _hydra()) is None or run.mode != RunMode.RUN or run.job.chdir:
        return False
    return folder == Path(run.runtime.output_dir) and not any("hydra.run.dir=" in o for o in run.overrides.hydra)


def _sweep_subfolder() -> str:
    """The jobs of a sweep each get a folder within `resume.dir`, unless it is already made from their keys."""
    if (run := _hydra()) is None or run.mode != RunMode.MULTIRUN:
        return ""
    is_own = any(text.startswith("resume.dir=") and "${" in text for text in run.overrides.task)
    return "" if is_own else str(run.sweep.subdir)


def _first_attempt(job: Job) -> RunDirectory:
    """The first attempt leaves a note of its folder. One allocation may run many commands, so each has its own."""
    values = job.settings.as_dict()
    lasting = values | dict.fromkeys(_PER_ATTEMPT) | {"corpus": values["corpus"] | {"root": None}}
    name = f".job-{scheduled_id()}-{fingerprint(lasting, _sweep_subfolder())}"
    started_in = Path(run.runtime.cwd) if (run := _hydra()) else Path.cwd()
    note = (job.folder if is_submitit() else started_in / "outputs") / name
    if is_submitit() or is_requeued_by_slurm():
        with suppress(OSError):
            if (first := Path(note.read_text(encoding="utf-8"))).is_absolute() and first.is_dir():
                return RunDirectory(first, True)
    if job.is_first:
        if is_requeued_by_slurm():
            log.warning("This job was requeued, but %s names no earlier attempt with these settings.", note.parent)
        try:
            note.parent.mkdir(exist_ok=True)
            note.write_text(str(job.folder.absolute()), encoding="utf-8")
        except OSError as error:
            log.warning("Cannot write %s: %s. Set resume.dir, or a requeue starts afresh.", note, error.strerror)
    return RunDirectory(job.folder, False)


def _lock(job: Job, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        job.cleanups.enter_context(locked(folder / ".lock", "training in that folder"))
    except OSError as error:
        raise ConfigError(f"resume.dir: cannot use {folder}: {error.strerror}.") from None

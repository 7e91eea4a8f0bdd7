"""The Trainer that the config describes."""

from typing import Any

from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import TQDMProgressBar
from pytorch_lightning.loggers import CSVLogger

from asrdata.config.instantiate import call
from asrdata.errors import ConfigError
from asrdata.jobs.job import Job


def build_trainer(job: Job, *callbacks: Callback) -> Trainer:
    section: dict[str, Any] = dict(job.settings.values["trainer"])
    # The command line starts the ranks itself, so these differ from ddp in nothing.
    if section["strategy"] in ("ddp_spawn", "ddp_fork"):
        section["strategy"] = "ddp"
    own = section["callbacks"] or []
    bar = [] if section["enable_progress_bar"] is False or own else [TQDMProgressBar(leave=False)]
    section["callbacks"] = [*(own if isinstance(own, list) else [own]), *bar, *callbacks]
    section.setdefault("default_root_dir", str(job.folder))
    if section["enable_model_summary"] is None:
        section["enable_model_summary"] = False
    if not callbacks:
        section["enable_checkpointing"] = False
    if section["logger"] in (None, True):
        section["logger"] = CSVLogger(job.folder, name="", version="")
    try:
        return call(Trainer, section, "trainer")
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise ConfigError(f"trainer: {error}") from None

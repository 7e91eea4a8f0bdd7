"""The Trainer that the config describes."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import TQDMProgressBar
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.plugins.environments import LightningEnvironment, TorchElasticEnvironment

from asrdata.config.instantiate import call
from asrdata.errors import ConfigError, check_range
from asrdata.runtime.job import Job

_LOGGED_BAR_STEPS = 100  # a log file keeps every drawing of the bar


def build_trainer(job: Job, *callbacks: Callback) -> Trainer:
    section: dict[str, Any] = dict(job.settings.values["trainer"])
    # The command line starts the ranks itself, so these differ from ddp in nothing.
    if section["strategy"] in ("ddp_spawn", "ddp_fork"):
        section["strategy"] = "ddp"
    # In a SLURM job of one task, Lightning would wait for ranks that nothing starts, or train without them.
    if os.environ.get("SLURM_NTASKS") == "1" and section["devices"] != 1 and not TorchElasticEnvironment.detect():
        section.setdefault("plugins", [LightningEnvironment()])
    if isinstance(accumulated := section["accumulate_grad_batches"], int):
        check_range("trainer.accumulate_grad_batches", accumulated, 1)
    own = section["callbacks"] or []
    steps = 1 if sys.stdout.isatty() else _LOGGED_BAR_STEPS
    bar = [] if section["enable_progress_bar"] is False or own else [TQDMProgressBar(steps, leave=False)]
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


@contextmanager
def checking_trainer_settings() -> Iterator[None]:
    """Some settings are checked only once the Trainer knows how many batches there are."""
    try:
        yield
    except (MisconfigurationException, ValueError) as error:
        if isinstance(error, ValueError) and "`val_check_interval`" not in str(error):
            raise
        raise ConfigError(f"trainer: {str(error).strip()}") from None

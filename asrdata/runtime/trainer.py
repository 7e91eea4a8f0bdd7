"""The Trainer that the config describes."""

import os
import signal
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint, ProgressBar, TQDMProgressBar
from pytorch_lightning.plugins import TorchCheckpointIO
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment

from asrdata.config.instantiate import call
from asrdata.core.ranks import RankEngine
from asrdata.datamodules.ranks import gather
from asrdata.errors import ConfigError, check_range
from asrdata.runtime.checkpoints import WholeFiles
from asrdata.runtime.job import Job
from asrdata.runtime.loggers import build_loggers

_LOGGED_BAR_STEPS = 100  # a log file keeps every drawing of a bar that was asked for
_SHARDED = {"fsdp": "FSDP", "deepspeed": "DeepSpeed", "modelparallel": "Model parallelism"}


def build_trainer(job: Job, *callbacks: Callback, run_id: str | None = None) -> Trainer:
    """Only a training job has a `run_id`, and only it uses the `logger` group."""
    section: dict[str, Any] = dict(job.settings.trainer)
    _refuse_sharded(section["strategy"])
    # The command line starts the ranks itself, so these differ from ddp in nothing.
    if section["strategy"] in ("ddp_spawn", "ddp_fork"):
        section["strategy"] = "ddp"
    # In a SLURM job of one task, Lightning would wait for ranks that nothing starts, or train without them.
    if os.environ.get("SLURM_NTASKS") == "1" and section["devices"] != 1 and not TorchElasticEnvironment.detect():
        section.setdefault("plugins", [LightningEnvironment()])
    if isinstance(accumulated := section["accumulate_grad_batches"], int):
        check_range("trainer.accumulate_grad_batches", accumulated, 1)
    own = call(lambda callbacks=(): callbacks, {"callbacks": section["callbacks"]}, "trainer")
    own = list(own) if isinstance(own, list | tuple) else [own]
    has_bar = any(isinstance(callback, ProgressBar) for callback in own)
    if section["enable_progress_bar"] is None:
        section["enable_progress_bar"] = has_bar or sys.stdout.isatty()
    if section["enable_progress_bar"] and not has_bar:
        own.append(TQDMProgressBar(1 if sys.stdout.isatty() else _LOGGED_BAR_STEPS, leave=False))
    section["callbacks"] = [*own, *callbacks]
    section.setdefault("default_root_dir", str(job.folder))
    if section["enable_model_summary"] is None:
        section["enable_model_summary"] = False
    if not any(isinstance(callback, Checkpoint) for callback in callbacks):
        section["enable_checkpointing"] = False
    if section["logger"] in (None, True):
        section["logger"] = build_loggers(job, run_id)
    try:
        trainer = call(Trainer, section, "trainer")
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise ConfigError(f"trainer: {error}") from None
    _take_over_restarts(trainer)
    job.facts["device"] = _device(trainer)
    return trainer


def new_run_id() -> str:
    return uuid.uuid4().hex[:16]


def requeue_signal(trainer: Trainer) -> int | None:
    """That of a `SLURMEnvironment` among the plugins, or else Lightning's default."""
    with suppress(AttributeError):
        if isinstance(cluster := trainer._accelerator_connector.cluster_environment, SLURMEnvironment):
            return cluster.requeue_signal if cluster.auto_requeue else None
    return signal.Signals.__members__.get("SIGUSR1")


@contextmanager
def checking_trainer_settings() -> Iterator[None]:
    """Some settings are checked only once the Trainer knows how many batches there are."""
    try:
        yield
    except (MisconfigurationException, ValueError) as error:
        if isinstance(error, ValueError) and "`val_check_interval`" not in str(error):
            raise
        raise ConfigError(f"trainer: {str(error).strip()}") from None


def _refuse_sharded(strategy: Any) -> None:
    name = str(strategy.get("_target_") if isinstance(strategy, dict) else strategy).rpartition(".")[2].lower()
    for word, title in _SHARDED.items():
        if word in name:
            raise ConfigError(
                f"trainer.strategy: {title} splits the model over the ranks, and the command line saves, chooses and "
                "scores whole models. Set trainer.strategy=ddp, or use asrdata.load with a Trainer of your own."
            )


def _take_over_restarts(trainer: Any) -> None:
    """Lightning has no switch for these. Its signal handlers broadcast and save in the middle of a step, which
    deadlocks, and under SLURM it loads any `hpc_ckpt_*` file that it finds over the weights to be scored.
    """
    with suppress(AttributeError):
        trainer._signal_connector.register_signal_handlers = _do_nothing
    with suppress(AttributeError):
        trainer._checkpoint_connector._parse_ckpt_path = _as_given
    if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
        trainer.strategy.checkpoint_io = WholeFiles()


def _do_nothing() -> None:
    pass


def _as_given(state_fn: Any, ckpt_path: Any, **_: Any) -> Any:
    return ckpt_path


def _device(trainer: Trainer) -> str:
    kind = trainer.strategy.root_device.type
    if kind == "cuda":
        kind += f" ({', '.join(dict.fromkeys(map(torch.cuda.get_device_name, trainer.device_ids)))})"
    count = trainer.num_devices * trainer.num_nodes
    return f"{kind}{f', {count} ranks' if count > 1 else ''}; precision {trainer.precision}"


def connect(trainer: Trainer) -> RankEngine:
    """Take this rank's device, and join the other ranks."""
    if cluster := getattr(trainer.strategy, "cluster_environment", None):
        cluster.validate_settings(trainer.num_devices, trainer.num_nodes)
    trainer.strategy.setup_environment()
    return RankEngine(trainer.global_rank, trainer.world_size, gather)

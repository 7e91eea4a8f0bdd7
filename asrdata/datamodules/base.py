"""What all data modules share: Lightning's hooks, and the checkpoint state."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, wraps
from importlib import import_module
from types import MethodType
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, Generic, ParamSpec, TypeVar

import pytorch_lightning
from pytorch_lightning import Trainer

from asrdata.datamodules.budget import fit_budget, lightning_trial
from asrdata.datamodules.ranks import agree, is_distributed, rank_and_world_size
from asrdata.datamodules.resuming import FitPosition, is_fitting
from asrdata.errors import AsrDataError, ResumeError
from asrdata.loading.cores import cores_per_rank
from asrdata.loading.loader import EvalLoader, TrainLoader
from asrdata.loading.state import Position
from asrdata.manifest.splits import ROLES
from asrdata.pipelines.checkpoint import INPUTS_KEY
from asrdata.pipelines.pipeline import Pipeline

_PACKAGES = {"pytorch_lightning": pytorch_lightning}
with suppress(ImportError):
    _PACKAGES["lightning"] = import_module("lightning.pytorch")
_BASES = dict.fromkeys(package.LightningDataModule for package in _PACKAGES.values())
# A Trainer calls these on the data module instead of the model if they are not its own package's.
_SHARED_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")

if TYPE_CHECKING:
    _Both = pytorch_lightning.LightningDataModule
else:
    _Both = type("_Both", tuple(_BASES), {"__module__": __name__})

log = logging.getLogger(__name__)
_HIGH_SHARE = 0.25
_FEWEST_STEPS = 4  # the share is taken as the last batch arrives, so a shorter epoch looks like all waiting
P = TypeVar("P", bound=Pipeline)
M = TypeVar("M", bound="DataModule")
R = TypeVar("R")
Arguments = ParamSpec("Arguments")
_STAGE_ROLES = {"fit": ("train", "dev"), "validate": ("dev",), "test": ("test",), "predict": ("predict",)}


class EitherDataModule(_Both):
    """The Trainers of both `pytorch_lightning` and `lightning` take it for their own."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "trainer" and value is not None:
            own = next((p.LightningDataModule for p in _PACKAGES.values() if isinstance(value, p.Trainer)), _Both)
            for hook in _SHARED_HOOKS:
                if getattr(type(self), hook) is getattr(_Both, hook):
                    setattr(self, hook, MethodType(getattr(own, hook), self))


@dataclass
class WaitReport:
    """Logs the share of every epoch that is long enough, and advises once."""

    pipeline: Pipeline
    has_advised: bool = False

    def log(self, trainer: Trainer, workers: int, epoch: int, step: int, share: float) -> None:
        if step != trainer.num_training_batches or not trainer.is_global_zero or not is_fitting(trainer):
            return
        if step < _FEWEST_STEPS:
            return
        log.info("Epoch %d waited for data %.1f%% of the time.", epoch, 100 * share)
        for logger in trainer.loggers:
            logger.log_metrics({"data_wait": share}, trainer.global_step)
        if share > _HIGH_SHARE and not self.has_advised:
            self.has_advised = True
            checks = self.pipeline.checks
            other_remedy = checks.quicker_loading() if checks else ""
            more = min(max(2 * workers, 2), cores_per_rank(trainer.world_size, trainer.strategy.root_device))
            remedies = filter(None, [f"loader.num_workers={more}" if more > workers else "", other_remedy])
            remedy = " or ".join(remedies) or "loader.prefetch_batches=8"
            level = logging.WARNING if workers else logging.INFO  # having none is the default on a CPU, and no fault
            log.log(level, "Training waited for data %.0f%% of the time. Try %s.", 100 * share, remedy)


def fetching(method: Callable[Concatenate[M, Arguments], R]) -> Callable[Concatenate[M, Arguments], R]:
    """For a method that may open splits: it reads with this data module's own retries, time-out and spool."""

    @wraps(method)
    def scoped(data: M, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> R:
        with data.pipeline.loader.fetcher().active():
            return method(data, *args, **kwargs)

    return scoped


class DataModule(EitherDataModule, Generic[P]):
    """Works with a default Trainer at any world size, and resumes exactly from any checkpoint.

    Its arguments are those of its `pipeline_class`.
    """

    pipeline_class: ClassVar[type]

    def __init__(self, **components: Any) -> None:
        super().__init__()
        self.pipeline: P = self.pipeline_class(**components)
        self._ranks = partial(_ranks, self)
        self._fit = FitPosition(self.pipeline, self._ranks)
        self._waits = WaitReport(self.pipeline)
        self._has_position = False
        self._train_loader: TrainLoader | None = None
        self._eval_loaders: dict[str, EvalLoader] = {}
        self._inputs: dict[str, Any] = {}

    @property
    def skipped(self) -> dict[str, str]:
        """The ids that `loader.on_error=skip` left out on this rank, with the reasons."""
        return {} if self._train_loader is None else self._train_loader.skipped

    @fetching
    def prepare_data(self) -> None:
        stage = self.trainer.state.fn if self.trainer else None
        # Among ranks, `setup` meets the same error and shares it; raised here, it would leave the others waiting.
        with suppress(*([AsrDataError] if self.trainer and is_distributed() else [])):
            self.pipeline.prepare(_STAGE_ROLES[stage] if stage else ROLES)

    @fetching
    def setup(self, stage: str | None = None) -> None:
        def identify() -> dict[str, Any]:
            roles = _STAGE_ROLES[stage] if stage else ROLES
            self.pipeline.prepare(roles)
            for role in roles if stage == "fit" else ():
                self.check(role, trains=True)
            return self.pipeline.identity(roles)

        if self.trainer and is_distributed():
            agree(identify)
        else:
            identify()
        self._has_position |= stage == "fit"
        self._fit.leave_trainer()
        if self.trainer and stage == "fit" and self.trainer.global_step == 0:
            self._fit.start = Position()  # a checkpoint, if there is one, is restored after this

    def teardown(self, stage: str | None = None) -> None:
        self._fit.leave_trainer()
        for loader in (self._train_loader, *self._eval_loaders.values()):
            if loader is not None:
                loader.close()

    @fetching
    def train_dataloader(self) -> TrainLoader:
        for role in ("train", *self._eval_loaders):
            self.check(role, trains=True)
        loader = self._train_loader = self.pipeline.train_loader(self._ranks)
        loader.seek(self._fit.start)
        if self.trainer and is_fitting(self.trainer):
            loader.for_device(self.trainer.strategy.root_device)
            if self.pipeline.has_auto_budget:
                fit_budget(self.pipeline, lightning_trial(self.trainer))
            loader.on_batch = partial(self._waits.log, self.trainer, loader.num_workers)
            self._fit.attach(self.trainer, loader)
        return loader

    def val_dataloader(self) -> EvalLoader:
        return self._eval_loader("dev")

    def test_dataloader(self) -> EvalLoader:
        return self._eval_loader("test")

    def predict_dataloader(self) -> EvalLoader:
        return self._eval_loader("predict")

    @fetching
    def state_dict(self) -> dict[str, Any]:
        """Return the position, and the tokenizer and features, with which the checkpoint stands alone."""
        if self.trainer and self.trainer.train_dataloader is not None:
            position, is_pending = self._fit.position(self.trainer, self._train_loader)
            state = self.pipeline.states.save(position) | {"validation_pending": is_pending}
        elif self._train_loader is not None:
            state = self._train_loader.state_dict()
        else:
            state = self.pipeline.states.save(self._fit.start) if self._has_position else {}
        if not state and not self._eval_loaders:
            return {}
        self._inputs = self._inputs or self.pipeline.saved_inputs()
        return state | {INPUTS_KEY: self._inputs}

    @fetching
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        trainer, pipeline, inputs = self.trainer, self.pipeline, state_dict.get(INPUTS_KEY, {})
        if trainer and not trainer.state.stopped and not is_fitting(trainer):
            trained_with = state_dict.get("identity", {}).get("tokenizer")
            is_needed = trained_with and (trainer.state.fn != "predict" or pipeline.has_tokenizer)
            if is_needed and trained_with != pipeline.tokenizer_fingerprint():
                raise ResumeError(
                    "The tokenizer is not the one that the checkpoint was trained with. Load the data with "
                    "init_from set to the checkpoint."
                )
            if pipeline.checks:
                pipeline.checks.features(inputs, with_cmvn=True)
            return
        if pipeline.checks and pipeline.on_change == "error":
            pipeline.checks.features(inputs, with_cmvn=bool(trainer and not is_fitting(trainer)))
        self._has_position = True
        self._fit.start = pipeline.states.restore(state_dict)
        if trainer and is_fitting(trainer):
            self._fit.resume(trainer, state_dict.get("validation_pending", False))
        elif self._train_loader is not None:
            self._train_loader.seek(self._fit.start)

    @fetching
    def check(self, role: str, trains: bool) -> None:
        """Raise if the role's rows would give a wrong model or score. `trains` is whether this data trains it too."""
        if self.pipeline.checks:
            self.pipeline.checks.rows(role, trains)

    @fetching
    def _eval_loader(self, role: str) -> EvalLoader:
        self.check(role, trains=self._train_loader is not None)
        if role not in self._eval_loaders:
            self._eval_loaders[role] = self.pipeline.eval_loader(role, self._ranks)
        loader = self._eval_loaders[role]
        return loader.for_device(self.trainer.strategy.root_device) if self.trainer else loader


def _ranks(data: DataModule) -> tuple[int, int]:
    return rank_and_world_size(data.trainer)

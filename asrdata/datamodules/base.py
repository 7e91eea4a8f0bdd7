"""What all data modules share: opening splits, planning, loading, and the checkpoint state."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Generic

import numpy as np
from pytorch_lightning import LightningDataModule
from pytorch_lightning.trainer.states import TrainerFn

from asrdata.batching import Balanced, Budget, Rule, Sampler, Sizes
from asrdata.batching.draws import Draws
from asrdata.batching.grouped import Grouped
from asrdata.batching.plan import Plan, evaluation_plan
from asrdata.batching.planner import Planner
from asrdata.cache import Cache
from asrdata.corpora.splits import ROLES, Splits
from asrdata.datamodules import progress
from asrdata.datamodules.ranks import agree, is_distributed, rank_and_world_size
from asrdata.datamodules.selection import Filter, Selection, select
from asrdata.datamodules.waiting import WaitReport
from asrdata.errors import AsrDataError, ConfigError, ResumeError, check_choice
from asrdata.fingerprints import fingerprint, settings_of
from asrdata.loading.loader import EvalLoader
from asrdata.loading.position import Position
from asrdata.loading.settings import LoaderSettings
from asrdata.loading.source import P, Rows, Source
from asrdata.loading.state import StateFormat
from asrdata.loading.training import TrainLoader
from asrdata.stores.build import Blueprint

_STAGE_ROLES = {"fit": ("train", "dev"), "validate": ("dev",), "test": ("test",), "predict": ("test",)}


class DataModule(LightningDataModule, ABC, Generic[P]):
    """Works with a default Trainer at any world size, and resumes exactly from any checkpoint.

    Splits are opened on first use. All that is slow is cached under a file lock, so any number of ranks
    and jobs may do that at once.
    """

    item_name: ClassVar[str] = "utterances"

    def __init__(
        self,
        *,
        corpus: Any,
        splits: Splits,
        batching: Rule | None = None,
        sampler: Sampler | None = None,
        filter: Filter | None = None,
        loader: LoaderSettings | None = None,
        seed: int = 0,
        cache_dir: str | Path | None = None,
        on_change: str = "error",
    ) -> None:
        super().__init__()
        check_choice("resume.on_change", on_change, ("error", "new_epoch"))
        self.corpus, self.splits, self.seed, self.on_change = corpus, splits, seed, on_change
        self.batching, self.sampler = batching or Budget(), sampler or Balanced()
        self.filter, self.loader = filter or Filter(), loader or LoaderSettings()
        self.cache = Cache(cache_dir)
        if not isinstance(self.batching, Rule) or not isinstance(self.sampler, Sampler):
            raise ConfigError("A batching rule needs train_batches and eval_batches, and a sampler needs deal.")
        self._waits = WaitReport()
        self._parts: dict[str, P] = {}
        self._start = Position()
        self._train_loader: TrainLoader | None = None
        self._eval_loaders: dict[str, EvalLoader] = {}

    @abstractmethod
    def _open(self, entry: str) -> P: ...

    @abstractmethod
    def sizes(self, rows: Rows[P], training: bool) -> Sizes: ...

    @abstractmethod
    def source(self, rows: Rows[P], training: bool) -> Source[P]:
        """Return what loads these rows, first preparing whatever it reads from."""

    def facts(self, roles: Sequence[str]) -> dict[str, str]:
        """Return this kind of data's own lines of the summary."""
        return {}

    def blueprint(self, part: P) -> Blueprint | None:
        """Return how to build the split's store, if it has one that can be built here."""
        return None

    def tokenizer_fingerprint(self) -> str | None:
        return None

    def _speeds(self) -> Sequence[float]:
        return (1.0,)

    def _perturb(self, sizes: Sizes, speeds: np.ndarray) -> Sizes:
        return sizes

    def _ctc_frames(self, rows: Rows[P]) -> np.ndarray | None:
        return None

    def _quicker_loading(self) -> str:
        """Return an override that lightens each worker's job, if there is one."""
        return ""

    def part(self, entry: str) -> P:
        if entry not in self._parts:
            self._parts[entry] = self._open(entry)
        return self._parts[entry]

    def rows(self, role: str) -> Rows[P]:
        return Rows([self.part(entry) for entry in self.splits.entries(role)])

    def any_part(self) -> P:
        """Return a split that is open already or else the first that is named, to take sizes from."""
        return self.part(self._any_entry())

    def parts(self, roles: Sequence[str]) -> list[P]:
        return [self.part(entry) for entry in self.splits.distinct(roles)]

    def train_rows(self) -> Rows[P]:
        if not self.splits.entries("train"):
            raise ConfigError("corpus.train is empty. Name the splits to train on: 'corpus.train=[...]'.")
        return self.rows("train")

    @cached_property
    def selection(self) -> Selection:
        rows = self.train_rows()
        plain = self.sizes(rows, training=True)
        fastest, slowest = (
            self._perturb(plain, np.array(speed)) if speed != 1 else plain
            for speed in (max(self._speeds()), min(self._speeds()))
        )
        return select(
            rows, self.filter.rejections(plain, fastest, slowest, self._ctc_frames(rows)), self.batching, slowest
        )

    @cached_property
    def planner(self) -> Planner:
        rows, kept = self.train_rows(), self.selection.kept
        spans = [range(*kept.searchsorted([span.start, span.stop])) for span in rows.spans]
        weights = list(zip(spans, self.splits.weights or (), strict=False))
        if weights and not any(span and weight for span, weight in weights):
            raise ConfigError("corpus.weights leaves nothing to train on. Give a split a weight above 0.")
        sizes = self.sizes(rows, training=True).take(kept)
        draws = Draws(kept, sizes, seed=self.seed, speeds=self._speeds(), perturb=self._perturb, weights=weights)
        return Planner(self._rule_for(sizes), self.sampler, draws, seed=self.seed)

    @cached_property
    def states(self) -> StateFormat:
        batching = settings_of(self.batching) | {
            "sampler": settings_of(self.sampler)["kind"],
            "seed": self.seed,
            "speeds": list(map(float, self._speeds())),
            "weights": list(map(float, self.splits.weights or ())),
        }
        identity = {
            "corpus": fingerprint([part.fingerprint for part in self.train_rows().parts]),
            "tokenizer": self.tokenizer_fingerprint(),
            "batching": batching,
            "selection": fingerprint(self.selection.kept, self.planner.draws.ceiling.extents.astype(np.int64)),
        }
        return StateFormat(identity, self.on_change)

    def evaluation_plan(self, role: str, world_size: int) -> Plan:
        rows = self.rows(role)
        sizes = self.sizes(rows, training=False) if rows.parts else Sizes(lengths=np.empty(0), extents=np.empty(0))
        return evaluation_plan(self._rule_for(sizes), sizes, rows.spans, world_size)

    def prepare(self, roles: Sequence[str]) -> None:
        for role in roles:
            if self.splits.entries(role):
                self.source(self.rows(role), training=role == "train")

    def check_early(self, roles: Sequence[str]) -> None:
        """Raise now for what would spoil a long run later, such as a missing file. A plan does not mind."""

    @property
    def skipped(self) -> dict[str, str]:
        """The ids that `loader.on_error=skip` left out on this rank, with the reasons."""
        return {} if self._train_loader is None else self._train_loader.skipped

    def prepare_data(self) -> None:
        stage = self.trainer.state.fn if self.trainer else None
        # Among ranks, `setup` meets the same error and shares it; raised here, it would leave the others waiting.
        with suppress(*([AsrDataError] if self.trainer and is_distributed() else [])):
            self.prepare(_STAGE_ROLES[stage] if stage else ROLES)

    def setup(self, stage: str | None = None) -> None:
        def identify() -> dict[str, Any]:
            roles = _STAGE_ROLES[stage] if stage else ROLES
            self.prepare(roles)
            evaluated = [(part.name, part.fingerprint) for part in self.parts([r for r in roles if r != "train"])]
            eval_size = {"size": getattr(self.batching, "eval_batch_size", 0)}
            return (self.states.identity if stage == "fit" else {}) | {
                "evaluation corpus": fingerprint(evaluated),
                "tokenizer": self.tokenizer_fingerprint(),
                "evaluation batching": settings_of(self.batching) | eval_size,
            }

        if self.trainer and is_distributed():
            agree(identify)
        else:
            identify()
        if self.trainer and stage == "fit" and self.trainer.global_step == 0:
            self._start = Position()  # a checkpoint, if there is one, is restored after this

    def teardown(self, stage: str | None = None) -> None:
        for loader in (self._train_loader, *self._eval_loaders.values()):
            if loader is not None:
                loader.close()

    def train_dataloader(self) -> TrainLoader:
        self._train_loader = TrainLoader(
            self.source(self.train_rows(), training=True),
            self.loader,
            self._ranks,
            planner=self.planner,
            start=self._start,
            states=self.states,
            on_batch=self._report_wait,
        )
        if self._is_fitting():
            assert self.trainer is not None
            # The epoch counter is not restored yet if the model asks for `estimated_stepping_batches`.
            self._train_loader.set_epoch(max(self.trainer.current_epoch, self._start.epoch))
            self._train_loader.restores_itself = False
            self._train_loader.repeats_first_epoch = bool(self.trainer.overfit_batches)  # type: ignore[attr-defined]
        return self._train_loader

    def val_dataloader(self) -> EvalLoader:
        return self._eval_loader("dev")

    def test_dataloader(self) -> EvalLoader:
        return self._eval_loader("test")

    def predict_dataloader(self) -> EvalLoader:
        return self._eval_loader("test")

    def state_dict(self) -> dict[str, Any]:
        if self.trainer and self.trainer.train_dataloader is not None:
            position = self._start.at(*progress.epoch_and_step(self.trainer, self._start), self._ranks()[1])
            return self.states.save(position) | {"validation_pending": progress.is_validation_pending(self.trainer)}
        if self._train_loader is not None:
            return self._train_loader.state_dict()
        return self.states.save(self._start) if "states" in vars(self) else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.trainer and not self.trainer.state.stopped and not self._is_fitting():
            if state_dict["identity"]["tokenizer"] != self.tokenizer_fingerprint():
                raise ResumeError("The tokenizer is not the one that the checkpoint was trained with. Use that one.")
            return
        self._start = self.states.restore(state_dict)
        if self._train_loader is not None and not self._is_fitting():
            self._train_loader.seek(self._start)
        if self._is_fitting():
            assert self.trainer is not None
            progress.set_loaded_counters(self.trainer, self._start, state_dict.get("validation_pending", False))
            if any(ranks != self._ranks()[1] for ranks, _ in self._start.legs):
                # This epoch has a length of its own, and Lightning reads a loader's length only once.
                self.trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]

    def _any_entry(self) -> str:
        return next(iter(self._parts or self.splits.all_entries()))

    def _is_fitting(self) -> bool:
        return bool(self.trainer and self.trainer.state.fn == TrainerFn.FITTING and not self.trainer.state.stopped)

    def _ranks(self) -> tuple[int, int]:
        return rank_and_world_size(self.trainer)

    def _rule_for(self, sizes: Sizes) -> Rule:
        return self.batching if sizes.groups is None else Grouped(self.batching)

    def _eval_loader(self, role: str) -> EvalLoader:
        if role not in self._eval_loaders:
            source = self.source(self.rows(role), training=False)
            self._eval_loaders[role] = EvalLoader(source, self.loader, self._ranks, partial(self.evaluation_plan, role))
        return self._eval_loaders[role]

    def _report_wait(self, epoch: int, step: int, share: float) -> None:
        if self.trainer and self._is_fitting() and step == self.trainer.num_training_batches:
            self._waits.log(self.trainer, epoch, share, self.loader.num_workers, self._quicker_loading())

"""The command line's checkpoints, which also hold all that is needed to score them anywhere."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint

from asrdata.datamodules import DataModule
from asrdata.errors import DataError, ResumeError
from asrdata.kinds.inputs import read_checkpoint

FORMAT_VERSION = 1
MONITOR = "dev/selection"
_KEY = "asrdata"


def describe_run(values: dict[str, Any], data: DataModule) -> dict[str, Any]:
    inputs = data.pipeline.saved_inputs()
    return {
        "version": FORMAT_VERSION,
        "config": {
            group: values[group]
            for group in ("data", "corpus", "tokenizer", "features", "recipe", "batching", "scoring")
        },
        "tokenizer": inputs.get("tokenizer"),
        "statistics": inputs.get("features", {}).get("statistics"),
    }


class Checkpoints(Checkpoint):
    """Keeps `last.ckpt`, and as `best.ckpt` the one with the lowest `dev/selection`, across resumes too."""

    def __init__(self, folder: Path, every_n_steps: int | None) -> None:
        self.best, self.last = folder / "best.ckpt", folder / "last.ckpt"
        self.run: dict[str, Any] = {}  # from `describe_run`, once the data is prepared
        self._every_n_steps = every_n_steps
        self._best_score, self._step_before = math.inf, 0

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self._step_before = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        has_stepped = trainer.global_step > self._step_before  # else accumulated gradients would be lost
        if self._every_n_steps and has_stepped and trainer.global_step % self._every_n_steps == 0:
            self._save(trainer, self.last)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            score = float(trainer.callback_metrics.get(MONITOR, math.nan))
            if trainer.strategy.broadcast(score <= self._best_score):
                self._best_score = score
                self._save(trainer, self.best)

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._save(trainer, self.last)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[_KEY] = self.run | {"best_score": self._best_score}

    def inherit_best(self, resumed: "SavedRun") -> None:
        """Copy in the best checkpoint of the run that is resumed, if it is still beside the resumed one."""
        earlier, score = resumed.path.with_name(self.best.name), resumed.run.get("best_score")
        if earlier.is_file() and SavedRun.read(earlier).run.get("best_score") == score:
            self._best_score = math.inf if score is None else score
            if earlier.resolve() != self.best.resolve():
                self.best.parent.mkdir(exist_ok=True)
                shutil.copyfile(earlier, self.best)

    def _save(self, trainer: Trainer, path: Path) -> None:
        # Reading the metrics syncs them, and rank 0's progress bar has done so. The other ranks must join it
        # there before they wait in the save, or all wait for ever.
        _ = trainer.callback_metrics
        # Renamed into place, so that a kill never leaves half a checkpoint.
        partial = path.with_suffix(".partial")
        trainer.save_checkpoint(partial, weights_only=False)
        if trainer.is_global_zero:
            partial.replace(path)


@dataclass(frozen=True)
class SavedRun:
    path: Path
    contents: dict[str, Any]

    @classmethod
    def read(cls, path: str | Path) -> Self:
        if _KEY not in (contents := read_checkpoint(path)):
            raise DataError(f"ckpt_path: {path} was not saved by asrdata's command line.")
        if contents[_KEY]["version"] > FORMAT_VERSION:
            raise DataError(f"ckpt_path: {path} is from a newer asrdata. Upgrade asrdata.")
        return cls(Path(path), contents)

    @property
    def run(self) -> dict[str, Any]:
        return self.contents[_KEY]

    def check_fits(self, recipe: LightningModule) -> None:
        saved, built = self.contents["state_dict"], recipe.state_dict()
        for name in sorted(saved.keys() | built.keys()):
            if name not in saved or name not in built or saved[name].shape != built[name].shape:
                raise ResumeError(
                    f"The model in {self.path} differs from this one in {name}. Give the recipe, features and "
                    "tokenizer that it was trained with."
                )

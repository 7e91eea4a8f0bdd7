"""`task=train`."""

from dataclasses import dataclass
from typing import Any

from pytorch_lightning import LightningModule, Trainer, seed_everything

from asrdata.cache import write_json
from asrdata.config.assemble import build_data, build_group
from asrdata.corpora.splits import ROLES
from asrdata.datamodules import DataModule, SpeechDataModule
from asrdata.datamodules.ranks import gather
from asrdata.datamodules.tokenizing import TokenizingDataModule
from asrdata.errors import ConfigError, check_range
from asrdata.features.pipeline import Statistics
from asrdata.jobs.checkpoints import Checkpoints, SavedRun, describe_run
from asrdata.jobs.job import Job, global_rank
from asrdata.jobs.launch import needs_ranks, run_ranks
from asrdata.jobs.recipe import build_recipe, set_ctc_filter
from asrdata.jobs.scoring import score
from asrdata.jobs.summary import announce
from asrdata.jobs.trainer import build_trainer, checking_trainer_settings
from asrdata.text.saved import from_saved


@dataclass(frozen=True)
class Train:
    def run(self, job: Job) -> dict[str, Any]:
        settings, values = job.settings, job.settings.values
        # Whatever can be refused is built before the stores and statistics, which may take hours.
        checkpoints = Checkpoints(job.folder / "checkpoints", build_group(settings, "checkpoint", _interval)[0])
        trainer = build_trainer(job, *([] if values["trainer"]["enable_checkpointing"] is False else [checkpoints]))
        data = build_data(settings)
        resumed = SavedRun.read(values["ckpt_path"]) if values["ckpt_path"] else None
        if resumed:
            _carry_over(resumed, values, data)
        set_ctc_filter(settings, data)
        data.train_rows()
        data.parts(ROLES)
        seed_everything(values["seed"] % 2**32, verbose=False)
        recipe = build_recipe(settings, data)
        if resumed:
            _check_resumable(resumed, data, recipe, trainer)

        data.prepare(ROLES)
        data.check_early(ROLES)
        checkpoints.run = run = describe_run(values, data)
        if not job.is_rank:
            announce(job, data, ROLES, trainer.num_devices * trainer.num_nodes)
        if needs_ranks(trainer):
            return run_ranks(job, trainer)

        if run["tokenizer"] and global_rank() == 0:
            write_json(job.folder / "tokenizer.json", run["tokenizer"])
        if resumed and global_rank() == 0:
            checkpoints.inherit_best(resumed)
        with checking_trainer_settings():
            trainer.fit(recipe, datamodule=data, ckpt_path=values["ckpt_path"], weights_only=True)
        train_loss = trainer.callback_metrics.get("train/loss")
        skipped = {name: why for some in gather(data.skipped) for name, why in some.items()}
        # Only rank 0 reads the file, so the nodes need no shared folder.
        has_best = trainer.is_global_zero and checkpoints.best.is_file()
        weights = SavedRun.read(checkpoints.best).contents["state_dict"] if has_best else None
        if weights := trainer.strategy.broadcast(weights):
            recipe.load_state_dict(weights)
        result = score(job, trainer, recipe, data) | {"skipped": skipped}
        if result["objective"] is None and train_loss is not None:
            result["objective"] = float(train_loss)
        return result


def _interval(every_n_steps: int | None = None) -> int | None:
    check_range("checkpoint.every_n_steps", every_n_steps, 1)
    return every_n_steps


def _carry_over(resumed: SavedRun, values: dict[str, Any], data: DataModule) -> None:
    """Keep what was learned from the corpus, so that the model's ids and inputs mean what they did."""
    run, saved = resumed.run, resumed.run["config"]
    is_same = {group: all(values[group].get(key) == value for key, value in saved[group].items()) for group in saved}
    has_tokenizer = run["tokenizer"] and is_same["tokenizer"]
    if isinstance(data, TokenizingDataModule) and has_tokenizer and data.given_tokenizer.learning:
        data.given_tokenizer = from_saved(run["tokenizer"], resumed.path, data.given_tokenizer)
    if isinstance(data, SpeechDataModule) and run["statistics"] and is_same["features"]:
        data.statistics = Statistics.from_state(run["statistics"])


def _check_resumable(resumed: SavedRun, data: DataModule, recipe: LightningModule, trainer: Trainer) -> None:
    if data.on_change == "error":
        data.states.restore(resumed.contents.get(type(data).__qualname__, {}))
    resumed.check_fits(recipe)
    if 0 <= (trainer.max_epochs or -1) <= resumed.contents["epoch"] - 1:
        raise ConfigError(
            f"{resumed.path} is already in epoch {resumed.contents['epoch'] + 1}. Raise trainer.max_epochs."
        )

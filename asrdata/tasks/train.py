"""`task=train`."""

from dataclasses import dataclass
from typing import Any

from pytorch_lightning import LightningModule, Trainer, seed_everything

from asrdata.cache import write_json
from asrdata.config.assemble import build_data
from asrdata.config.groups import build_choice, build_group
from asrdata.config.settings import Settings
from asrdata.corpora.splits import ROLES
from asrdata.datamodules import DataModule
from asrdata.datamodules.ranks import gather
from asrdata.errors import ConfigError, check_range
from asrdata.features.pipeline import Statistics
from asrdata.runtime.checkpoints import Checkpoints, SavedRun, describe_run
from asrdata.runtime.job import Job, global_rank
from asrdata.runtime.launch import needs_ranks, run_ranks
from asrdata.runtime.recipe import build_recipe
from asrdata.runtime.scoring import score
from asrdata.runtime.summary import announce
from asrdata.runtime.trainer import build_trainer, checking_trainer_settings
from asrdata.text import Tokenizer
from asrdata.text.saved import from_saved


@dataclass(frozen=True)
class Train:
    def run(self, job: Job) -> dict[str, Any]:
        settings, values = job.settings, job.settings.values
        # Whatever can be refused is built before the stores and statistics, which may take hours.
        checkpoints = Checkpoints(job.folder / "checkpoints", build_group(settings, "checkpoint", _interval)[0])
        trainer = build_trainer(job, *([] if values["trainer"]["enable_checkpointing"] is False else [checkpoints]))
        resumed = SavedRun.read(values["ckpt_path"]) if values["ckpt_path"] else None
        data = build_data(settings, for_recipe=True, **(_carried_over(resumed, settings) if resumed else {}))
        pipeline = data.pipeline
        pipeline.rows("train")
        pipeline.opened(ROLES)
        seed_everything(values["seed"] % 2**32, verbose=False)
        recipe = build_recipe(settings, data)
        if resumed:
            _check_resumable(resumed, data, recipe, trainer)

        pipeline.prepare(ROLES)
        pipeline.check_early(ROLES)
        checkpoints.run = run = describe_run(values, data)
        if not job.is_rank:
            announce(job, pipeline, ROLES, trainer.num_devices * trainer.num_nodes)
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


def _carried_over(resumed: SavedRun, settings: Settings) -> dict[str, Any]:
    """Keep what was learned from the corpus, so that the model's ids and inputs mean what they did."""
    run, saved, values = resumed.run, resumed.run["config"], settings.values
    is_same = {group: all(values[group].get(key) == value for key, value in saved[group].items()) for group in saved}
    ready: dict[str, Any] = {}
    if run["tokenizer"] and is_same["tokenizer"] and not values["tokenizer"]["path"] and not values["init_from"]:
        given = build_choice(settings, "tokenizer")
        if isinstance(given, Tokenizer) and given.learning:
            ready["tokenizer"] = from_saved(run["tokenizer"], resumed.path, given)
    if run["statistics"] and is_same["features"]:
        ready["statistics"] = Statistics.from_state(run["statistics"])
    return ready


def _check_resumable(resumed: SavedRun, data: DataModule, recipe: LightningModule, trainer: Trainer) -> None:
    if data.pipeline.on_change == "error":
        data.pipeline.states.restore(resumed.contents.get(type(data).__qualname__, {}))
    resumed.check_fits(recipe)
    if 0 <= (trainer.max_epochs or -1) <= resumed.contents["epoch"] - 1:
        raise ConfigError(
            f"{resumed.path} is already in epoch {resumed.contents['epoch'] + 1}. Raise trainer.max_epochs."
        )
